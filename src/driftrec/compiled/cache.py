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


@functools.cache
def cache_folder() -> Path:
    digest = xxhash.xxh3_64(f"{sys.version} {numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return platformdirs.user_cache_path("driftrec") / digest.hexdigest()


@functools.cache
def _announce() -> None:
    log.warning("Compiling driftrec's kernels for this machine. It takes some seconds, and the result is kept.")


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one kernel. Where the folder cannot be used, the kernel is compiled each time."""

    def __init__(self, function: Any, release_gil: bool) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}{'.nogil' * release_gil}"

    def _file(self, signature: Any, codegen: Any) -> Any:
        key = xxhash.xxh3_64_hexdigest(f"{signature} {codegen.magic_tuple()}".encode())
        return IndexDataCacheFile(str(cache_folder()), f"{self.name}-{key}", source_stamp=None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            if stored := self._file(signature, context.codegen()).load(self.name):
                return CompileResult._rebuild(context, *stored)
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Code from outside the package is not in the folder's key, so its edits would be missed.
        if self.name.startswith("driftrec.") and all(getattr(kind, "built_in", True) for kind in signature):
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                cache_folder().mkdir(parents=True, exist_ok=True)
                self._file(signature, compiled.codegen).save(self.name, compiled._reduce())
