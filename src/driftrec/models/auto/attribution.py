"""Splits a score among the sources."""

import math

import numpy as np

from driftrec.models.auto.features import FEATURES, SOURCES
from driftrec.models.parts.blend import Blend, Scoring


def attribute(blend: Blend, scoring: Scoring, row: int) -> dict[str, float]:
    """Each source's Shapley value in the score of the features at `row`, which follows the shortlist.

    The blend scores the item with every subset of the sources silenced, so the values and the `baseline` add up
    to the real score. A silent source has no evidence; silent popularity is the mean of the shortlist.
    """
    context = list(range(FEATURES, len(blend.inner.values)))
    sources = SOURCES | ({"context": context} if context else {})
    features, count = scoring.features[row].copy(), len(sources)
    silent = np.zeros_like(features)
    silent[SOURCES["popularity"]] = scoring.features[: max(row, 1), SOURCES["popularity"]].mean(axis=0)
    subsets = np.arange(2**count)
    scoring.features[subsets] = silent
    for bit, columns in enumerate(sources.values()):
        scoring.features[np.ix_(subsets[subsets >> bit & 1 == 1], columns)] = features[columns]
    blend.score(scoring, 0, len(subsets))
    scores = scoring.scores[subsets].astype(np.float64)
    weights = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    values = {"baseline": float(scores[0])}
    for bit, source in enumerate(sources):
        others = subsets[subsets >> bit & 1 == 0]
        values[source] = float(weights[np.bitwise_count(others)] @ (scores[others | 1 << bit] - scores[others]))
    return {source: value for source, value in values.items() if value}
