"""Puts any Python object with `learn_one` and `recommend` through the questions that built-in models get."""

import inspect
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.engine.engine import Progress
from driftrec.engine.judge import ASK, LEARN, LIST, TELL, Answers
from driftrec.errors import InputError, quoted
from driftrec.evaluation.plan import Plan
from driftrec.events.ids import id_text
from driftrec.events.log import FIELDS
from driftrec.store.vocabulary import ABSENT

REPORTED = 200  # rows between reports of progress


class OwnModel(Protocol):
    def learn_one(self, user: Any, item: Any, /) -> object: ...

    def recommend(self, user: Any, n: int, /) -> Iterable[Any]: ...


def is_own_model(model: object) -> bool:
    return not isinstance(model, type) and all(
        callable(getattr(model, name, None)) for name in ("learn_one", "recommend")
    )


def _keywords(method: Callable[..., Any], offered: Iterable[str]) -> list[str]:
    """Those that it names, or all if it takes any."""
    parameters = inspect.signature(method).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return [name for name in offered if takes_any or name in parameters]


class OwnExamination:
    """It learns positives alone. Its lists are held to the rule of all: no hidden item, and none of the user's own."""

    def __init__(self, name: str, model: OwnModel, plan: Plan, numbers: dict[str, int]) -> None:
        self.name, self.model, self.n, self.rules, self.numbers = (
            name,
            model,
            plan.course.depth,
            plan.options.rules,
            numbers,
        )
        self.dimensions = [name for name in plan.log.rows.columns if name not in FIELDS]
        fields = [name for name in FIELDS[2:] if name in plan.log.rows.columns]
        self.told = _keywords(model.learn_one, fields + ["context"] * bool(self.dimensions))
        self.wants_context = bool(self.dimensions and _keywords(model.recommend, ["context"]))
        parameter = inspect.signature(model.recommend).parameters.get("n")
        self.names_n = parameter is not None and parameter.kind is not parameter.POSITIONAL_ONLY
        self.had: defaultdict[Any, set[str]] = defaultdict(set)
        self.hidden = plan.catalogue.hidden if plan.catalogue else set()
        self.last: tuple[Any, list[str]] = (None, [])  # the question last put, until something is learned
        if plan.catalogue and hasattr(model, "set_items"):
            model.set_items(plan.catalogue)

    def sit(self, table: pl.DataFrame, actions: Array, progress: Progress) -> Answers:
        ranks, lists, seconds = [], [], 0.0
        marks = zip(actions.tolist(), self.rules.are_positive(table), self.rules.are_excluding(table), strict=True)
        rows = zip(table.iter_rows(named=True), marks, strict=True)
        while block := list(itertools.islice(rows, REPORTED)):
            began = time.perf_counter()
            for row, (action, positive, excluding) in block:
                item = str(row["item"])
                if self.dimensions:
                    row["context"] = {name: row[name] for name in self.dimensions if row[name] is not None}
                if action & ASK:
                    listed = self._list(row)
                    ranks.append(listed.index(item) + 1 if item in listed else 0)
                    if action & LIST:
                        lists.append([self.numbers.setdefault(each, len(self.numbers)) for each in listed])
                if action & (LEARN | TELL):
                    self.last = (None, [])
                    if excluding:
                        self.had[row["user"]].add(item)
                if action & LEARN and positive:
                    self.model.learn_one(row["user"], row["item"], **{name: row[name] for name in self.told})
            seconds += time.perf_counter() - began
            progress(len(block))
        padded = np.array([listed + [ABSENT] * (self.n - len(listed)) for listed in lists], np.int32)
        return Answers(np.array(ranks, np.int32), np.zeros(0), padded.reshape(len(lists), self.n), seconds)

    def _list(self, row: dict[str, Any]) -> list[str]:
        """If dropping what may not be listed leaves it short, a longer one is asked for."""
        user, context = row["user"], {"context": row["context"]} if self.wants_context else {}
        if self.last[0] != (user, context):
            had, n, recommend = self.had.get(user, ()), self.n, self.model.recommend
            while True:
                given = self._ids(recommend(user, n=n, **context) if self.names_n else recommend(user, n, **context))  # type: ignore[call-arg]
                listed = [item for item in given if item not in had and item not in self.hidden]
                if len(listed) >= self.n or len(given) < n:
                    break
                n *= 4
            self.last = ((user, context), listed[: self.n])
        return self.last[1]

    def _ids(self, answer: Any) -> list[str]:
        if not isinstance(answer, Iterable) or isinstance(answer, str | bytes):
            raise InputError(f"{self.name}.recommend must return a list of items, best first, not {quoted(answer)}.")
        items = (entry[0] if isinstance(entry, tuple) else entry for entry in answer)
        return list(dict.fromkeys(id_text(item, f"item from {self.name}.recommend") for item in items))
