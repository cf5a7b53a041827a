"""Counts requests and their times, for Prometheus and the dashboard."""

import bisect
import itertools
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from driftrec.answers import Second, Stats

BOUNDS = [float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 1.5, 2, 3, 5, 7)]  # seconds
LISTS = "/v1/recommendations"
SECONDS_KEPT = 300


class Traffic:
    """Routes are named by their paths alone, which hold no ids."""

    def __init__(self) -> None:
        self.requests: Counter[tuple[str, int]] = Counter()
        self.buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(BOUNDS) + 1))
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.events = 0
        self.seconds: deque[Second] = deque(maxlen=SECONDS_KEPT)
        self._last = self._totals()

    def count(self, route: str, status: int, seconds: float) -> None:
        self.requests[route, status] += 1
        self.buckets[route][bisect.bisect_left(BOUNDS, seconds)] += 1
        self.sums[route] += seconds

    def _totals(self) -> tuple[float, int, int, list[int]]:
        refused = sum(count for (_, status), count in self.requests.items() if status >= 400)
        return time.monotonic(), self.events, refused, self.buckets[LISTS].copy()

    def tick(self) -> None:
        now = self._totals()
        if (span := now[0] - self._last[0]) > 0.5:
            counts = list(itertools.accumulate(new - old for new, old in zip(now[3], self._last[3], strict=True)))
            median, p99 = (_quantile(counts, share) for share in (0.5, 0.99))
            events, refused = now[1] - self._last[1], now[2] - self._last[2]
            self.seconds.append(Second(time.time(), counts[-1] / span, events / span, refused / span, median, p99))
            self._last = now

    def exposition(self, stats: Stats) -> bytes:
        metrics, registry = list(self._metrics(stats)), prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(type("Collected", (), {"collect": lambda _: metrics})())
        return prometheus_client.generate_latest(registry)

    def _metrics(self, stats: Stats) -> Iterator[Metric]:
        def family(kind: type, name: str, about: str, labels: list[str], values: dict[Any, Any]) -> Metric:
            metric = kind(f"driftrec_{name}", about, labels=labels)
            for key, value in values.items():
                if value is not None:
                    metric.add_metric(key, value)
            return metric  # type: ignore[no-any-return]

        requests = {(route, str(status)): count for (route, status), count in self.requests.items()}
        yield family(CounterMetricFamily, "requests", "Requests answered.", ["route", "status"], requests)
        times = HistogramMetricFamily("driftrec_request_seconds", "Time within the server.", labels=["route"])
        for route, counts in self.buckets.items():
            bounds = [*map(str, BOUNDS), "+Inf"]
            times.add_metric([route], list(zip(bounds, itertools.accumulate(counts), strict=True)), self.sums[route])
        yield times
        for kind, name, about, value in (
            (CounterMetricFamily, "events", "Events ever accepted.", stats.events),
            (CounterMetricFamily, "set_aside", "Messages of streams that could not be used.", stats.set_aside),
            (GaugeMetricFamily, "waiting_events", "Not yet on disk and learned.", stats.waiting),
            (GaugeMetricFamily, "erasures_pending", "Users who may still be in a file.", stats.erasures_pending),
            (GaugeMetricFamily, "last_snapshot_timestamp_seconds", "Of the serving model.", stats.last_snapshot),
            (GaugeMetricFamily, "problems", "Jobs and streams that are failing.", len(stats.problems)),
            (GaugeMetricFamily, "unsent_examples", "That another shard lacks.", sum(s.unsent for s in stats.shards)),
        ):
            yield family(kind, name, about, [], {(): value})
        for kind, name, about, field in (
            (GaugeMetricFamily, "users", "Users held.", "users"),
            (GaugeMetricFamily, "items", "Items met.", "items"),
            (GaugeMetricFamily, "entries_behind", "Entries of the log not yet learned.", "entries_behind"),
            (GaugeMetricFamily, "recall", "Recall@10 on the last 2,000 scored events.", "recent_recall"),
            (CounterMetricFamily, "drift_alarms", "Falls in that recall.", "alarm_count"),
        ):
            yield family(kind, name, about, ["model"], {(each.name,): getattr(each, field) for each in stats.models})
        for name in ("impressions", "clicks") if stats.experiment else ():
            assert stats.experiment
            values = {(stats.experiment.name, each.name): getattr(each, name) for each in stats.experiment.variants}
            yield family(CounterMetricFamily, name, f"The experiment's {name}.", ["experiment", "variant"], values)


def _quantile(running: list[int], share: float) -> float | None:
    """The upper bound of the bucket that holds it."""
    return BOUNDS[min(bisect.bisect_left(running, share * running[-1]), len(BOUNDS) - 1)] if running[-1] else None
