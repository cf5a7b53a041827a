"""Several models as one, each weighted by its running results."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
import polars as pl

from driftrec.compiled import State, fixed, kernel, require, routine
from driftrec.compiled.random import hashed_below
from driftrec.errors import SettingError, quoted
from driftrec.models.learner import Learner
from driftrec.models.parts.tally import Tally
from driftrec.models.schedule import learner_of
from driftrec.models.spec import DAVI, Spec, parse_spec, setting, split_outside_brackets
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

MOST_MEMBERS = 8
TESTED = 4  # The members are tested on one event in so many, at random.
VAST = 2000  # items. A list may pass over all that its user has had, so past so many they are tested less often.
OFFSET = 2.0  # flattens the top of a list
LEAST_WEIGHT = 0.01  # so that a member can come back


class Ensemble(Spec, frozen=True, kw_only=True):
    """The lists of several models, merged with weights that follow how well each has been doing.

    A member gives the item at its rank r the share s = 1 / (r + 2), and

        score(i) = sum over the members of w * s(i).

    The weights are those of a mixture, learned by online EM: each moves toward its member's part in the score
    of the item that the user chose.
    """

    name: ClassVar[str] = "ensemble"
    reads_virtual_items: ClassVar[bool] = True
    models: Annotated[str, setting("its members, as in markov+isgd(factors=64)")] = "markov+session-knn+trending"
    depth: Annotated[int, setting("items taken from each member's list", 1, 10_000)] = 30
    memory: Annotated[int, setting("events that the weights reflect", 10, 10**9)] = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle("models", "+".join(_bracketed(str(member)) for member in self.members))

    @classmethod
    def of(cls, given: Mapping[str, Any], implied: Mapping[str, Any]) -> Self:
        spec = super().of(given, implied)
        texts = split_outside_brackets(given.get("models", spec.models), "+")  # as typed: a default may be meant
        return msgspec.structs.replace(spec, models=[_member(text, implied) for text in texts])

    @classmethod
    def _checked(cls, key: str, value: object) -> object:
        if key == "models" and isinstance(value, list | tuple):
            value = [_bracketed(str(parse_spec(model))) for model in value]
        return super()._checked(key, value)

    @property
    def members(self) -> list[Spec]:
        texts = split_outside_brackets(self.models, "+")
        if not 1 <= len(texts) <= MOST_MEMBERS:
            raise SettingError(f"ensemble: models must name 1 to {MOST_MEMBERS}, as in models=markov+isgd.")
        members = [_member(text, {}) for text in texts]
        if len(set(members)) < len(members):
            raise SettingError(f"ensemble: {quoted(self.models)} names a model twice. Keep one.")
        return members

    @property
    def needs_ratings(self) -> bool:
        return any(member.needs_ratings for member in self.members)

    @property
    def first_fit(self) -> int | None:
        return max(filter(None, (member.first_fit for member in self.members)), default=None)

    def starting_at(self, start: int) -> Self:
        return msgspec.structs.replace(self, models=[member.starting_at(start) for member in self.members])

    def written(self, key: str, whole: bool) -> str:
        if key == "models" and whole:
            return "+".join(_bracketed(member.text()) for member in self.members)
        return super().written(key, whole)

    def refusal(self, use: str) -> str | None:
        if use in DAVI and all(member.refusal(use) for member in self.members):
            return "none of its members can"
        return "its weights need all events" if use == "pre-filter" else None

    def build(self, store: Store, seed: int) -> Learner:
        learners = {}
        for member in self.members:
            joins = self.context_use in DAVI and not member.refusal("davi")
            learners[str(member)] = learner_of(
                msgspec.structs.replace(member, context=self.context * joins), store, seed
            )
        return EnsembleLearner(self, learners, store)


def _member(text: str, implied: Mapping[str, Any]) -> Spec:
    name, bracket, settings = text.partition("(")
    if name.partition(":")[0].strip().lower() == Ensemble.name:
        raise SettingError("ensemble: a member cannot be an ensemble. List all the models in one.")
    member = parse_spec(f"{name}:{settings.removesuffix(')')}" if bracket else text, **implied)
    if member.context:
        raise SettingError(f"ensemble: give context to the ensemble, which passes it on, and not to {member.name}.")
    return member


def _bracketed(spec: str) -> str:
    name, colon, settings = spec.partition(":")
    return f"{name}({settings})" if colon else name


class Turn(State):
    def __init__(self) -> None:
        self.member = 0


class Seats(State):
    """The scratch space of `Members`."""

    def __init__(self, first: State, rest: State, turn: Turn) -> None:
        self.first, self.rest, self.turn = first, rest, turn


class Members(State):
    """Learners of different classes, as a linked list that ends in a bare one. All learn; one answers at a time."""

    def __init__(self, number: int, first: Learner, rest: Any) -> None:
        self.number, self.first, self.rest = number, first, rest

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        return bool(self.first.reserve(event, steps) & self.rest.reserve(event, steps))

    @routine
    def learn(self, event: Event, query: Query) -> None:
        self.first.learn(event, query)
        self.rest.learn(event, query)

    @kernel
    def due(self) -> bool:
        return bool(self.first.due() | self.rest.due())

    @kernel
    def erase_user(self, user: int) -> None:
        self.first.erase_user(user)
        self.rest.erase_user(user)

    @kernel
    def score(self, query: Query, seats: Seats, ranking: Ranking) -> None:
        if seats.turn.member == self.number:
            self.first.score(query, seats.first, ranking)
        else:
            self.rest.score(query, seats.rest, ranking)

    @kernel
    def similar(self, item: int, seats: Seats, ranking: Ranking) -> None:
        if seats.turn.member == self.number:
            self.first.similar(item, seats.first, ranking)
        else:
            self.rest.similar(item, seats.rest, ranking)


class Poll(State):
    """One reader's copy of each member's list. These ignore the request's filters, so that no score depends on them."""

    def __init__(self, learners: list[Learner], store: Store) -> None:
        self.turn = Turn()
        self.seats = learners[-1].new_scratch()
        for learner in reversed(learners[:-1]):
            self.seats = Seats(learner.new_scratch(), self.seats, self.turn)
        self.ranking = Ranking(store)
        self.tally = Tally(store.items.rows)
        self.parts = fixed(np.float64, len(learners), saved=False)  # of one item's score


class EnsembleLearner(Learner):
    def __init__(self, spec: Ensemble, learners: dict[str, Learner], store: Store) -> None:
        self.names, self.learners = list(learners), list(learners.values())
        super().__init__(window=max(max(each.window, each.learning_window) for each in self.learners))
        self.store, self.depth, self.rate = store, spec.depth, TESTED / spec.memory
        self.members: Any = self.learners[-1]
        for number in reversed(range(len(learners) - 1)):
            self.members = Members(number, self.learners[number], self.members)
        self.weights = fixed(np.float64, len(learners))
        self.poll = self.new_scratch()

    def start(self) -> None:
        self.weights[:] = 1 / len(self.weights)

    def new_scratch(self) -> Poll:
        return Poll(self.learners, self.store)

    def attribute(self, query: Query, scratch: Poll, item: int, score: float) -> dict[str, float]:
        return {name: part for name, part in zip(self.names, scratch.parts.tolist(), strict=True) if part}

    def status(self) -> dict[str, Any]:
        return {"weights": dict(zip(self.names, self.weights.tolist(), strict=True))}

    def check(self, positives: Callable[[], pl.DataFrame]) -> None:
        for learner in self.learners:
            learner.check(positives)

    def fit(self) -> None:
        for learner in self.learners:
            learner.fit()

    def fit_if_due(self) -> None:
        for learner in self.learners:
            learner.fit_if_due()

    def merge_user(self, source: Query, target: int) -> None:
        for learner in self.learners:
            learner.merge_user(source, target)

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        return bool(self.members.reserve(event, steps))

    @kernel
    def due(self) -> bool:
        return bool(self.members.due())

    @kernel
    def erase_user(self, user: int) -> None:
        self.members.erase_user(user)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        spacing = TESTED * (1 + self.store.seen.counts[event.user] // VAST)
        if query.length and hashed_below(self.store.events, spacing) == 0:
            total = self._merge(query, self.poll, event.item)
            self.poll.tally.clear()
            if total:
                self._reweigh(total)
        self.members.learn(event, query)

    @kernel
    def _reweigh(self, total: float) -> None:
        weights = self.weights
        for member in range(len(weights)):
            earned = LEAST_WEIGHT + (1 - LEAST_WEIGHT * len(weights)) * self.poll.parts[member] / total
            weights[member] += self.rate * (earned - weights[member])

    @kernel
    def _merge(self, query: Query, poll: Poll, item: int) -> float:
        """Fill the tally, and return the score of an item, which may be absent."""
        poll.ranking.filters.begin(query.user, query.time)
        for k in range(query.count if query.user == ABSENT and not self.store.repeats else 0):
            poll.ranking.filters.exclude_own(query.items[k])
        for member in range(len(self.weights)):
            poll.turn.member = member
            poll.ranking.begin(self.depth, ABSENT)
            self.members.score(query, poll.seats, poll.ranking)
            self._count_votes(poll, item)
        return 0.0 if item == ABSENT else float(poll.tally.sums[item])

    @kernel
    def _count_votes(self, poll: Poll, item: int) -> None:
        ranking, member = poll.ranking, poll.turn.member
        ranking.close_section()
        poll.parts[member] = 0
        for place in range(ranking.count):
            part = self.weights[member] / (place + 1 + OFFSET)
            poll.tally.add(ranking.items[place], part)
            if ranking.items[place] == item:
                poll.parts[member] = part

    @kernel
    def _offer(self, poll: Poll, ranking: Ranking) -> bool:
        """True if the list needs more, which it is then the heaviest member's turn to give."""
        poll.tally.offer(ranking)
        poll.tally.clear()
        for member in range(len(self.weights)):
            if member == 0 or self.weights[member] > self.weights[poll.turn.member]:
                poll.turn.member = member
        return ranking.count < ranking.n and ranking.close_section()

    @routine
    def score(self, query: Query, scratch: Poll, ranking: Ranking) -> None:
        self._merge(query, scratch, ABSENT)
        if self._offer(scratch, ranking):
            target, ranking.target = ranking.target, ABSENT
            self.members.score(query, scratch.seats, ranking)
            ranking.target = target

    @kernel
    def appraise(self, query: Query, scratch: Poll, ranking: Ranking, item: int) -> float:
        score = self._merge(query, scratch, item)
        scratch.tally.clear()
        return score if score else math.nan

    @routine
    def similar(self, item: int, scratch: Poll, ranking: Ranking) -> None:
        scratch.ranking.filters.begin(ABSENT, 0.0)
        scratch.ranking.filters.exclude(item)
        for member in range(len(self.weights)):
            scratch.turn.member = member
            scratch.ranking.begin(self.depth, ABSENT)
            self.members.similar(item, scratch.seats, scratch.ranking)
            self._count_votes(scratch, ABSENT)
        if self._offer(scratch, ranking):
            self.members.similar(item, scratch.seats, ranking)

    def restored(self) -> None:
        require(0 < self.weights.min() <= self.weights.max() < 2, "the weights of an ensemble")
