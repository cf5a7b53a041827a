"""The shards' figures, as those of one service."""

from collections import defaultdict
from operator import attrgetter
from statistics import fmean

from msgspec.structs import replace

from driftrec.answers import ModelStats, Second, Stats
from driftrec.serving.live import ALARMS


def of_stats(shards: list[Stats]) -> Stats:
    model = _of_models([stats.models[0] for stats in shards])
    return replace(
        shards[0],
        **{name: sum(map(attrgetter(name), shards)) for name in ("events", "users", "waiting", "set_aside")},
        items=model.items,
        uptime=max(stats.uptime for stats in shards),
        erasures_pending=max(stats.erasures_pending for stats in shards),
        last_snapshot=min(stats.last_snapshot for stats in shards),
        problems={f"{job}, on shard {s.shards[0].shard}": why for s in shards for job, why in s.problems.items()},
        models=[model],
        shards=[stats.shards[0] for stats in shards],
    )


def _of_models(models: list[ModelStats]) -> ModelStats:
    """Each has learned every event. The curve is that of the first shard's users."""
    scored = [model for model in models if model.scored]
    weights = [model.scored for model in scored]
    return replace(
        models[0],
        **{name: max(map(attrgetter(name), models)) for name in ("events", "items", "entries_behind")},
        **{name: sum(map(attrgetter(name), models)) for name in ("users", "scored", "alarm_count")},
        **{name: fmean(map(attrgetter(name), scored), weights) for name in ("recall", "recent_recall") if scored},
        alarms=sorted((alarm for model in models for alarm in model.alarms), key=attrgetter("time"))[-ALARMS:],
    )


def of_seconds(shards: list[list[Second]]) -> list[Second]:
    """Rates add up, and a latency is the slowest shard's. Each shard's seconds are counted back from its last."""
    together = defaultdict(list)
    for seconds in shards:
        for age, second in enumerate(reversed(seconds)):
            together[age].append(second)
    return [
        replace(
            alike[0],
            **{name: sum(map(attrgetter(name), alike)) for name in ("lists", "events", "refused")},
            **{name: max(filter(None, map(attrgetter(name), alike)), default=None) for name in ("median", "p99")},
        )
        for _, alike in sorted(together.items(), reverse=True)
    ]
