"""The errors that a user can cause. Each message gives the cause and the remedy."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class DriftrecError(Exception):
    """The base of every error that driftrec raises on purpose."""


class InputError(DriftrecError, ValueError):
    """An event, a catalogue or a request cannot be used."""


class SettingError(DriftrecError, ValueError):
    """A model spec or an option is not valid."""


class ModelFileError(DriftrecError):
    """A model file cannot be read or written."""


class PackError(DriftrecError):
    """A pack cannot be read or written."""


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DriftrecError(
            f'{purpose} needs {error.name}. In the folder of driftrec\'s source, run: pip install ".[{extra}]"'
        ) from None


def quoted(value: object) -> str:
    """A user's value as it appears in a message: in quotes, short, with control characters escaped."""
    text = str(value)
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:60])
    return f'"{shown}{"..." if len(text) > 60 else ""}"'


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """The nearest valid name, if one is near, and then all of them."""
    names = list(choices)
    nearest = difflib.get_close_matches(wrong.lower(), names, n=1, cutoff=0.4)
    hint = f"Did you mean {quoted(nearest[0])}? " if nearest else ""
    return f"{hint}Choose from: {', '.join(names)}."
