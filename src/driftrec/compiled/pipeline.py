"""Numba's compiler, with two changes.

An integer index is never negative. Numba would test each one, to count from the end as Python does, which
lengthens every chain of lookups.

Only routines, and kernels that Python calls, are optimised and turned into machine code. Numba would do that for
each kernel on the way, and again within each of its callers, which takes several times as long.
"""

from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NativeLowering, NopythonRewrites

from driftrec.compiled.cache import resident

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


class _Piece(JITCodeLibrary):  # type: ignore[misc]
    """The code of one inner kernel, which only waits to be linked."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True


class _Whole(JITCodeLibrary):  # type: ignore[misc]
    """The code of a routine or of a kernel that Python calls, with that of all the kernels that it takes in."""

    def finalize(self) -> None:
        needed = dict.fromkeys(self._linking_libraries)
        waiting = list(needed)
        for library in waiting:
            if isinstance(library, _Piece):
                waiting += [other for other in dict.fromkeys(library._linking_libraries) if other not in needed]
                needed |= dict.fromkeys(waiting)
        own = {function.name for function in self._final_module.functions if not function.is_declaration}
        self.routines = [library for library in waiting if library in resident]
        for library in (library for library in waiting if library not in resident):
            self._final_module.link_in(
                library._final_module if isinstance(library, _Piece) else library._get_module_for_linking(),
                preserve=True,
            )
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in own:
                function.linkage = "internal"
        self._linking_libraries.clear()
        super().finalize()


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name = "driftrec_lowering"

    def run_pass(self, state: Any) -> bool:
        inner = state.flags.no_compile = state.flags.no_cpython_wrapper
        state.library = (_Piece if inner else _Whole)(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        if state.func_id.modname.startswith("driftrec."):
            state.func_id.unique_id = 0  # Its symbol is then the same in each process that shares the cache.
        super().run_pass(state)
        if inner:  # Callers find its code through a key, which is otherwise its entry point.
            state.cr = state.cr._replace(cfunc=state.library)
            state.targetctx.insert_user_function(state.library, state.cr.fndesc, [state.library])
        return True


class Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedIndices, NopythonRewrites)
        passes.passes = [(_Lowering if step is NativeLowering else step, name) for step, name in passes.passes]
        passes.finalize()
        return [passes]
