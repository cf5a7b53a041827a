"""All that an evaluation fixes before any model runs, so that every model gets the same questions."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import xxhash

from driftrec.compiled import Array
from driftrec.engine.judge import ASK, LEARN, LIST, TELL
from driftrec.errors import InputError, SettingError
from driftrec.evaluation.options import Options
from driftrec.evaluation.protocols import PROTOCOLS, UNSCORED, Facts, Script, count_before, random_for
from driftrec.events.catalogue import Catalogue
from driftrec.events.log import Events
from driftrec.events.rules import positives

SAMPLES = 3  # questions whose lists are kept to be shown
MOST_LISTED = 500_000_000  # places in the lists that are kept, for one model


class Plan:
    def __init__(self, log: Events, catalogue: Catalogue | None, options: Options) -> None:
        self.log, self.catalogue, self.options = log, catalogue, options
        self.counted = options.rules.require_positives(log.table)
        self.events = positives(self.counted)
        self.table = _ties_shuffled(log.table, options) if options.shuffle_ties else log.table
        self.facts = Facts.of(self.table, options)
        schedule = PROTOCOLS[options.protocol](self.facts, options)
        self.scripts, self.taught, self.unscored = schedule.scripts, schedule.taught, schedule.unscored
        self.asked = np.concatenate([script.rows[script.actions & ASK > 0] for script in self.scripts])
        """The row of each question."""
        if not len(self.asked):
            reasons = ", ".join(f"{count:,} {UNSCORED[reason]}" for reason, count in self.unscored.items() if count)
            raise InputError(f"No event could be scored ({reasons}). It takes users with several events each.")
        self.depth = min(max(options.cutoffs), len(self.table) + len(catalogue or ()))
        self.samples = self._choose_samples()
        self.listed = np.arange(len(self.asked)) if options.exposure else self.samples
        """The questions whose lists are kept."""
        if len(self.listed) * self.depth > MOST_LISTED:
            raise SettingError(
                f"That would keep over {MOST_LISTED:,} listed items. Ask for a smaller n, or no exposure."
            )
        self._mark_listed()
        self.length = sum(len(script.rows) for script in self.scripts)

    def _choose_samples(self) -> Array:
        """Questions of different users from the last quarter, with some history if any have."""
        count, facts = len(self.asked), self.facts
        drawn = count - 1 - random_for(self.options, "samples").integers(count // 4 + 1, size=100)
        drawn = drawn[np.argsort(facts.earlier[self.asked[drawn]] < 3, kind="stable")]
        firsts = np.sort(np.unique(facts.users[self.asked[drawn]], return_index=True)[1])
        return np.sort(drawn[firsts[:SAMPLES]])

    def _mark_listed(self) -> None:
        first = 0
        for script in self.scripts:
            places = np.flatnonzero(script.actions & ASK)
            own = self.listed[(self.listed >= first) & (self.listed < first + len(places))]
            script.actions[places[own - first]] |= LIST
            first += len(places)

    @property
    def prompt(self) -> bool:
        """Whether each question's event is learned at once."""
        return self.options.protocol == "prequential" and not self.options.delay

    def implied(self) -> dict[str, Any]:
        """Settings for a spec that leaves them open."""
        choice = self.taught if self.options.protocol == "prequential" else self.taught // 5
        return {"start": max(self.taught, 1), "choose_after": max(choice, 1)}

    def stops(self, every: int) -> list[int]:
        """Places in the scripts, end to end, that are about so many questions apart. None splits a list."""
        places = np.flatnonzero(np.concatenate([script.actions for script in self.scripts]) & ASK)
        ends = np.flatnonzero(np.diff(self.lists, append=-1))
        lasts = np.unique(ends[np.searchsorted(ends, np.arange(every - 1, len(places), every))])
        return [*(places[lasts[lasts < len(places) - 1]] + 1).tolist(), self.length]

    def stretch(self, script: Script, start: int, stop: int) -> pl.DataFrame:
        """Those rows of a script, as a model gets them."""
        table = self.table[start:stop] if self.prompt else self.table[script.rows[start:stop]]
        if self.options.protocol != "holdout":
            return table
        # A user's hidden items share one list, so it cannot be told the moment of any of them.
        moment = pl.exclude("user", "item", "rating", "event")
        return table.with_columns(pl.when(pl.Series(script.actions[start:stop] & LEARN > 0)).then(moment).name.keep())

    @cached_property
    def lists(self) -> Array:
        """The number of each question's list. Only in `holdout` do several share one."""
        if self.options.protocol != "holdout":
            return np.arange(len(self.asked))
        folds = np.repeat(np.arange(len(self.scripts)), [np.count_nonzero(s.actions & ASK) for s in self.scripts])
        keys = folds * len(self.table) + self.facts.users[self.asked]
        return np.cumsum(np.diff(keys, prepend=keys[0]) != 0)

    @cached_property
    def questions(self) -> pl.DataFrame:
        """For each: how many events the model had of its user (`history`) and of its item (`popularity`), and
        whether it had never heard of the item (`new_item`)."""
        parts, facts = [], self.facts
        for script in self.scripts:
            rows, learned, asked = script.rows, script.actions & LEARN > 0, script.actions & ASK > 0
            positive, items = facts.positive[rows], facts.items[rows]
            counts = {
                "history": count_before(facts.users[rows], positive & (script.actions & (LEARN | TELL) > 0)),
                "popularity": count_before(items, positive & learned),
                "heard": count_before(items, (positive | facts.excluding[rows]) & learned),
            }
            parts.append(pl.DataFrame(counts).filter(asked))
        table = pl.concat(parts)
        new = table["heard"] == 0
        if self.catalogue:
            new &= ~self.table["item"].gather(self.asked).cast(pl.String).is_in(self.catalogue.ids().implode())
        return table.select("history", "popularity", new_item=new)

    def history_of(self, question: int) -> Array:
        """The rows of its user's positives that came before a question in its script."""
        for script in self.scripts:
            places = np.flatnonzero(script.actions & ASK)
            if question < len(places):
                break
            question -= len(places)
        rows, actions = script.rows[: places[question]], script.actions[: places[question]]
        own = self.facts.users[rows] == self.facts.users[script.rows[places[question]]]
        return np.extract(own & self.facts.positive[rows] & (actions & (LEARN | TELL) > 0), rows)

    def item_ids(self, rows: Array) -> list[str]:
        return self.table["item"].gather(rows).cast(pl.String).to_list()

    @cached_property
    def user_count(self) -> int:
        return int(np.count_nonzero(self.facts.positive & (self.facts.earlier == 0)))

    @cached_property
    def surprises(self) -> pl.DataFrame:
        """Each `item` that could be listed, with -log2 of the share of users who had it (at least one), in `bits`."""
        known = self.table.select(pl.col("item").cast(pl.String), "user", positive=self.facts.positive)
        known = known.filter(self.facts.positive | self.facts.excluding)
        had = pl.col("user").filter("positive").n_unique()
        counts = known.group_by("item").agg(had)
        if self.catalogue:
            counts = counts.join(self.catalogue.shown.select("item"), "item", "full", coalesce=True)
            counts = counts.filter(~pl.col("item").is_in(self.catalogue.hidden))
        return counts.select("item", bits=(self.user_count / pl.col("user").fill_null(0).clip(1)).log(2))

    @cached_property
    def tied_share(self) -> float:
        """Of the questions, those at the very time of another event of their user."""
        if self.facts.times is None:
            return 0.0
        moments = pl.DataFrame({"user": self.facts.users, "time": self.facts.times})
        return float(moments.is_duplicated().to_numpy()[self.asked].mean())

    @cached_property
    def fingerprint(self) -> str:
        """The same for logs whose events are alike, whatever their ids and their format."""
        return xxhash.xxh3_64_hexdigest(
            b"".join(part.tobytes() for part in (self.facts.users, self.facts.items, self.facts.positive))
        )


def _ties_shuffled(table: pl.DataFrame, options: Options) -> pl.DataFrame:
    if "time" not in table.columns:
        raise InputError("The events have no time column, so there are no tied times to shuffle.")
    return table[random_for(options, "ties").permutation(len(table))].sort("time", maintain_order=True)
