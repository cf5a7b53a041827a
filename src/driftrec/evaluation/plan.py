"""All that an evaluation fixes before any model runs, so that every model gets the same questions."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import xxhash

from driftrec.compiled import Array
from driftrec.engine.judge import ASK, LEARN, LIST, TELL
from driftrec.errors import InputError, SettingError
from driftrec.evaluation.course import Course
from driftrec.evaluation.options import Options
from driftrec.evaluation.protocols import PROTOCOLS, UNSCORED, Counts, Facts, random_for
from driftrec.events.catalogue import Catalogue
from driftrec.events.log import Events
from driftrec.events.rules import positives
from driftrec.events.spool import joined, long_array, rows_where, spans

SAMPLES = 3  # questions whose lists are kept to be shown
MOST_LISTED = 500_000_000  # places in the lists that are kept, for one model
MANY = 2**16 - 1  # Larger counts of earlier events are not told apart.


class Questions(NamedTuple):
    """For each: how many events the model had of its user and its item, and whether it had never heard of the item."""

    history: Array
    popularity: Array
    new_item: Array


class Plan:
    def __init__(self, log: Events, catalogue: Catalogue | None, options: Options) -> None:
        self.catalogue, self.options = catalogue, options
        self.counted = options.rules.require_positives(log.rows)
        self.events = positives(self.counted)
        self.log = log = _ties_shuffled(log, options) if options.shuffle_ties else log
        self.facts = Facts(log, options)
        schedule = PROTOCOLS[options.protocol](self.facts, options)
        self.scripts, self.taught, self.unscored = schedule.scripts, schedule.taught, schedule.unscored
        self.counts = [int(np.count_nonzero(script.actions & ASK)) for script in self.scripts]
        """Of each script's questions."""
        if not sum(self.counts):
            reasons = ", ".join(f"{count:,} {UNSCORED[reason]}" for reason, count in self.unscored.items() if count)
            raise InputError(f"No event could be scored ({reasons}). It takes users with several events each.")
        asked = (rows[actions & ASK > 0] for k in range(len(self.scripts)) for rows, actions in self._blocks(k))
        self.asked = joined(asked, sum(self.counts), np.int32)
        """The row of each question."""
        depth = min(max(options.cutoffs), len(log) + len(catalogue or ()))
        self.samples = self._choose_samples()
        self.listed = np.arange(len(self.asked)) if options.exposure else self.samples
        """The questions whose lists are kept."""
        if len(self.listed) * depth > MOST_LISTED:
            raise SettingError(
                f"That would keep over {MOST_LISTED:,} listed items. Ask for a smaller n, or no exposure."
            )
        self._mark_listed()
        places = None if schedule.order is None else _inverse(schedule.order)
        self.course = Course(
            options, depth, self.scripts, log.rows if places is None else log.rows.ordered(places), places
        )
        self.length = self.course.length

    def _blocks(self, script: int, stop: int | None = None) -> Iterator[tuple[Array, Array]]:
        rows, actions = self.scripts[script].rows[:stop], self.scripts[script].actions
        return ((rows[span], actions[span]) for span in spans(len(rows)))

    def _choose_samples(self) -> Array:
        """Questions of different users from the last quarter, with some history if any have."""
        count, facts = len(self.asked), self.facts
        drawn = count - 1 - random_for(self.options, "samples").integers(count // 4 + 1, size=100)
        drawn = drawn[np.argsort(facts.earlier[self.asked[drawn]] < 3, kind="stable")]
        firsts = np.sort(np.unique(facts.users[self.asked[drawn]], return_index=True)[1])
        return np.sort(drawn[firsts[:SAMPLES]])

    def _mark_listed(self) -> None:
        first = 0
        for script, count in zip(self.scripts, self.counts, strict=True):
            own = self.listed[(self.listed >= first) & (self.listed < first + count)]
            script.actions[rows_where(script.actions & ASK)[own - first]] |= LIST
            first += count

    def implied(self) -> dict[str, Any]:
        """Settings for a spec that leaves them open."""
        choice = self.taught if self.options.protocol == "prequential" else self.taught // 5
        return {"start": max(self.taught, 1), "choose_after": max(choice, 1)}

    def stops(self, every: int) -> list[int]:
        """Places in the scripts, end to end, that are about so many questions apart. None splits a list."""
        places = rows_where(np.concatenate([script.actions for script in self.scripts]) & ASK)
        ends = np.unique(np.searchsorted(self.lists, self.lists[every - 1 :: every], "right"))
        return [*(places[ends[ends < len(places)] - 1] + 1).tolist(), self.length]

    @cached_property
    def lists(self) -> Array:
        """The number of each question's list. Only in `holdout` do several share one."""
        opens = np.ones(len(self.asked), np.bool_)
        if self.options.protocol == "holdout":
            users, firsts = self.facts.users[self.asked], np.cumsum(self.counts)
            opens[1:] = users[1:] != users[:-1]
            opens[firsts[firsts < len(opens)]] = True
        lists = joined([opens], len(opens), np.int32)
        lists[0] = 0
        return np.cumsum(lists, out=lists)

    @cached_property
    def questions(self) -> Questions:
        facts, size, first = self.facts, len(self.asked), 0
        found = Questions(long_array(size, np.uint16), long_array(size, np.uint16), long_array(size, np.bool_))
        listed = self._item_names.is_in(self.catalogue.ids().implode()).to_numpy() if self.catalogue else None
        for script in range(len(self.scripts)):
            history, popularity, heard = Counts(facts.user_count), Counts(facts.item_count), Counts(facts.item_count)
            for rows, actions in self._blocks(script):
                learned, asked, positive, items = (
                    actions & LEARN > 0,
                    actions & ASK > 0,
                    facts.positive[rows],
                    facts.items[rows],
                )
                new = heard.before(items, (positive | facts.excluding[rows]) & learned) == 0
                values = (
                    np.minimum(history.before(facts.users[rows], positive & (actions & (LEARN | TELL) > 0)), MANY),
                    np.minimum(popularity.before(items, positive & learned), MANY),
                    new if listed is None else new & ~listed[items],
                )
                for whole, part in zip(found, values, strict=True):
                    whole[first : first + np.count_nonzero(asked)] = part[asked]
                first += int(np.count_nonzero(asked))
        return found

    @cached_property
    def _item_names(self) -> pl.Series:
        """In the order of their numbers."""
        return self.log.rows.distinct("item")

    def history_of(self, question: int) -> Array:
        """The rows of its user's positives that came before a question in its script."""
        facts, script = self.facts, int(np.searchsorted(np.cumsum(self.counts), question, "right"))
        place = rows_where(self.scripts[script].actions & ASK)[question - sum(self.counts[:script])]
        found = [
            rows[(facts.users[rows] == facts.users[self.asked[question]]) & (actions & (LEARN | TELL) > 0)]
            for rows, actions in self._blocks(script, place + 1)
        ]
        rows = np.concatenate(found)
        return np.extract(facts.positive[rows] & (rows != self.asked[question]), rows)

    def item_ids(self, rows: Array) -> list[str]:
        return self.course.take(rows)["item"].cast(pl.String).to_list()

    @cached_property
    def user_count(self) -> int:
        return int(np.count_nonzero(self.facts.positive & (self.facts.earlier == 0)))

    @cached_property
    def surprises(self) -> pl.DataFrame:
        """Each `item` that could be listed, with -log2 of the share of users who had it (at least one), in `bits`."""
        facts, size = self.facts, self.facts.item_count
        had, known = np.zeros(size, np.int64), np.zeros(size, np.bool_)
        for rows in facts.numbered.by_user():
            had += np.bincount(facts.numbered.pairs(rows[facts.positive[rows]]).unique() % size, minlength=size)
            known[facts.items[rows[facts.positive[rows] | facts.excluding[rows]]]] = True
        counts = pl.DataFrame({"item": self._item_names, "users": had}).filter(known)
        if self.catalogue:
            counts = counts.join(self.catalogue.shown.select("item"), "item", "full", coalesce=True)
            counts = counts.filter(~pl.col("item").is_in(self.catalogue.hidden))
        return counts.select("item", bits=(self.user_count / pl.col("users").fill_null(0).clip(1)).log(2))

    @cached_property
    def tied_share(self) -> float:
        """Of the questions, those at the very time of another event of their user."""
        if self.facts.times is None:
            return 0.0
        tied = np.zeros(len(self.log), np.bool_)
        for rows in self.facts.numbered.by_user():
            tied[rows] = self.facts.numbered.moments(rows).is_duplicated().to_numpy()
        return int(np.count_nonzero(tied[self.asked])) / len(self.asked)

    @cached_property
    def fingerprint(self) -> str:
        """The same for logs whose events are alike, whatever their ids and their format."""
        digest = xxhash.xxh3_64()
        for part in (self.facts.users, self.facts.items, self.facts.positive):
            digest.update(part.data)
        return digest.hexdigest()


def _inverse(order: Array) -> Array:
    places = long_array(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def _ties_shuffled(log: Events, options: Options) -> Events:
    if "time" not in log.rows.columns:
        raise InputError("The events have no time column, so there are no tied times to shuffle.")
    shuffled = log.rows.ordered(_inverse(random_for(options, "ties").permutation(len(log))))
    return Events(shuffled.sorted_by("time"), log.columns, log.skipped)
