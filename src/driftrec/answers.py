"""What the service answers. The client shares these, so they import nothing heavy."""

from typing import Any

import xxhash
from msgspec import Struct

from driftrec.errors import DriftrecError

FORWARDED = "driftrec-shard"  # a header, on an answer that came from another shard than the one that was asked


class ServiceError(DriftrecError):
    """A request was refused. `status` is its HTTP status, or 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return ServiceError, (self.status, str(self))


def shard_of(user: str, shards: int) -> int:
    """Each shard owns an equal range of hashes."""
    return xxhash.xxh3_64_intdigest(user.encode()) * shards >> 64


class ShardMap(Struct):
    """Each shard's listener, or null while it is down. It is empty for a single server.

    A user's shard is XXH3-64 of their id in UTF-8, times the number of shards, over 2^64, rounded down.
    """

    urls: list[str | None]


class Problem(Struct):
    """Why a request was refused. Unless the status is 504, nothing of it was stored."""

    error: str


class Accepted(Struct, omit_defaults=True):
    """So many are on disk. `duplicates` were there already, by their ids."""

    accepted: int
    duplicates: int = 0


class Found(Struct):
    """Whether the model knew that user or item."""

    found: bool


class Listed(Struct, omit_defaults=True, gc=False):
    """`source` is the model's name, or `fallback`. `details` is the catalogue's row, if it was asked for."""

    item: str
    score: float
    source: str
    details: dict[str, Any] | None = None


class Listing(Struct, omit_defaults=True):
    """Best first. During an experiment, `variant` is the model that the user is assigned to."""

    items: list[Listed]
    variant: str | None = None


class Reasons(Struct, omit_defaults=True):
    """`sources` add up to the score, and `because_of` has the user's items that raise it.

    Only the admin key is told of `neighbours`, as they are other users.
    """

    item: str
    score: float
    source: str
    sources: dict[str, float]
    because_of: dict[str, float]
    neighbours: dict[str, float] | None = None


class Alarm(Struct):
    """A model's running recall fell."""

    time: float
    before: float
    after: float


class ModelStats(Struct):
    """Recall@10 is of the sampled users' events, each tested before it was learned: all, and the last 2,000."""

    name: str
    model: str
    events: int
    users: int
    items: int
    entries_behind: int
    scored: int
    recall: float | None
    recent_recall: float | None
    alarm_count: int
    alarms: list[Alarm]
    curve: list[tuple[float, float]]


class VariantStats(Struct):
    """`rate` is the share of lists that were followed by an event on one of their items. Intervals are at 95%."""

    name: str
    share: float
    impressions: int
    clicks: int
    rate: float | None = None
    interval: tuple[float, float] | None = None
    difference: float | None = None
    difference_interval: tuple[float, float] | None = None


class ExperimentStats(Struct):
    """Differences are from the first variant."""

    name: str
    running: bool
    started: float
    variants: list[VariantStats]


class ShardStats(Struct):
    """`events` and `users` are its own. `unsent` is how many of its examples some other shard still lacks."""

    shard: int
    url: str
    process: int
    events: int
    users: int
    unsent: int


class Stats(Struct):
    """`events` counts all that were ever accepted. The first of `models` is the one that serves."""

    events: int
    users: int
    items: int
    model: str
    version: str
    uptime: float
    waiting: int
    set_aside: int
    erasures_pending: int
    last_snapshot: float
    problems: dict[str, str]
    models: list[ModelStats]
    experiment: ExperimentStats | None
    shards: list[ShardStats] = []


class Second(Struct):
    """The traffic of one second. Latencies are those of lists within the server, in seconds."""

    time: float
    lists: float
    events: float
    refused: float
    median: float | None
    p99: float | None


class Overview(Struct):
    """What the dashboard shows."""

    stats: Stats
    traffic: list[Second]
    trending: list[Listed]


class SetAside(Struct):
    """A stream's message that could not be used."""

    source: str
    time: float
    reason: str
    message: str


class Health(Struct):
    status: str
