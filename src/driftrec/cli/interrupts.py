"""Ctrl-C and SIGTERM unwind a command, so that a half-written file is removed."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

from driftrec.cli.terminal import leave_progress

_leaving = False  # Further signals must not cut the unwinding short.
_ended = False


class _Interrupted(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number

    def __del__(self) -> None:
        """Python drops what is raised within a finaliser or a callback from C. The signal is then sent again."""
        global _leaving
        if not _ended:
            _leaving = False
            threading.Timer(0.05, os.kill, (os.getpid(), self.number)).start()


def _interrupt(number: int, frame: object) -> None:
    global _leaving
    if _leaving:
        return
    _leaving = True
    leave_progress()
    os.write(2, b"Interrupted.\n")
    compiler = sys.modules.get("numba.core.compiler_lock")
    if compiler and compiler.global_compiler_lock.is_locked():  # It cannot be unwound.
        os._exit(128 + number)
    raise _Interrupted(number)


def _report(lost: "sys.UnraisableHookArgs") -> None:
    if lost.exc_type is not _Interrupted:
        sys.__unraisablehook__(lost)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Around all that the process does."""
    global _ended
    sys.unraisablehook = _report
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        yield
    finally:
        _ended = True
