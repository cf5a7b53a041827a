"""Results go to standard output; notes and progress to standard error. Users' text is never markup."""

import contextlib
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from typer import style

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_bars: list[Any] = []


def plain(text: object) -> str:
    """Text with the characters that could steer a terminal written out."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], str(text))


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def show_notes() -> None:
    log = logging.getLogger("driftrec")
    log.setLevel(logging.INFO)
    log.handlers = [_Notes()]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[object]], align: str, header: bool = True) -> None:
    """`align` has < or > for each column. Cells are never cut or wrapped, so ids can be copied."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = (
            cell + " " * (width - cell_len(cell)) if side == "<" else cell.rjust(width)
            for cell, width, side in zip(row, widths, align, strict=True)
        )
        line = "  ".join(padded).rstrip()
        print(bold(line) if header and number == 0 else line)


def bold(text: str) -> str:
    return style(text, bold=True) if sys.stdout.isatty() else text


@contextlib.contextmanager
def working(task: str, total: int | None = None, shown: bool = True) -> Iterator[Callable[[int], object]]:
    """A progress bar, on a terminal only. Yields the function that advances it."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=False) as bar:
        _bars.append(bar)
        number = bar.add_task(task, total=total)
        yield lambda done: bar.advance(number, done)


def leave_progress() -> None:
    """Give the terminal its cursor back."""
    while _bars:
        _bars.pop().stop()
