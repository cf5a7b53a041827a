"""Each protocol, as scripts: rows of the log in an order, with what is to be done with each."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftrec.compiled import Array, kernel
from driftrec.engine.judge import ASK, LEARN, TELL
from driftrec.errors import InputError
from driftrec.evaluation.options import Options
from driftrec.events.log import Events
from driftrec.events.spool import joined, long_array, rows_where, spans

UNSCORED = {
    "warm_up": "in the warm-up",
    "training": "for training",
    "new_user": "from new users",
    "repeat": "repeats",
}


class Counts:
    """Of rows by their key, taken a block at a time."""

    def __init__(self, keys: int) -> None:
        self.totals = np.zeros(keys, np.int32)

    def before(self, keys: Array, counted: Array) -> Array:
        """For each row, how many earlier ones with its key are counted."""
        before = counted.astype(np.int32)
        _count_before(keys.astype(np.uint32), before, self.totals)
        return before


@kernel
def _count_before(keys: Array, counts: Array, totals: Array) -> None:
    for row, key in enumerate(keys):
        counts[row], totals[key] = totals[key], totals[key] + counts[row]


class Facts:
    """What protocols go by, for each row of a log."""

    def __init__(self, log: Events, options: Options) -> None:
        numbered, size = log.numbered, len(log)
        self.users, self.items, self.times = numbered.users, numbered.items, numbered.times
        self.numbered, self.user_count, self.item_count = numbered, numbered.user_count, numbered.item_count
        self.positive, self.excluding = (
            joined((test(table).to_numpy() for table in log.rows.parts("event", "rating")), size, np.bool_)
            for test in (options.rules.are_positive, options.rules.are_excluding)
        )
        self.repeat = long_array(size, np.bool_)
        """An earlier event keeps its item out of its user's lists."""
        for rows in numbered.by_user():
            pairs = numbered.pairs(rows).rank("dense").to_numpy()
            self.repeat[rows] = Counts(len(rows) + 1).before(pairs, self.excluding[rows]) > 0
        counts = Counts(self.user_count)
        self.earlier = joined((counts.before(self.users[s], self.positive[s]) for s in spans(size)), size, np.int32)
        """How many positives its user has before it."""

    def per_user(self, counted: Array) -> Array:
        """For each user, how many of their rows are counted."""
        counts = Counts(self.user_count)
        for span in spans(len(counted)):
            counts.before(self.users[span], counted[span])
        return counts.totals


@dataclass(frozen=True)
class Script:
    """What one fresh model goes through."""

    rows: Array
    actions: Array

    @classmethod
    def of(cls, *parts: tuple[Array, Array | int]) -> "Script":
        size = sum(len(rows) for rows, _ in parts)
        actions = (np.broadcast_to(action, len(rows)) for rows, action in parts)
        return cls(joined((rows for rows, _ in parts), size, np.int32), joined(actions, size, np.uint8))


@dataclass(frozen=True)
class Schedule:
    scripts: list[Script]
    taught: int
    """Positives that every script teaches before its first question, and that a batch model is fitted on."""
    unscored: dict[str, int]
    order: Array | None = None
    """All the rows, in the order that the scripts sweep through them, if that is not the log's."""


def random_for(options: Options, purpose: str) -> np.random.Generator:
    return np.random.default_rng([options.seed % 2**64, *purpose.encode()])


def _scored(facts: Facts, options: Options, first: str, tested: Array, known: Array) -> tuple[Array, dict[str, int]]:
    """Of the rows that a protocol would test, those that are scored; and why the other positives are not."""
    left, unscored = facts.positive, {}
    for reason, passing in ((first, tested), ("new_user", known | options.new_users), ("repeat", ~facts.repeat)):
        unscored[reason], left = int(np.count_nonzero(left & ~passing)), left & passing
    return left, unscored


def _after_warm_up(facts: Facts, options: Options) -> tuple[int, Array]:
    places, late = rows_where(facts.positive), np.zeros(len(facts.users), np.bool_)
    taught = int(options.warm_up * len(places))
    late[places[taught] :] = True
    return taught, late


def prequential(facts: Facts, options: Options) -> Schedule:
    taught, late = _after_warm_up(facts, options)
    asked, unscored = _scored(facts, options, "warm_up", late, facts.earlier > 0)
    rows = rows_where(np.ones_like(asked))
    if not options.delay:
        return Schedule([Script(rows, LEARN | ASK * asked.view(np.uint8))], taught, unscored)
    if not isinstance(options.delay, datetime.timedelta):
        arrivals = rows + np.int64(options.delay + 1)
    elif facts.times is None:
        raise InputError("A delay in time needs a time column. Give the delay as a number of events.")
    else:
        arrivals = np.searchsorted(facts.times, facts.times + options.delay.total_seconds())
    # An event is learned just before the question of the row at which it arrives.
    order = np.argsort(np.concatenate([np.maximum(arrivals, rows + 1), rows[asked]]), kind="stable")
    script = Script.of((rows, LEARN), (rows[asked], ASK))
    return Schedule([Script.of((script.rows[order], script.actions[order]))], taught, unscored)


def temporal(facts: Facts, options: Options) -> Schedule:
    taught, late = _after_warm_up(facts, options)
    known = (facts.per_user(facts.positive & ~late) > 0)[facts.users]
    asked, unscored = _scored(facts, options, "training", late, known)
    return Schedule([Script.of((rows_where(~late), LEARN), (rows_where(asked), ASK))], taught, unscored)


def _user_by_user(facts: Facts, options: Options) -> Array:
    """The rows, with users in random order. In time order, a model would know only the log's last trends."""
    firsts = np.searchsorted(np.maximum.accumulate(facts.users), np.arange(facts.user_count, dtype=np.int32))
    lots = random_for(options, "users").permutation(len(facts.users))[firsts].astype(np.int32)
    return np.argsort(lots[facts.users], kind="stable").astype(np.int32)


def leave_one_out(facts: Facts, options: Options) -> Schedule:
    totals = facts.per_user(facts.positive)[facts.users]
    asked, unscored = _scored(facts, options, "training", facts.earlier == totals - 1, facts.earlier > 0)
    # Whatever follows a withheld event is withheld too, positive or not.
    withheld = (facts.earlier + facts.positive > np.maximum(totals - options.hold_out, 0)) & (
        (totals > 1) | options.new_users
    )
    order = _user_by_user(facts, options)
    shown = withheld & facts.positive & (facts.per_user(asked) > 0)[facts.users]
    trained, tested = order[~withheld[order]], order[shown[order]]
    script = Script.of((trained, LEARN), (tested, np.where(asked[tested], ASK, TELL)))
    return Schedule([script], int(np.count_nonzero(facts.positive[trained])), unscored, order)


def holdout(facts: Facts, options: Options) -> Schedule:
    size = len(facts.users)
    lots, folds, first = random_for(options, "folds").permutation(size), np.zeros(size, np.uint8), np.zeros(size, bool)
    for rows in facts.numbered.by_user():
        pairs = pl.DataFrame({"user": facts.users[rows], "item": facts.items[rows], "lot": lots[rows], "row": rows})
        firsts = pairs.filter(facts.positive[rows]).unique(["user", "item"], keep="first")
        # Each user's items are dealt round the folds, from a random one on.
        fold = (pl.col("lot").rank("ordinal") + pl.col("lot").sum()).over("user") % options.folds
        dealt = pairs.join(firsts.select("user", "item", fold=fold), ["user", "item"], "left", maintain_order="left")
        folds[rows], first[firsts["row"].to_numpy()] = dealt["fold"].fill_null(options.folds).to_numpy(), True
    asked = first & ((facts.per_user(first) > 1)[facts.users] | options.new_users)
    order = _user_by_user(facts, options)
    scripts = [
        Script.of((order[folds[order] != fold], LEARN), (order[(asked & (folds == fold))[order]], ASK))
        for fold in range(options.folds)
    ]
    taught = min(int(np.count_nonzero(facts.positive & (folds != fold))) for fold in range(options.folds))
    unscored = {"new_user": int((first & ~asked).sum()), "repeat": int((facts.positive & ~first).sum())}
    return Schedule(scripts, taught, unscored, order)


PROTOCOLS: dict[str, Callable[[Facts, Options], Schedule]] = {
    "prequential": prequential,
    "temporal": temporal,
    "leave-one-out": leave_one_out,
    "holdout": holdout,
}
