"""Kinds of visit, as directions among the items' vectors."""

from dataclasses import dataclass

import numpy as np

from driftrec.compiled import Array
from driftrec.models.mixture.evidence import Evidence
from driftrec.models.mixture.table import rounded
from driftrec.models.mixture.vectors import unit

RANK = 24  # A pack shows each item's place along these directions, so they are kept few.
STRETCH = 8  # events
STRETCHES = 20_000
ROUNDS = 10


@dataclass(frozen=True)
class Tastes:
    affinities: Array
    """The cosine of each item and taste."""
    shares: Array

    @classmethod
    def found(cls, evidence: Evidence, count: int, min_users: int, random: np.random.Generator) -> "Tastes":
        """By spherical k-means on stretches of histories. A taste of fewer than `min_users` is dropped."""
        log, vectors = evidence.log[evidence.log.firsts], evidence.company.directions(RANK)
        ends = random.permutation(len(log))[:STRETCHES]
        earlier = np.maximum(ends - np.arange(STRETCH)[:, None], 0)
        stretches = unit((vectors[log.items[earlier]] * (log.users[earlier] == log.users[ends])[..., None]).sum(axis=0))
        centres = stretches[:count]
        for _ in range(ROUNDS):
            members = (stretches @ centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]
            members = members[[len(np.unique(log.users[ends[taste]])) >= min_users for taste in members]]
            if not len(members):
                return cls(np.zeros((log.size, 1)), np.ones(1))
            centres = unit(members.astype(np.float32) @ stretches)
        order = np.argsort(-members.sum(axis=1), kind="stable")
        return cls(vectors @ centres[order].T, members.sum(axis=1)[order] / members.sum())

    def emphasis(self, overall: Array, sharpness: float) -> Array:
        """Each taste's emphasis. Mixed by their shares, they come close to `overall`."""
        leanings = np.exp(sharpness * self.affinities)
        leanings /= overall @ leanings / overall.sum()
        leanings /= (leanings @ self.shares)[:, None]
        return rounded(overall[:, None] * leanings, 8).astype(np.float32)
