"""An A/B test: who gets which model, and how often its lists are followed."""

import bisect
import itertools
import math
import time
from collections import OrderedDict
from typing import TypeAlias

import msgspec
import numpy as np
import xxhash
from scipy.special import stdtrit

from driftrec.answers import ExperimentStats, VariantStats
from driftrec.events.rules import Rules
from driftrec.serving.changes import Change, Erasure
from driftrec.serving.requests import Event, Plan

GROUPS = 256  # of users. Only their sums are kept, which is enough for intervals and names nobody.
MOST_USERS = 200_000  # with lists that may still be followed
MOST_LISTS = 4  # of one user
FEWEST_CLICKS = 10  # for an interval

Impression: TypeAlias = tuple[float, tuple[str, ...]]


class Record(msgspec.Struct):
    """What is stored of an experiment. For each variant and group: its impressions, and those that were clicked."""

    plan: Plan
    started: float
    impressions: list[list[int]]
    clicks: list[list[int]]
    running: bool = True

    @classmethod
    def of(cls, plan: Plan) -> "Record":
        return cls(plan, time.time(), *([[0] * GROUPS for _ in plan.variants] for _ in range(2)))  # type: ignore[arg-type]


class Experiment:
    """Lists that wait for a click are held in memory alone. After a restart they count as not clicked."""

    def __init__(self, record: Record, rules: Rules) -> None:
        self.record, self.rules, self.names = record, rules, list(record.plan.variants)
        weights = list(record.plan.variants.values())
        self.shares = [weight / sum(weights) for weight in weights]
        self.bounds = [int(share * 2**64) for share in itertools.accumulate(self.shares[:-1])]
        self.seed = xxhash.xxh3_64_intdigest(record.plan.name.encode())
        self.open: OrderedDict[str, tuple[Impression, ...]] = OrderedDict()

    def _place(self, user: str) -> tuple[int, int]:
        """A user's variant and group follow from their id and the experiment's name alone."""
        lot = xxhash.xxh3_64_intdigest(user.encode(), self.seed)
        return bisect.bisect(self.bounds, lot), lot % GROUPS

    def variant(self, user: str) -> str:
        return self.names[self._place(user)[0]]

    def shown(self, user: str, items: tuple[str, ...]) -> None:
        variant, group = self._place(user)
        self.record.impressions[variant][group] += 1
        self.open[user] = ((time.monotonic(), items), *self.open.pop(user, ())[: MOST_LISTS - 1])
        if len(self.open) > MOST_USERS:
            self.open.popitem(last=False)

    def follow(self, change: Change) -> None:
        if isinstance(change, Erasure):
            self.open.pop(str(change.user), None)
        for event in change if isinstance(change, list) else ():
            if event.user in self.open:
                self._credit(str(event.user), event)

    def _credit(self, user: str, event: Event) -> None:
        """The newest list that holds the item gets the click, and can get no other."""
        lists, since = self.open[user], time.monotonic() - self.record.plan.window
        for k, (shown, items) in enumerate(lists):
            if shown >= since and event.item in items and event.is_positive(self.rules):
                variant, group = self._place(user)
                self.record.clicks[variant][group] += 1
                self.open[user] = lists[:k] + lists[k + 1 :]
                return

    def stats(self) -> ExperimentStats:
        record = self.record
        variants: list[VariantStats] = []
        margins: list[float | None] = []
        for name, share, impressions, clicks in zip(
            self.names, self.shares, record.impressions, record.clicks, strict=True
        ):
            variant = VariantStats(name, share, sum(impressions), sum(clicks))
            variant.rate = variant.clicks / variant.impressions if variant.impressions else None
            margin = _margin(impressions, clicks)
            if margin is not None and variant.rate is not None:
                variant.interval = max(variant.rate - margin, 0.0), min(variant.rate + margin, 1.0)
                if variants and margins[0] is not None and variants[0].rate is not None:
                    gap, both = variant.rate - variants[0].rate, math.hypot(margin, margins[0])
                    variant.difference, variant.difference_interval = gap, (gap - both, gap + both)
            variants.append(variant)
            margins.append(margin)
        return ExperimentStats(record.plan.name, record.running, record.started, variants)


def _margin(impressions: list[int], clicks: list[int]) -> float | None:
    """Half the 95% interval of a rate, by the delta method over groups of users; None while there is too little."""
    shown, groups = np.array(impressions), int(np.count_nonzero(impressions))
    if groups < 2 or min(sum(clicks), sum(impressions) - sum(clicks)) < FEWEST_CLICKS:
        return None
    residuals = np.array(clicks) - shown * sum(clicks) / shown.sum()
    error = math.sqrt(np.square(residuals).sum() * groups / (groups - 1)) / shown.sum()
    return float(stdtrit(groups - 1, 0.975) * error)
