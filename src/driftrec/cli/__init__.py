"""The command line. Commands import the engine only when they run, so that `--help` is instant."""

import gc
import sys
from typing import Annotated

import typer

from driftrec.cli import demo, evaluate, figures, inspect, models, pack, recommend, serve, train, tune
from driftrec.cli.interrupts import interruptible
from driftrec.cli.terminal import note, show_notes
from driftrec.errors import DriftrecError
from driftrec.version import __version__

COLLECT_AFTER = 20_000  # new objects. At Python's 700, the collector takes a fifth of the time that imports do.

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100},
)
for command in (
    demo.demo,
    evaluate.evaluate,
    tune.tune,
    train.train,
    recommend.recommend,
    recommend.similar,
    recommend.predict,
    serve.serve,
    serve.backup,
    serve.restore,
    serve.export,
    serve.rebuild,
    serve.reshard,
    pack.pack,
    figures.figures,
    inspect.inspect,
    models.models,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"driftrec {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """A recommender that learns from every event as it happens. Try `driftrec demo`."""
    show_notes()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(COLLECT_AFTER)
    try:
        with interruptible():
            app(prog_name="driftrec")
    except (DriftrecError, MemoryError) as error:
        note(f"Error: {error if isinstance(error, DriftrecError) else 'there is not enough memory for this.'}")
        sys.exit(1)
    finally:
        gc.freeze()  # Or leaving would search all of Numba for cycles.
