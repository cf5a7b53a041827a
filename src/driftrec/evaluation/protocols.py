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

UNSCORED = {
    "warm_up": "in the warm-up",
    "training": "for training",
    "new_user": "from new users",
    "repeat": "repeats",
}


def count_before(keys: Array, counted: Array) -> Array:
    """For each row, how many earlier ones with its key are counted."""
    before = counted.astype(np.int32)
    _count_before(keys.astype(np.uint32), before, np.zeros(int(keys.max(initial=0)) + 1, np.int32))
    return before


@kernel
def _count_before(keys: Array, counts: Array, totals: Array) -> None:
    for row, key in enumerate(keys):
        counts[row], totals[key] = totals[key], totals[key] + counts[row]


@dataclass(frozen=True)
class Facts:
    """What protocols go by, for each row of a log. A user's or an item's number is that of its first row."""

    users: Array
    items: Array
    times: Array | None
    positive: Array
    excluding: Array
    repeat: Array
    """An earlier event keeps its item out of its user's lists."""
    earlier: Array
    """How many positives its user has before it."""

    @classmethod
    def of(cls, table: pl.DataFrame, options: Options) -> "Facts":
        numbers = table.with_row_index("row").select(
            pl.col("row").first().over(by).alias(by) for by in ("user", "item")
        )
        users, items = numbers["user"].to_numpy(), numbers["item"].to_numpy()
        pairs = (numbers["user"].cast(pl.UInt64) * len(table) + numbers["item"]).rank("dense").to_numpy()
        positive, excluding = (
            options.rules.are_positive(table).to_numpy(),
            options.rules.are_excluding(table).to_numpy(),
        )
        times = table["time"].to_numpy() if "time" in table.columns else None
        return cls(
            users, items, times, positive, excluding, count_before(pairs, excluding) > 0, count_before(users, positive)
        )

    def per_user(self, counted: Array) -> Array:
        """For each row, how many of its user's rows are counted."""
        return np.bincount(self.users[counted], minlength=len(self.users))[self.users]


@dataclass(frozen=True)
class Script:
    """What one fresh model goes through."""

    rows: Array
    actions: Array

    @classmethod
    def of(cls, *parts: tuple[Array, Array | int]) -> "Script":
        actions = [np.broadcast_to(action, len(rows)).astype(np.uint8) for rows, action in parts]
        return cls(np.concatenate([rows for rows, _ in parts]), np.concatenate(actions))


@dataclass(frozen=True)
class Schedule:
    scripts: list[Script]
    taught: int
    """Positives that every script teaches before its first question, and that a batch model is fitted on."""
    unscored: dict[str, int]


def random_for(options: Options, purpose: str) -> np.random.Generator:
    return np.random.default_rng([options.seed % 2**64, *purpose.encode()])


def _scored(facts: Facts, options: Options, first: str, tested: Array, known: Array) -> tuple[Array, dict[str, int]]:
    """Of the rows that a protocol would test, those that are scored; and why the other positives are not."""
    tested, known = tested & facts.positive, known | options.new_users
    reasons = {first: facts.positive & ~tested, "new_user": tested & ~known, "repeat": tested & known & facts.repeat}
    return tested & known & ~facts.repeat, {reason: int(np.count_nonzero(rows)) for reason, rows in reasons.items()}


def _after_warm_up(facts: Facts, options: Options) -> tuple[int, Array]:
    places = np.flatnonzero(facts.positive)
    taught = int(options.warm_up * len(places))
    return taught, np.arange(len(facts.users)) >= places[taught]


def prequential(facts: Facts, options: Options) -> Schedule:
    taught, late = _after_warm_up(facts, options)
    asked, unscored = _scored(facts, options, "warm_up", late, facts.earlier > 0)
    rows = np.arange(len(asked))
    if not options.delay:
        return Schedule([Script.of((rows, LEARN | ASK * asked))], taught, unscored)
    if not isinstance(options.delay, datetime.timedelta):
        arrivals = rows + options.delay + 1
    elif facts.times is None:
        raise InputError("A delay in time needs a time column. Give the delay as a number of events.")
    else:
        arrivals = np.searchsorted(facts.times, facts.times + options.delay.total_seconds())
    # An event is learned just before the question of the row at which it arrives.
    order = np.argsort(np.concatenate([np.maximum(arrivals, rows + 1), rows[asked]]), kind="stable")
    script = Script.of((rows, LEARN), (rows[asked], ASK))
    return Schedule([Script(script.rows[order], script.actions[order])], taught, unscored)


def temporal(facts: Facts, options: Options) -> Schedule:
    taught, late = _after_warm_up(facts, options)
    asked, unscored = _scored(facts, options, "training", late, facts.per_user(facts.positive & ~late) > 0)
    return Schedule([Script.of((np.flatnonzero(~late), LEARN), (np.flatnonzero(asked), ASK))], taught, unscored)


def _user_by_user(facts: Facts, options: Options) -> Array:
    """The rows, with users in random order. In time order, a model would know only the log's last trends."""
    return np.argsort(random_for(options, "users").permutation(len(facts.users))[facts.users], kind="stable")


def leave_one_out(facts: Facts, options: Options) -> Schedule:
    totals = facts.per_user(facts.positive)
    asked, unscored = _scored(facts, options, "training", facts.earlier == totals - 1, facts.earlier > 0)
    # Whatever follows a withheld event is withheld too, positive or not.
    withheld = (facts.earlier + facts.positive > np.maximum(totals - options.hold_out, 0)) & (
        (totals > 1) | options.new_users
    )
    order = _user_by_user(facts, options)
    shown = withheld & facts.positive & (facts.per_user(asked) > 0)
    trained, tested = order[~withheld[order]], order[shown[order]]
    script = Script.of((trained, LEARN), (tested, np.where(asked[tested], ASK, TELL)))
    return Schedule([script], int(np.count_nonzero(facts.positive[trained])), unscored)


def holdout(facts: Facts, options: Options) -> Schedule:
    random, size = random_for(options, "folds"), len(facts.users)
    pairs = pl.DataFrame({"user": facts.users, "item": facts.items, "lot": random.permutation(size)}).with_row_index(
        "row"
    )
    firsts = pairs.filter(facts.positive).unique(["user", "item"], keep="first")
    # Each user's items are dealt round the folds, from a random one on.
    dealt = firsts.select(
        "user",
        "item",
        first="row",
        fold=(pl.col("lot").rank("ordinal") + pl.col("lot").sum()).over("user") % options.folds,
    )
    joined = pairs.join(dealt, on=["user", "item"], how="left", maintain_order="left").fill_null(size + options.folds)
    folds, first = joined["fold"].to_numpy(), (joined["first"] == joined["row"]).to_numpy()
    asked = first & ((facts.per_user(first) > 1) | options.new_users)
    order = _user_by_user(facts, options)
    scripts = [
        Script.of((order[folds[order] != fold], LEARN), (order[(asked & (folds == fold))[order]], ASK))
        for fold in range(options.folds)
    ]
    taught = min(int(np.count_nonzero(facts.positive & (folds != fold))) for fold in range(options.folds))
    unscored = {"new_user": int((first & ~asked).sum()), "repeat": int((facts.positive & ~first).sum())}
    return Schedule(scripts, taught, unscored)


PROTOCOLS: dict[str, Callable[[Facts, Options], Schedule]] = {
    "prequential": prequential,
    "temporal": temporal,
    "leave-one-out": leave_one_out,
    "holdout": holdout,
}
