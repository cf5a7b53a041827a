"""`driftrec demo`."""

from typing import Annotated

from typer import Option

from driftrec.cli import evaluate
from driftrec.cli.options import Seed
from driftrec.cli.terminal import bold, working

CLICKS = [("sofa", "oak"), ("armchair", "oak"), ("desk", "black steel"), ("desk chair", "black steel")]
SHOWN = 5


def demo(
    events: Annotated[int, Option(min=20_000, max=20_000_000, metavar="N", help="Clicks to simulate.")] = 100_000,
    seed: Seed = 0,
    serve: Annotated[bool, Option("--serve", help="Run a server for the shop, with simulated shoppers.")] = False,
    port: Annotated[int, Option(help="Of that server; 0 for any that is free.")] = 8000,
) -> None:
    """Compare models on a simulated shop, and watch a list change."""
    if serve:
        from driftrec.serving.shoppers import serve_shop

        return serve_shop(events, seed, port, lambda line: print(line, flush=True))
    from driftrec.engine.recommender import Recommender
    from driftrec.events.log import read_events
    from driftrec.simulation import simulate_shop

    shop = simulate_shop(events, seed=seed)
    log = read_events(shop.events)
    print(bold(f"A simulated furniture shop: {events:,} clicks on {len(shop.items):,} items. None of it is real."))
    print("Before each click, every model lists 10 items. Recall is how often the click was among them.\n", flush=True)
    evaluate.show(evaluate.run(log, None, items=shop.items))

    recommender = Recommender()
    with working("Learning", len(log)) as progress:
        recommender.set_items(shop.items)
        recommender.learn_many(log, progress=progress)
    titles = dict(shop.items.select("item", "title").iter_rows())

    def show_list(heading: str) -> None:
        print(f"\n{bold(heading)}")
        for rank, found in enumerate(recommender.recommend("ana", SHOWN), 1):
            causes = recommender.explain("ana", found.item).because_of
            reason = f"after {titles[next(iter(causes))]}" if causes else found.source
            print(f"  {rank}. {titles[found.item]:40} {reason}")

    show_list("Ana arrives. Nothing is known about her, so she gets what is trending:")
    for piece, style in CLICKS:
        item = next(item for item, title in titles.items() if title.split(" ", 1)[1] == f"{piece}, {style}")
        recommender.learn_one("ana", item, event="view")
        show_list(f"She looks at {titles[item]}:")
    return print("\nOn your own log:  driftrec evaluate clicks.csv")
