"""The learned functions that turn a candidate's features, and the query's context, into a score."""

import math

import numpy as np

from driftrec.compiled import Array, State, counter, fixed, kernel, require, routine
from driftrec.compiled.lanes import (
    LANES,
    Lanes,
    dots,
    greatest,
    load,
    multiply_add,
    padded,
    spread,
    store,
    where_positive,
)
from driftrec.compiled.random import Random
from driftrec.compiled.vectors import NOWHERE, add_scaled, clear, softmax
from driftrec.models.parts.weights import Weights, multiply

HIDDEN = 2 * LANES
BATCH = 32  # lessons to a step
DRAWS = 5  # The network learns from this many candidates of a lesson, drawn by their shares.


class Scoring(State):
    """One query's view of a blend, and room for its candidates."""

    def __init__(self, blend: "Blend", most: int) -> None:
        self.context = fixed(np.float32, len(blend.gate.values), saved=False)
        self.rough = fixed(np.float32, blend.rough_gate.values.shape[1], saved=False)
        self.linear = fixed(np.float32, blend.gate.values.shape[1], saved=False)
        self.shift = fixed(np.float32, HIDDEN, saved=False)
        self.features = fixed(np.float32, most + LANES, blend.gate.values.shape[1], saved=False)
        self.hidden = fixed(np.float32, most + LANES, HIDDEN, saved=False)
        self.scores = fixed(np.float32, most + LANES, saved=False)


class Blend(State):
    """With features x and context c,

        score = x · (c · gate) + outer · relu(x · inner + c · shift)

    and a candidate's chance is in proportion to 2^score. So the context sets the weight of each feature, and
    a small network, whose `outer` is fixed, adds what is not linear.
    A second, rough score, x · (c · rough_gate) over the first and
    cheapest features, picks the candidates that are worth the first.
    """

    def __init__(self, features: int, cheap_features: int, context: int, most: int, seed: int) -> None:
        width = padded(features)
        self.random = Random(seed, "blend")
        self.gate, self.rough_gate = Weights(context, width), Weights(context, cheap_features)
        self.inner, self.shift, self.outer = (
            Weights(features, HIDDEN),
            Weights(context, HIDDEN),
            fixed(np.float32, HIDDEN),
        )
        self.lessons = counter(0)
        self.gate_rate, self.network_rate = 0.9, 0.16
        self.chances = fixed(np.float32, most + LANES, saved=False)
        self.by_feature = fixed(np.float32, width, saved=False)
        self.by_unit = fixed(np.float32, 2, HIDDEN, saved=False)  # for one candidate, and for all

    def start(self) -> None:
        for weights in (self.inner.values, self.shift.values):
            self.random.fill_normal(weights.ravel(), weights.size, 0.15)
        self.outer[:] = 0.3 * (-1) ** np.arange(HIDDEN)

    @kernel
    def take_context(self, scoring: Scoring) -> None:
        multiply(scoring.context, self.rough_gate.values, scoring.rough)
        multiply(scoring.context, self.gate.values, scoring.linear)
        multiply(scoring.context, self.shift.values, scoring.shift)

    @kernel
    def score(self, scoring: Scoring, first: int, stop: int) -> None:
        """Score these rows of features. `first` is a multiple of `LANES`."""
        for at in range(first, stop, 4):
            self._activate_four(scoring, at)
        for at in range(first, stop, LANES):
            linear = dots(scoring.features, None, at, scoring.linear)
            store(scoring.scores, at, linear + dots(scoring.hidden, None, at, self.outer))
        store(scoring.scores, stop, spread(NOWHERE))

    @kernel
    def _activate_four(self, scoring: Scoring, at: int) -> None:
        """Four candidates at a time, so that each weight is loaded once for all of them."""
        weights, x = self.inner.values, scoring.features
        a = b = c = d = load(scoring.shift, 0), load(scoring.shift, LANES)
        for f in range(len(weights)):
            row = load(weights[f], 0), load(weights[f], LANES)
            a, b = _add_input(a, x[at, f], row), _add_input(b, x[at + 1, f], row)
            c, d = _add_input(c, x[at + 2, f], row), _add_input(d, x[at + 3, f], row)
        _rectify(a, scoring.hidden[at])
        _rectify(b, scoring.hidden[at + 1])
        _rectify(c, scoring.hidden[at + 2])
        _rectify(d, scoring.hidden[at + 3])

    @routine
    def learn(self, scoring: Scoring, count: int, chosen: int) -> None:
        """Learn, by softmax, that of the first `count` candidates, which are scored, one was chosen."""
        chances = self.chances
        softmax(scoring.scores, count, chances)
        self._add_network_gradient(scoring, count, chosen)
        self._add_gate_gradient(self.gate, scoring, count, chosen)
        for at in range(0, count, LANES):
            store(chances, at, dots(scoring.features, None, at, scoring.rough))
        store(chances, count, spread(NOWHERE))
        softmax(chances, count, chances)
        self._add_gate_gradient(self.rough_gate, scoring, count, chosen)
        self.lessons += 1
        if self.lessons % BATCH == 0:
            self._step(self.lessons // BATCH)

    @kernel
    def _add_gate_gradient(self, gate: Weights, scoring: Scoring, count: int, chosen: int) -> None:
        for at in range(0, gate.values.shape[1], LANES):
            sums = 0 - load(scoring.features[chosen], at)
            for k in range(count):
                sums = multiply_add(self.chances[k], load(scoring.features[k], at), sums)
            store(self.by_feature, at, sums)
        gate.add_gradient(scoring.context, self.by_feature)

    @kernel
    def _add_network_gradient(self, scoring: Scoring, count: int, chosen: int) -> None:
        one, summed = self.by_unit[0], self.by_unit[1]
        clear(summed)
        mark, drawn = self.random.uniform(), 0
        for k in range(count):  # Systematic sampling: evenly spaced draws along the running total of shares.
            mark += self.chances[k] * DRAWS
            error, drawn = (int(mark) - drawn) / DRAWS - (k == chosen), int(mark)
            if error:
                for at in range(0, HIDDEN, LANES):
                    store(one, at, where_positive(load(scoring.hidden[k], at), error * load(self.outer, at)))
                self.inner.add_gradient(scoring.features[k], one)
                add_scaled(summed, 1.0, one)
        self.shift.add_gradient(scoring.context, summed)

    @kernel
    def _step(self, steps: int) -> None:
        pace = max(1 / math.sqrt(2000 * (2000 + self.lessons)), 1e-5)  # Never zero: sites change.
        refresh = steps < 32 or steps % 32 == 0
        for gate in (self.gate, self.rough_gate):
            gate.step(self.gate_rate * pace, refresh)
        self.inner.step(self.network_rate * pace, refresh)
        self.shift.step(self.network_rate * pace, refresh)

    def restored(self) -> None:
        require(self.lessons >= 0, "the count of lessons")


@kernel
def _add_input(sums: Lanes, value: float, weights: Lanes) -> Lanes:
    return multiply_add(value, weights[0], sums[0]), multiply_add(value, weights[1], sums[1])


@kernel
def _rectify(sums: Lanes, hidden: Array) -> None:
    store(hidden, 0, greatest(sums[0], 0))
    store(hidden, LANES, greatest(sums[1], 0))
