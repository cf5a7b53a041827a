"""Arrays that grow without being copied."""

import contextlib
import math
import mmap
import sys

import numpy as np
from numpy.typing import DTypeLike

from driftrec.compiled.typed import Array

HUGE_PAGES_FROM = 2 << 20  # bytes; smaller arrays would waste too much of their last 2 MB page
SLACK = 64  # bytes past the end, which a vector load may touch


def _pages(size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


class Buffer:
    """A zero-filled array on pages of its own. A page takes no memory until it is written."""

    def __init__(self, dtype: DTypeLike, row_shape: tuple[int, ...], rows: int) -> None:
        self.dtype = np.dtype(dtype)
        self.row_shape = row_shape
        self._pages = _pages(self._size(rows))
        self._rows = rows

    def _size(self, rows: int) -> int:
        return rows * math.prod(self.row_shape) * self.dtype.itemsize + SLACK

    def view(self) -> Array:
        count = self._rows * math.prod(self.row_shape)
        return np.frombuffer(self._pages, self.dtype, count).reshape(self._rows, *self.row_shape)

    def grow(self, rows: int) -> None:
        """On Linux the pages are remapped. Elsewhere, or while a view of them lives, they are copied."""
        size = self._size(rows)
        if sys.platform == "linux":
            with contextlib.suppress(BufferError):
                self._pages.resize(size)
        if len(self._pages) < size:
            larger = _pages(size)
            larger.write(self._pages)
            self._pages = larger
        self._rows = rows
        if sys.platform == "linux" and size >= HUGE_PAGES_FROM:
            with contextlib.suppress(OSError):  # Some kernels are built without huge pages.
                self._pages.madvise(mmap.MADV_HUGEPAGE)
