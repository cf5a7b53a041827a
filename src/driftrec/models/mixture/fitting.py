"""Learns activities, their prior and the update rule from a log.

The settings are chosen together, as those that best predict the newest events from the others. Everything is then
built again from the whole log.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from driftrec.compiled import Array, kernel
from driftrec.models.mixture.belief import Belief
from driftrec.models.mixture.chains import Chains
from driftrec.models.mixture.evidence import Evidence
from driftrec.models.mixture.links import Weights
from driftrec.models.mixture.sequences import Sequences
from driftrec.models.mixture.table import Family, Rule, Table, rounded
from driftrec.models.mixture.tastes import Tastes

MOST_EVENTS = 5_000_000  # the newest
HELD_OUT, MOST_HELD_OUT = 0.15, 30_000

# Each setting's choices. The middle one stands unless another is better by `WORTHWHILE` in log likelihood.
SHARPNESS = (0.5, 1.0, 2.0, 3.0, 4.5, 6.5)
STRENGTH = (0.4, 0.7, 1.0, 1.5, 2.0)
MEMORY = (0.6, 0.8, 0.9, 0.95, 0.98)
ODDS = (0.001, 0.01, 0.1, 0.3, 1.0)  # of a given activity, against all the tastes
WORTHWHILE = 1.0


@dataclass(frozen=True)
class Recipe:
    tastes: int
    links: int
    min_users: int
    repeats: bool
    seed: int


@dataclass(frozen=True)
class Fitted:
    families: list[Family]
    """The tastes, and then each given table."""
    prior: Array
    rule: Rule


def fit(log: Sequences, recipe: Recipe, given: Sequence[Table] = (), listed: Array | None = None) -> Fitted | None:
    """None if no item has enough users. Items that are `listed` may be recommended even if they have not."""
    log, random = log.split(MOST_EVENTS)[1], np.random.default_rng(abs(recipe.seed))
    listed = np.zeros(log.size, np.bool_) if listed is None else listed
    whole = log.shared_by(recipe.min_users)
    if not len(whole):
        return None
    early, late = log.split(min(int(HELD_OUT * len(log)), MOST_HELD_OUT))
    early = early.shared_by(recipe.min_users)
    if not len(early):
        early, late = whole, late[:0]
    evidence = Evidence(early, recipe.min_users, recipe.links, random)
    familiar = late[early.audiences[late.items] > 0]
    moves = np.flatnonzero(familiar.moves(recipe.repeats))
    weights = Weights.fitted(evidence, familiar.items[moves - 1], familiar.items[moves], random)
    trial = _Parts(evidence, weights, recipe, given, listed, random)
    settings = _best_settings(trial, late[trial.overall[late.items] > 0], recipe.repeats)
    parts = _Parts(Evidence(whole, recipe.min_users, recipe.links, random), weights, recipe, given, listed, random)
    return Fitted(parts.families(settings[0]), *parts.prior_and_rule(settings))


class _Parts:
    def __init__(
        self,
        evidence: Evidence,
        weights: Weights,
        recipe: Recipe,
        given: Sequence[Table],
        listed: Array,
        random: np.random.Generator,
    ) -> None:
        self.table, self.given = weights.table(evidence), given
        self.overall = weights.emphasis(evidence) * (listed | (evidence.log.audiences > 0))
        self.tastes = Tastes.found(evidence, recipe.tastes, recipe.min_users, random)

    def families(self, sharpness: float) -> list[Family]:
        overall = rounded(self.overall[:, None], 8).astype(np.float32)
        tastes = Family(self.table, self.tastes.emphasis(self.overall, sharpness))
        return [tastes, *(Family(table, overall) for table in self.given)]

    def prior_and_rule(self, settings: Sequence[float]) -> tuple[Array, Rule]:
        _, strength, memory, *odds = settings
        return np.concatenate([self.tastes.shares, odds]) / (1 + sum(odds)), Rule(strength, memory, relaxes=True)


def _best_settings(parts: _Parts, late: Sequences, repeats: bool) -> tuple[float, ...]:
    """Try one setting at a time, twice over."""
    choices = [SHARPNESS, STRENGTH, MEMORY, *[ODDS] * len(parts.given)]
    chains, scored = Chains([len(parts.tastes.shares), *[1] * len(parts.given)]), late.moves(repeats)
    sharpen = lru_cache(1)(lambda sharpness: chains.fill(parts.families(sharpness)))

    @lru_cache(None)
    def likelihood(settings: tuple[float, ...]) -> float:
        sharpen(settings[0])
        return _log_likelihood(Belief(chains, *parts.prior_and_rule(settings)), late.users, late.items, scored)

    best = tuple(values[(len(values) - 1) // 2] for values in choices)
    for k, values in [*enumerate(choices)] * 2:
        rival = max(((*best[:k], value, *best[k + 1 :]) for value in values), key=likelihood)
        best = rival if likelihood(rival) > likelihood(best) + WORTHWHILE else best
    return best


@kernel
def _log_likelihood(belief: Belief, users: Array, items: Array, scored: Array) -> float:
    total = 0.0
    for at in range(len(items)):
        if at == 0 or users[at] != users[at - 1]:
            belief.forget()
        belief.see(items[at])
        if scored[at]:
            probability = 1e-300
            for k in range(len(belief.weights)):
                probability += belief.weights[k] * belief.likelihood[k]
            total += math.log(probability)
        belief.update()
    return total
