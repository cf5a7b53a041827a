"""`driftrec figures`."""

import statistics
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Option

from driftrec.cli.terminal import plain, working
from driftrec.errors import InputError

SETTLED = 4  # updates


def figures(
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write them.")] = Path("figures"),
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random choice.")] = 0,
) -> None:
    """Rerun the mixture paper's two shoppers, and draw its five figures."""
    from driftrec.private.study import STAND_INS, run_study

    with working("Drawing"):
        trips, drawn = run_study(seed)
        try:
            output.mkdir(parents=True, exist_ok=True)
            for name, figure in drawn.items():
                figure.savefig(output / f"{name}.png")
        except OSError as error:
            raise InputError(f"Cannot write to {output}: {error.strerror or error}.") from None
    print(textwrap.fill(STAND_INS, 100), end="\n\n")
    for name, trip in trips.items():
        weight = statistics.median(posterior["functional"] for posterior in trip.posteriors[SETTLED:])
        print(
            f"From update {SETTLED} on, the {name} shopper's median weight on the functional activity is {weight:.2f}."
        )
    print("", *(plain(f"Wrote {output / name}.png") for name in drawn), sep="\n")
