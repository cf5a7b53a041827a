"""The log's events, for other programs."""

from collections.abc import Iterator

import msgspec

from driftrec.serving.log import Log


def exported(log: Log, user: str | None = None) -> Iterator[bytes]:
    """JSON Lines, a stretch at a time, up to where the log ended at the start. Users who await erasure are left out."""
    position, end, encoder = 0, log.head()[0], msgspec.json.Encoder()
    while position < end:
        stretch = log.read(position, log.erasures_pending())
        position = stretch.through
        events = (event for change in stretch.changes if isinstance(change, list) for event in change)
        yield encoder.encode_lines([event for event in events if user in (None, event.user)])
