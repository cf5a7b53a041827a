"""A Numba pipeline in which an integer index is never negative.

Numba tests every signed index, to count from the end as Python does. That lengthens each chain of lookups
and keeps loops from being vectorised.
"""

from typing import Any

from numba import types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NopythonRewrites

_INDEXING = {"getitem", "static_getitem", "SetItem", "StaticSetItem"}


def _unsigned(index: Any) -> Any:
    if isinstance(index, types.UniTuple) and isinstance(index.dtype, types.Integer):
        return types.UniTuple(types.uintp, index.count)
    return types.uintp if isinstance(index, types.Integer) else index


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):  # type: ignore[misc]
    _name = "driftrec_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for node, signature in list(state.calltypes.items()):
            indexing = getattr(node, "op", type(node).__name__) in _INDEXING
            if indexing and signature is not None and isinstance(signature.args[0], types.Array):
                array, index, *value = signature.args
                del state.calltypes[node]  # The mapping refuses to overwrite.
                state.calltypes[node] = signature.replace(args=(array, _unsigned(index), *value))
        return False  # Only signatures changed, not the code.


class Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedIndices, NopythonRewrites)
        passes.finalize()
        return [passes]
