"""The gradient steps that all factor models take."""

from typing import Annotated

import numpy as np

from driftrec.compiled import Array, State, kernel
from driftrec.compiled.lanes import LANES, Lanes, greatest, least, load, multiply_add, padded, store
from driftrec.compiled.vectors import dot
from driftrec.models.spec import setting

LearningRate = Annotated[float, setting("the size of a step", 0, 1e30)]
Regularization = Annotated[float, setting("the pull of each vector toward zero", 0, 1e30)]

LARGEST = 1e3  # No coordinate passes this, so scores stay finite under any learning rate.

# With one pin, this coordinate of each user stays 1, which makes it a bias of each item. With two, so does that
# one of each item.
USER_PIN, ITEM_PIN = 0, 1


@kernel
def bounded(values: Lanes) -> Lanes:
    return greatest(least(values, LARGEST), -LARGEST)


@kernel
def _moved(own: Lanes, other: Lanes, error: float, rates: Lanes, penalty: float) -> Lanes:
    return bounded(multiply_add(rates, multiply_add(error, other, -penalty * own), own))


class Steps(State):
    """Each step moves the user's vector or, with `both`, the items' too, all from their old values."""

    def __init__(self, factors: int, pins: int, rate: float, user_penalty: float, item_penalty: float) -> None:
        self.user_rates, self.item_rates = np.full((2, padded(factors)), rate, np.float32)
        self.user_rates[USER_PIN] *= pins < 1
        self.item_rates[ITEM_PIN] *= pins < 2
        self.user_penalty, self.item_penalty = user_penalty, item_penalty

    @kernel
    def toward(self, target: float, user: Array, item: Array, both: bool) -> float:
        """Bring the dot product nearer to `target`. Returns the error before the step."""
        error = target - dot(user, item)
        for f in range(0, len(user), LANES):
            old_user, old_item = load(user, f), load(item, f)
            store(user, f, _moved(old_user, old_item, error, load(self.user_rates, f), self.user_penalty))
            if both:
                store(item, f, _moved(old_item, old_user, error, load(self.item_rates, f), self.item_penalty))
        return error

    @kernel
    def apart(self, weight: float, user: Array, liked: Array, other: Array, both: bool) -> None:
        """Raise the product with `liked` above that with `other`."""
        for f in range(0, len(user), LANES):
            old_user, old_liked, old_other = load(user, f), load(liked, f), load(other, f)
            store(user, f, _moved(old_user, old_liked - old_other, weight, load(self.user_rates, f), self.user_penalty))
            if both:
                store(liked, f, _moved(old_liked, old_user, weight, load(self.item_rates, f), self.item_penalty))
                store(other, f, _moved(old_other, old_user, -weight, load(self.item_rates, f), self.item_penalty))
