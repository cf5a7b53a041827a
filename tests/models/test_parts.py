import numpy as np

from driftrec.compiled import Axis
from driftrec.compiled.random import Random
from driftrec.models.parts.reservoir import Reservoir


def test_a_reservoir_samples_all_events_or_the_last_ones():
    uniform, recent = (Reservoir(Axis(), 500, Random(0, "test"), recent) for recent in (False, True))
    for item in range(10_000):
        uniform.add(item)
        recent.add(item)
    assert np.histogram(uniform.items, 4, (0, 10_000))[0].min() > 100
    assert sorted(recent.items) == list(range(9500, 10_000))
    assert len({recent.draw() for _ in range(2000)}) > 450
