"""Replaces a file all at once, or not at all."""

import contextlib
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yields a path to write. If all goes well it takes the place, and the permissions, of `path`.

    A new file gets `mode`, less the umask.
    """
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")
    draft = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(0o600 if path.exists() else mode, exist_ok=False)
        mode = stat.S_IMODE((path if path.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if sys.platform != "win32":  # The rename is durable only once its folder is.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
