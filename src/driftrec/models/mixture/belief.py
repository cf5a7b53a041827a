"""A visitor's weights over the activities, and their update: Algorithm 1 of the paper, in logarithms."""

import math

import numpy as np

from driftrec.compiled import Array, State, kernel
from driftrec.models.mixture.chains import Chains
from driftrec.models.mixture.table import Rule
from driftrec.store.vocabulary import ABSENT


class Belief(State):
    def __init__(self, chains: Chains, prior: Array, rule: Rule) -> None:
        self.chains = chains
        self.strength, self.memory, self.relaxes = float(rule.strength), float(rule.memory), rule.relaxes
        self.prior = prior
        self.log_prior, self.log_weights, self.weights = np.zeros((3, chains.count))
        self.last = ABSENT
        self.moves = 0  # since the last update
        self.evidence = np.zeros(chains.count)  # their log likelihood
        self.likelihood = np.zeros(chains.count)  # of the last move

    @kernel
    def forget(self) -> None:
        self.last, self.moves = ABSENT, 0
        for k in range(len(self.weights)):
            self.log_weights[k] = self.log_prior[k] = math.log(self.prior[k]) if self.prior[k] > 0 else -math.inf
            self.evidence[k] = 0
        self.normalise()

    @kernel
    def see(self, item: int) -> None:
        """A first item, a repeat, an unknown item, or a move that no activity left can make, is no evidence."""
        if not self.chains.knows(item):
            return
        if self.last != ABSENT and self.last != item:
            self.chains.probabilities(self.last, item, self.likelihood)
            possible = False
            for k in range(len(self.weights)):
                possible |= self.likelihood[k] > 0 and self._before(k) + self.evidence[k] > -math.inf
            for k in range(len(self.weights) * possible):
                self.evidence[k] += math.log(self.likelihood[k]) if self.likelihood[k] > 0 else -math.inf
            self.moves += possible
        self.last = item

    @kernel
    def _before(self, k: int) -> float:
        """The part of an activity's new log weight that the moves do not touch. Here 0 * log 0 is 0."""
        kept = self.memory * self.log_weights[k] if self.memory else 0.0
        return float(kept + (1 - self.memory) * self.log_prior[k] if self.relaxes and self.memory < 1 else kept)

    @kernel
    def update(self) -> None:
        if self.moves:
            for k in range(len(self.weights)):
                self.log_weights[k] = self._before(k) + (self.strength * self.evidence[k] if self.strength else 0.0)
                self.evidence[k] = 0
            self.moves = 0
            self.normalise()

    @kernel
    def normalise(self) -> None:
        logs, weights, highest, total = self.log_weights, self.weights, -math.inf, 0.0
        for k in range(len(logs)):
            highest = max(highest, logs[k])
        for k in range(len(logs)):
            weights[k] = math.exp(logs[k] - highest)
            total += weights[k]
        shift = highest + math.log(total)
        for k in range(len(logs)):
            logs[k] -= shift
            weights[k] /= total
