"""`driftrec pack`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from driftrec.cli.options import Counting, Items, Json, Reading, Seed, check_output, with_options
from driftrec.cli.terminal import note, plain, print_json, working
from driftrec.errors import SettingError


def _columns(text: str) -> Any:
    return Option(metavar="COLUMN", help=f"{text} May be repeated.")


@with_options("reading", Reading)
@with_options("counting", Counting)
def pack(
    events: Annotated[list[str] | None, Argument(metavar="[EVENTS]", help="A log to learn activities from.")] = None,
    *,
    items: Items = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="The pack to write.")] = None,
    site: Annotated[Path | None, Option(metavar="FOLDER", help="Write a static storefront, with the pack.")] = None,
    model: Annotated[str, Option("-m", "--model", metavar="SPEC", help="As mixture:min_users=20.")] = "mixture",
    group: Annotated[list[str] | None, _columns("An activity from its groups; by default the category.")] = None,
    images: Annotated[str | None, Option(metavar="COLUMN", help="An activity from these image files.")] = None,
    image_model: Annotated[str | None, Option(metavar="NAME", help="A timm network; by default VGG-16.")] = None,
    pictures: Annotated[
        str | None, Option(metavar="COLUMN", help="Image files for the storefront to show; by default --images.")
    ] = None,
    titles: Annotated[bool, Option("--titles", help="An activity from the meaning of titles.")] = False,
    text_model: Annotated[str | None, Option(metavar="NAME", help="An ONNX sentence encoder.")] = None,
    sequences: Annotated[
        list[str] | None, Option(metavar="TYPE", help="An activity from the order of such events, as cart.")
    ] = None,
    keep: Annotated[list[str] | None, _columns("Publish it, besides the title, category and price.")] = None,
    recent: Annotated[int, Option(metavar="N", help="A visitor's last N items are not recommended.")] = 50,
    seed: Seed = 0,
    json: Json = False,
    counting: Counting,
    reading: Reading,
) -> None:
    """Build the file from which visitors' browsers personalise, with no tracking."""
    from driftrec.events.rules import Rules, describe
    from driftrec.private import build_pack, write_site
    from driftrec.private.building import image_files
    from driftrec.private.contents import is_pack
    from driftrec.private.site import PACK, check_folder

    if not (file := output or (site and site / PACK)):
        raise SettingError("Say where to write: -o FILE for the pack, or --site FOLDER for a storefront with it.")
    if output:
        check_output(output, "pack", ".pack", is_pack)
    if site:
        check_folder(site)
    catalogue, log = reading.catalogue(items), reading.events(events) if events else None
    if pictures and not (site and catalogue):
        raise SettingError("--pictures names a column of --items, whose images are shown by --site. Give both.")
    shown = image_files(catalogue, column) if catalogue and (column := pictures or images) else None
    options = counting.rules()
    if log is not None and {"rating", "event"} & log.columns.keys():
        note(describe(Rules.of(**options).tally(log.rows)))
    options |= {key: name for key, name in {"image_model": image_model, "text_model": text_model}.items() if name}
    with working("Building"):
        built = build_pack(
            log,
            catalogue,
            model=model,
            groups=group or None,
            images=images,
            titles=titles,
            sequences=sequences or (),
            keep=keep or (),
            recent=recent,
            seed=seed,
            **options,
        )
        if output:
            built.save(output)
        if site:
            write_site(built, site, shown)
    size = file.stat().st_size
    if json:
        return print_json({"file": str(file), "bytes": size} | built.info())
    activities = "1 activity" if len(built.prior) == 1 else f"{len(built.prior)} activities"
    print(plain(f"Saved {file}: {activities} over {len(built.items):,} items, {size / 1e3:,.0f} kB."))
    if site:
        print(
            plain(f"To see the storefront at http://127.0.0.1:8000, run: python -m http.server -b 127.0.0.1 -d {site}")
        )
    return None
