"""The parts that models share, each alone."""

import math

import numpy as np
import pytest

from driftrec.compiled import Axis, kernel
from driftrec.compiled.lanes import store
from driftrec.compiled.random import Random
from driftrec.models.parts import pulse
from driftrec.models.parts.blend import Blend, Scoring
from driftrec.models.parts.embedding import Embedding, Negatives
from driftrec.models.parts.reservoir import Reservoir
from driftrec.models.parts.successors import Successors
from driftrec.models.parts.weights import Moments


def test_a_reservoir_samples_all_events_or_the_last_ones():
    uniform, recent = (Reservoir(Axis(), 500, Random(0, "test"), recent) for recent in (False, True))
    for item in range(10_000):
        uniform.add(item)
        recent.add(item)
    assert np.histogram(uniform.items, 4, (0, 10_000))[0].min() > 100
    assert sorted(recent.items) == list(range(9500, 10_000))
    assert len({recent.draw() for _ in range(2000)}) > 450


def test_a_row_with_a_short_memory_follows_a_change():
    rows = Successors(Axis(), 16, seed=0, memory=30.0)
    for item in [1] * 5000 + [2] * 60:
        rows.add(0, item, 1.0)
    shares = rows.weights[0, :2] * rows.share_per_weight(0, 0.0)
    assert shares == pytest.approx([(30 / 31) ** 60, 1 - (30 / 31) ** 60], rel=1e-3)


@kernel
def read_pulse(counts, item, events, now, out):
    store(out, 0, counts.features(item, events, now))


def test_the_pulse_and_its_leaders_equal_a_recount():
    items = Axis()
    counts, leaders, out = pulse.Pulse(items), pulse.Leaders(items, 16), np.zeros(16, np.float32)
    stream = (np.random.default_rng(0).random(4000) ** 2 * 60).astype(int)
    for events, item in enumerate(stream.tolist()):
        counts.add(item, events, 5.0 * events, 0, False, False)
        leaders.update(item, counts.standing(item, pulse.FAST))
    ages = np.arange(len(stream), 0, -1)
    fast = np.bincount(stream, 0.5 ** (ages / 500))
    for item in range(60):
        read_pulse(counts, item, len(stream), 5.0 * len(stream), out)
        mine = ages[stream == item]
        expected = {pulse.FAST: fast[item], pulse.EVER: len(mine), pulse.HOURLY: (0.5 ** (5 * mine / 3600)).sum()}
        assert {k: 4 * out[k] + 1 for k in expected} == pytest.approx(
            {k: math.log2(v) for k, v in expected.items()}, abs=0.1
        )
        assert 4 * out[[pulse.IDLE, pulse.AGE]] + 10 == pytest.approx(np.log2([mine[-1], mine[0]]), abs=0.1)
    assert set(leaders.items) == set(np.argsort(-fast)[:16])


@pytest.mark.parametrize("tied", [False, True])
def test_an_embedding_learns_what_goes_together(tied):
    items, random = Axis(), np.random.default_rng(0)
    embedding = Embedding(items, 8, Negatives(items, 0), tied)
    for item in range(40):
        embedding.welcome(item)
    for group, first, second in random.integers([4, 10, 10], size=(3000, 3)).tolist():
        embedding.negatives.draw_against(10 * group + second)
        taste = embedding.causes.values[10 * group + first].copy()
        embedding.learn(np.full(16, 10 * group + first, np.int32), np.ones(16, np.float32), 1, taste)
    scores = embedding.causes.values[:40] @ embedding.effects.values[:40].T
    assert (np.argsort(-scores)[:, :10] // 10 == np.arange(40)[:, None] // 10).all()


def test_moments_are_inverted():
    moments, vectors = Moments(16), np.random.default_rng(0).normal(1, 1, (500, 16)).astype(np.float32)
    for vector in vectors:
        moments.add(vector)
    moments.invert()
    np.testing.assert_allclose(moments.mean, vectors.T @ vectors / 500, atol=1e-3)
    damping = np.linalg.inv(moments.inverse) - moments.mean
    np.testing.assert_allclose(damping, damping[0, 0] * np.eye(16), atol=1e-3)


def test_the_blend_equals_its_formula_and_learns_which_feature_the_context_calls_for():
    blend, random, right = Blend(32, 16, 16, 16, seed=0), np.random.default_rng(0), []
    scoring = Scoring(blend, 16)
    for _ in range(6000):
        which = int(random.integers(2))
        scoring.context[:2] = 1, which
        scoring.features[:16] = x = random.normal(size=(16, 32))
        blend.take_context(scoring)
        blend.score(scoring, 0, 16)
        hidden = np.maximum(x @ blend.inner.values + scoring.context @ blend.shift.values, 0)
        formula = x @ (scoring.context @ blend.gate.values) + hidden @ blend.outer
        np.testing.assert_allclose(scoring.scores[:16], formula, atol=1e-3)
        right.append(formula.argmax() == x[:, which].argmax())
        blend.learn(scoring, 16, int(x[:, which].argmax()))
    assert np.mean(right[-500:]) > 0.7
