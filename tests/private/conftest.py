import numpy as np
import pytest

from driftrec.private import Activity, Pack, build_pack


@pytest.fixture(scope="session")
def learned(shop):
    """Tastes, groups, embeddings and carts, with a catalogue."""
    vectors = np.random.default_rng(0).normal(size=(len(shop.items), 6)).tolist()
    items = shop.items.with_columns(vector=np.array(vectors))
    return build_pack(shop.events, items, sequences="view", model="mixture:min_users=2,tastes=7")


@pytest.fixture(scope="session")
def strict():
    """Chains with zeros: around a ring one way, the other way, and one that may stay put."""
    items, ring = list("abcde"), np.roll(np.eye(5), 1, axis=1)
    chains = {"on": ring, "back": ring.T, "lazy": (ring + np.eye(5)) / 2}
    return Pack({name: Activity.from_matrix(items, matrix, smoothing=0) for name, matrix in chains.items()}, recent=2)
