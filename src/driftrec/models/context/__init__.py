"""The three ways to give any model context: before it, within it, and after it."""

from driftrec.models.context.davi import Davi
from driftrec.models.context.post_filter import PostFilter
from driftrec.models.context.pre_filter import MOST_VALUES, PreFilter
from driftrec.models.learner import Learner
from driftrec.models.spec import DAVI, Spec
from driftrec.store import Store


def with_context(spec: Spec, store: Store, seed: int) -> Learner:
    plain = spec.build(store, seed)
    if spec.context_use == "pre-filter":
        return PreFilter(plain, [spec.build(store, seed) for _ in range(MOST_VALUES)], store)
    if spec.context_use not in DAVI:
        return PostFilter(plain, store, drops=spec.context_use == "post-drop")
    return Davi(plain) if spec.context and not spec.reads_virtual_items else plain
