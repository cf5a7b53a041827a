"""The models of an evaluation, and each one's way through its plan."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.engine import stock
from driftrec.engine.choice import choose_dimensions
from driftrec.engine.engine import BATCH_ROWS, Engine, Progress
from driftrec.engine.judge import TELL, Answers, Examination
from driftrec.errors import SettingError, quoted
from driftrec.evaluation.course import Course
from driftrec.evaluation.own_model import OwnExamination, is_own_model
from driftrec.evaluation.plan import Plan
from driftrec.models import DEFAULT, Popular, Spec, parse_spec
from driftrec.store.vocabulary import ABSENT

DEFAULT_MODELS = (DEFAULT, "markov", "isgd", "trending")

Models: TypeAlias = Any
"""A spec, an object of the user's own or a function that makes one; a list of those; or a dict of them by name."""


def entries(models: Models) -> list[tuple[str | None, Any]]:
    """The models in order, each with the name that it was given. Specs are checked, and `popular` is added."""
    if models is None:
        models = DEFAULT_MODELS
    if is_own_model(models) or isinstance(models, str) or not isinstance(models, Iterable):
        models = [models]
    named: list[tuple[str | None, Any]] = (
        [(str(name), model) for name, model in models.items()]
        if isinstance(models, Mapping)
        else [(None, model) for model in models]
    )
    for _, model in named:
        if not (isinstance(model, str | Spec) or _is_own(model)):
            raise SettingError(
                f'A model is a spec such as "isgd:factors=32" or ISGD(), or an object with learn_one(user, item) and '
                f"recommend(user, n); not {quoted(model)}."
            )
    return named if Popular() in specs_in(named) else [*named, (None, Popular())]


def specs_in(named: list[tuple[str | None, Any]]) -> list[Spec]:
    return [parse_spec(model) for _, model in named if not _is_own(model)]


def dimensions_of(named: list[tuple[str | None, Any]]) -> list[str]:
    """The dimensions of context that any of them uses."""
    return [name for spec in specs_in(named) for name in spec.dimensions]


def _is_own(model: object) -> bool:
    return is_own_model(model) or (callable(model) and not (isinstance(model, type) and issubclass(model, Spec)))


@dataclasses.dataclass
class Findings:
    answers: list[Answers] = dataclasses.field(default_factory=list)
    numbers: dict[str, int] = dataclasses.field(default_factory=dict)
    """Of the items in its lists."""
    context: list[str] | None = None
    status: dict[str, Any] = dataclasses.field(default_factory=dict)


class Contender:
    """Goes through the scripts of a plan, with a fresh model for each, and keeps the answers."""

    spec: Spec | None = None

    def __init__(self, name: str, course: Course) -> None:
        self.name, self.course = name, course
        self.done = 0  # rows of the scripts, end to end
        self.findings = Findings()

    def compile(self) -> None:
        """So that the compiler holds up no other."""

    def advance(self, stop: int, progress: Progress) -> None:
        first = 0
        for script in self.course.scripts:
            while self.done < min(stop, first + len(script.rows)):
                start, end = self.done - first, min(stop - first, self.done - first + BATCH_ROWS, len(script.rows))
                while script.actions[end - 1] & TELL:
                    end += 1
                table = self.course.stretch(script, start, end)
                answers = self._sit(table, script.actions[start:end], progress)
                ranks = answers.ranks.astype(np.min_scalar_type(self.course.depth))
                self.findings.answers.append(dataclasses.replace(answers, ranks=ranks))
                self.done = first + end
                if end == len(script.rows):
                    self._let_go()
            first += len(script.rows)

    def _sit(self, table: pl.DataFrame, actions: Array, progress: Progress) -> Answers:
        raise NotImplementedError

    def _let_go(self) -> None:
        """Free the model. If there is another script, it gets a new one."""
        raise NotImplementedError


class BuiltIn(Contender):
    spec: Spec

    def __init__(self, name: str | None, spec: Spec, course: Course, rows: stock.Rows | None) -> None:
        super().__init__(name or str(spec), course)
        self.spec, self.rows = spec, rows
        self.examination: Examination | None = None

    def checked(self) -> "BuiltIn":
        self._begin().engine.check_log(self.course.rows)
        return self

    def compile(self) -> None:
        self._begin().compile()

    def _begin(self) -> Examination:
        if self.examination is None:
            engine = Engine(self.spec, self.course.options.rules, self.course.options.seed, choose_dimensions)
            self.examination, self.stocked = Examination(engine, self.course.depth, self.course.prompt), False
        return self.examination

    def _sit(self, table: pl.DataFrame, actions: Array, progress: Progress) -> Answers:
        engine, found = self._begin().engine, self.findings
        if self.rows and not self.stocked:
            self.rows.upsert(engine, 0, len(self.rows))
            self.stocked = True
        answers = self._begin().sit(table, actions, progress)
        if answers.lists.size:
            numbers = np.full(engine.store.items.rows.size + 1, ABSENT, np.int32)  # `ABSENT` picks the last.
            numbers[answers.lists] = 0
            slots, numbers[ABSENT] = np.flatnonzero(numbers[:-1] == 0), ABSENT
            items = engine.store.items.ids.texts.get(slots)
            numbers[slots] = [found.numbers.setdefault(item, len(found.numbers)) for item in items]
            answers.lists[:] = numbers[answers.lists]
        found.context = engine.dimensions_used() if engine.dimensions else None
        found.status = engine.core.model.status()
        return answers

    def _let_go(self) -> None:
        self.examination = None


class Own(Contender):
    def __init__(self, name: str | None, given: Any, plan: Plan) -> None:
        self.given, self.plan, self.copied = given, plan, len(plan.scripts) > 1
        model = self._new_model()
        super().__init__(name or _name_of(model), plan.course)
        self.examination: OwnExamination | None = OwnExamination(self.name, model, plan, self.findings.numbers)

    def _new_model(self) -> Any:
        if not is_own_model(self.given):
            if not is_own_model(model := self.given()):
                raise SettingError(f"{_name_of(model)} lacks learn_one(user, item) or recommend(user, n).")
            return model
        try:
            return copy.deepcopy(self.given) if self.copied else self.given
        except (TypeError, copy.Error):
            raise SettingError(
                f"Each fold needs a fresh {type(self.given).__name__}, which cannot be copied. "
                "Give a function that makes one."
            ) from None

    def _sit(self, table: pl.DataFrame, actions: Array, progress: Progress) -> Answers:
        self.examination = self.examination or OwnExamination(
            self.name, self._new_model(), self.plan, self.findings.numbers
        )
        return self.examination.sit(table, actions, progress)

    def _let_go(self) -> None:
        self.examination = None


def _name_of(model: object) -> str:
    name = getattr(model, "name", None)
    return name if isinstance(name, str) and name else type(model).__name__


def contenders(named: list[tuple[str | None, Any]], plan: Plan) -> list[Contender]:
    """Whatever any of them would refuse is refused here, before one has run."""
    stock.require_attributes(dimensions_of(named), plan.catalogue)
    rows = stock.Rows(plan.catalogue) if plan.catalogue else None
    made: list[Contender] = [
        Own(name, model, plan)
        if _is_own(model)
        else BuiltIn(name, parse_spec(model, **plan.implied()), plan.course, rows).checked()
        for name, model in named
    ]
    taken: set[str] = set()
    for contender in made:
        name, number = contender.name, 1
        while contender.name in taken:
            number += 1
            contender.name = f"{name} ({number})"
        taken.add(contender.name)
    return made
