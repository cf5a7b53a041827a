"""The mixture as a model, to measure beside the others."""

import math
from typing import Annotated, ClassVar

import numpy as np

from driftrec.compiled import State, counter, fixed, require, routine
from driftrec.models.learner import Learner
from driftrec.models.mixture.belief import Belief
from driftrec.models.mixture.chains import Chains
from driftrec.models.mixture.fitting import Recipe, fit
from driftrec.models.mixture.forecast import Forecast
from driftrec.models.mixture.sequences import Sequences
from driftrec.models.mixture.table import Family, Rule
from driftrec.models.spec import BatchSpec, setting
from driftrec.ranking import LONGEST_WINDOW, Query, Ranking
from driftrec.store import Store

FADED = 0.01  # A view is left out of the weights once it counts less than this.


class Mixture(BatchSpec, frozen=True, kw_only=True):
    """The private Markov-chain mixture: a pack, built at the start, and a visitor for each user.

    With weights π over activities A_k, and the user's last item i,

        score(j) = sum over k of π_k * A_k(i, j).

    Between fits nothing is learned but each visitor's weights, as on a site that publishes a pack. Tégner,
    "Online learning for distributed and personal recommendations: a fair approach".
    """

    name: ClassVar[str] = "mixture"
    tastes: Annotated[int, setting("the most activities to learn", 1, 256)] = 32
    links: Annotated[int, setting("links kept for each item", 1, 1024)] = 48
    min_users: Annotated[int, setting("nothing is learned from fewer distinct users", 1, 10**9)] = 5

    def refusal(self, use: str) -> str | None:
        return "it lists what a pack would, and a pack holds no context"

    def build(self, store: Store, seed: int) -> Learner:
        return MixtureLearner(self.recipe(store.repeats, seed), store)

    def recipe(self, repeats: bool, seed: int) -> Recipe:
        return Recipe(self.tastes, self.links, self.min_users, repeats, seed)


class Visit(State):
    def __init__(self, learner: "MixtureLearner") -> None:
        self.belief = Belief(learner.chains, learner.prior, Rule(relaxes=True))
        self.forecast = Forecast(learner.chains, learner.store.items.rows)


class MixtureLearner(Learner):
    """It keeps nothing of users: a visitor's weights are worked out again from their last views."""

    def __init__(self, recipe: Recipe, store: Store) -> None:
        super().__init__(window=LONGEST_WINDOW, learning_window=0)
        self.recipe, self.store = recipe, store
        self.chains = Chains([recipe.tastes])
        self.prior = fixed(np.float64, recipe.tastes)
        self.strength, self.memory = counter(1.0), counter(0.5)

    def new_scratch(self) -> State:
        return Visit(self)

    def fit(self) -> None:
        events = self.store.histories.everything()
        if fitted := fit(
            Sequences(events.users, events.items, events.places(), self.store.items.rows.size), self.recipe
        ):
            (family,), unused = fitted.families, (0, len(self.prior) - len(fitted.prior))
            self.chains.fill([Family(family.table, np.pad(family.emphasis, ((0, 0), unused)))])
            self.prior[:] = np.pad(fitted.prior, unused)
            self.strength, self.memory = fitted.rule.strength, fitted.rule.memory

    def restored(self) -> None:
        require(self.chains.items.size <= self.store.items.rows.size, "the items of a mixture")
        require(0 < self.memory < 1 and 0 <= self.strength <= 100, "the rule of a mixture")
        require(not self.chains.items.size or self.prior.max() > 0, "the prior of a mixture")

    @routine
    def score(self, query: Query, scratch: Visit, ranking: Ranking) -> None:
        belief, views, wanted = scratch.belief, 0, 1 + math.log(FADED) / math.log(self.memory)
        if self.chains.items.size:
            belief.strength, belief.memory = self.strength, self.memory
            belief.forget()
            while views < query.count and wanted > 0:
                wanted -= self.chains.knows(query.items[views])
                views += 1
            for back in range(views - 1, -1, -1):
                if query.items[back] != query.muted:
                    belief.see(query.items[back])
                    belief.update()
            scratch.forecast.offer(belief.last, belief.weights, ranking)

    @routine
    def similar(self, item: int, scratch: Visit, ranking: Ranking) -> None:
        if self.chains.knows(item):
            scratch.forecast.offer(item, self.prior, ranking)
