"""Vectors that predict the next item from the last ones."""

import numpy as np

from driftrec.compiled import Array, Axis, State, column, fixed, kernel, require
from driftrec.compiled.lanes import LANES, Lanes, dots, load, multiply_add, root, spread, store
from driftrec.compiled.random import Random
from driftrec.compiled.vectors import dot, softmax
from driftrec.compiled.words import prefetch
from driftrec.models.parts.reservoir import Reservoir

MOST_AT_ONCE = 64  # items in one step
SAMPLE = 32  # an event's item and its negatives
RATE = 1.4
DEVIATION = 0.1  # of a new vector's coordinates
FIRST_EFFORT = 0.5  # Keeps Adagrad's first steps from being full-sized however small the gradient.


class Vectors(State):
    """A vector for each item, learned by Adagrad with one sum of squares for each row."""

    def __init__(self, items: Axis, factors: int) -> None:
        self.factors = factors
        self.width = -(-factors // (2 * LANES)) * 2 * LANES
        self.rate = RATE
        self.values = column(items, np.float32, self.width)
        self.efforts = column(items, np.float32)
        self.steps = fixed(np.float32, MOST_AT_ONCE, saved=False)

    @kernel
    def prefetch(self, item: int) -> None:
        prefetch(self.values, item)
        prefetch(self.efforts, item)

    @kernel
    def add_up(self, items: Array, weights: Array, count: int, out: Array) -> None:
        for at in range(0, len(out), 2 * LANES):
            low = high = spread(0)
            for k in range(count):
                row = self.values[items[k]]
                low = multiply_add(weights[k], load(row, at), low)
                high = multiply_add(weights[k], load(row, at + LANES), high)
            store(out, at, low)
            store(out, at + LANES, high)

    @kernel
    def descend(self, items: Array, weights: Array, count: int, direction: Array) -> None:
        """Step each item against its gradient, which is its weight times `direction`."""
        size, efforts, steps = np.float32(dot(direction, direction)), self.efforts, self.steps
        for k in range(count):
            steps[k] = efforts[items[k]] = efforts[items[k]] + weights[k] * weights[k] * size
        for at in range(0, count, LANES):
            store(steps, at, -self.rate * load(weights, at) / root(load(steps, at) + FIRST_EFFORT))
        for at in range(0, len(direction), 2 * LANES):
            low, high = load(direction, at), load(direction, at + LANES)
            for k in range(count):
                row, step = self.values[items[k]], steps[k]
                store(row, at, multiply_add(step, low, load(row, at)))
                store(row, at + LANES, multiply_add(step, high, load(row, at + LANES)))

    @kernel
    def products(self, items: Array, at: int, vector: Array) -> Lanes:
        return dots(self.values, items, at, vector)

    def restored(self) -> None:
        require((self.efforts >= 0).all(), "the sums of an embedding")


class Negatives(State):
    """An event's item, followed by others: half drawn from all past events, and half from the last ones."""

    def __init__(self, items: Axis, seed: int) -> None:
        self.random = Random(seed, "negatives")
        self.past = Reservoir(items, 1 << 14, self.random)
        self.recent = Reservoir(items, 3000, self.random, recent=True)
        self.sample = fixed(np.int32, SAMPLE, saved=False)

    @kernel
    def draw_against(self, item: int) -> None:
        self.past.add(item)
        self.recent.add(item)
        self.sample[0] = item
        for k in range(1, len(self.sample)):
            self.sample[k] = self.recent.draw() if k & 1 else self.past.draw()


class Embedding(State):
    """A history's taste is a weighted sum of its items' `causes`, and an item scores its effect's product with it.

    Each event takes one step of softmax for its item against others drawn from past events. A score therefore
    estimates log2 of how much likelier the item is after this history than in general.

    If `tied`, an item's cause is its effect. That cannot tell "a then b" from "b then a", but learns from half as
    many events.
    """

    def __init__(self, items: Axis, factors: int, negatives: Negatives, tied: bool) -> None:
        self.negatives = negatives
        self.causes = Vectors(items, factors)
        self.effects = self.causes if tied else Vectors(items, factors)
        self.errors = fixed(np.float32, SAMPLE, saved=False)
        self.gradient = fixed(np.float32, self.causes.width, saved=False)

    @kernel
    def welcome(self, item: int) -> None:
        self.negatives.random.fill_normal(self.causes.values[item], self.causes.factors, DEVIATION)

    @kernel
    def learn(self, items: Array, weights: Array, count: int, taste: Array) -> None:
        """Learn that this history, whose causes add up to `taste`, led to the first item of the negatives' sample."""
        sample, errors = self.negatives.sample, self.errors
        for at in range(0, len(sample), LANES):
            store(errors, at, self.effects.products(sample, at, taste))
        softmax(errors, len(sample), errors)
        errors[0] -= 1
        self.effects.add_up(sample, errors, len(sample), self.gradient)
        self.effects.descend(sample, errors, len(sample), taste)
        self.causes.descend(items, weights, count, self.gradient)
