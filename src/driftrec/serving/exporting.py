"""The log's events, for other programs."""

from collections.abc import Iterator

import msgspec

from driftrec.serving.log import Log


def exported(log: Log, user: str | None = None) -> Iterator[bytes]:
    """JSON Lines, a stretch at a time, up to where the log ended at the start."""
    position, end = 0, log.head()[0]
    while position < end:
        lines, position = stretch_of_events(log, position, user)
        yield lines


def stretch_of_events(log: Log, after: int, user: str | None) -> tuple[bytes, int]:
    """Also returns the position that it goes up to. Users who await erasure are left out."""
    stretch = log.read(after, log.erasures_pending())
    events = (event for change in stretch.changes if isinstance(change, list) for event in change)
    return msgspec.json.Encoder().encode_lines([e for e in events if user in (None, e.user)]), stretch.through
