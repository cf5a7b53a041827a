"""Keeps compiled kernels in the user's cache folder.

Numba's own cache watches only the file that defines a function, and shares one index between
signatures, which two processes can race on. This one is keyed on every source file of the package,
and gives each signature its own files.
"""

import contextlib
import functools
import logging
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
import platformdirs
import xxhash
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.compiler import CompileResult

log = logging.getLogger("driftrec")

resident: dict[Any, str] = {}
"""The libraries of machine code that this process has, each with the name of its files."""
_loaded: dict[str, Any] = {}
_UNUSABLE = (OSError, EOFError, pickle.UnpicklingError)


@functools.cache
def cache_folder() -> Path:
    digest = xxhash.xxh3_64(f"{sys.version} {numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return platformdirs.user_cache_path("driftrec") / digest.hexdigest()


@functools.cache
def _announce() -> None:
    log.warning("Compiling driftrec's kernels for this machine. It takes some seconds, and the result is kept.")


def _file(name: str) -> Any:
    return IndexDataCacheFile(str(cache_folder()), name, source_stamp=None)


def _keep(name: str, compiled: Any) -> None:
    _loaded[name], resident[compiled.library] = compiled, name


def _load(name: str, context: Any) -> Any:
    """Its machine code refers to that of the routines which it calls, so they are loaded first."""
    if name not in _loaded:
        with contextlib.suppress(*_UNUSABLE):
            routines, stored = _file(name).load(name) or ([], None)
            if stored and all(_load(routine, context) for routine in routines):
                _keep(name, CompileResult._rebuild(context, *stored))
    return _loaded.get(name)


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one kernel. Where the folder cannot be used, the kernel is compiled each time."""

    def __init__(self, function: Any, release_gil: bool) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}{'.nogil' * release_gil}"

    def _name(self, signature: Any, codegen: Any) -> str:
        return f"{self.name}-{xxhash.xxh3_64_hexdigest(f'{signature} {codegen.magic_tuple()}'.encode())}"

    def _is_stored(self, signature: Any) -> bool:
        """Code from outside the package is not in the folder's key, so its edits would be missed."""
        return self.name.startswith("driftrec.") and all(getattr(kind, "built_in", True) for kind in signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = self._is_stored(signature) and _load(self._name(signature, context.codegen()), context)
        return compiled or _announce()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        _keep(name := self._name(signature, compiled.codegen), compiled)
        if self._is_stored(signature):
            with contextlib.suppress(*_UNUSABLE):
                cache_folder().mkdir(parents=True, exist_ok=True)
                _file(name).save(name, ([resident[each] for each in compiled.library.routines], compiled._reduce()))
