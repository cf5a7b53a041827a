"""The simulation study of Tégner's paper: a functional and a random shopper among 300 items."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from driftrec.private.activity import Activity
from driftrec.private.pack import Pack
from driftrec.private.pictures import plot_map, plot_posterior
from driftrec.private.visitor import Visitor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ITEMS, ROOMS, VIEWS, AT_A_TIME = 300, 3, 100, 2
EPSILON, TILT = 10, 0.5
STAND_INS = (
    "The inspirational and add-to-cart activities are stand-ins, from random vectors and simulated carts: the paper's "
    f"images and carts are not public. It states neither ε nor the tilt; "
    f"{EPSILON} and {TILT} are inferred from its plateau."
)


def paper_pack(random: np.random.Generator) -> Pack:
    items = np.arange(ITEMS)
    looks, appeal = random.normal(size=(ITEMS, 8)), random.lognormal(0, 0.5, ITEMS)
    carts = random.choice(ITEMS, (20_000, 8), p=appeal / appeal.sum()).tolist()
    return Pack(
        {
            "functional": Activity.from_groups(items, items * ROOMS // ITEMS, EPSILON),
            "inspirational": Activity.from_embeddings(items, looks, neighbours=ITEMS, perplexity=0.8 * ITEMS),
            "add-to-cart": Activity.from_sequences(carts, min_users=1, smoothing=0.5),
        }
    )


@dataclass(frozen=True)
class Trip:
    visitor: Visitor
    viewed: list[str]
    posteriors: list[dict[str, float]]
    recommended: list[str]
    """A draw from the predictive distribution after each update."""


def follow(pack: Pack, viewed: list[str], random: np.random.Generator) -> Trip:
    visitor = pack.visitor(tilt=TILT, recent=0)
    visitor.observe(viewed[0])
    trip = Trip(visitor, viewed, [visitor.posterior], [])
    for start in range(1, len(viewed), AT_A_TIME):
        visitor.observe(viewed[start : start + AT_A_TIME])
        trip.posteriors.append(visitor.posterior)
        trip.recommended.append(str(visitor.sample(1, random)[0].item))
    return trip


def functional_shopper(pack: Pack, random: np.random.Generator) -> Trip:
    """Unlike a drawn list, a walk along a chain may come back to an item."""
    walker, viewed = pack.visitor(prior={"functional": 1}, recent=0), []
    for _ in range(VIEWS):
        viewed.append(str(walker.sample(1, random)[0].item))
        walker.observe(viewed[-1])
    return follow(pack, viewed, random)


def run_study(seed: int = 0) -> tuple[dict[str, Trip], dict[str, "Figure"]]:
    """Both shoppers, and the five figures by the names of their files."""
    random = np.random.default_rng(seed)
    pack = paper_pack(random)
    functional = functional_shopper(pack, random)
    wanderer = follow(pack, random.choice(pack.items, VIEWS).tolist(), random)
    rooms, prior = pack.visitor(prior={"functional": 1}).map(seed=seed), pack.visitor().map(seed=seed)
    figures = {
        "1-functional-posterior": plot_posterior(functional.posteriors, "1. The functional shopper's weights"),
        "2-functional-activity": plot_map(rooms, functional.viewed, title="2. The functional activity"),
        "3-personal-activity": plot_map(
            functional.visitor.map(seed=seed),
            functional.viewed,
            functional.recommended,
            "3. The functional shopper's own chain, after the last update",
        ),
        "4-prior-activity": plot_map(prior, wanderer.viewed, title="4. The prior's chain, and a random shopper"),
        "5-random-posterior": plot_posterior(wanderer.posteriors, "5. The random shopper's weights"),
    }
    for figure in figures.values():
        figure.axes[0].set_title("simulated, with stand-ins", loc="right", fontsize="small", color="0.4")
    return {"functional": functional, "random": wanderer}, figures
