"""Starts a Ray on this machine, or joins the user's."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import platformdirs

from driftrec.compiled.machine import cores
from driftrec.errors import DriftrecError, SettingError, needs_extra, quoted

log = logging.getLogger("driftrec")

LOCAL = "local"
PATIENCE = 5  # seconds for an address to answer; Ray itself would try for many minutes

_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process.
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextlib.contextmanager
def connected(address: str, least_cpus: int = 1) -> Iterator[Any]:
    """Yields the module `ray`. A program that has connected to Ray itself keeps that connection."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
        return
    with contextlib.ExitStack() as stack:
        stop = signal.getsignal(signal.SIGTERM)
        ray = _start(stack, max(cores(), least_cpus)) if address == LOCAL else _join(stack, address)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, stop)  # Ray puts its own in the place of ours.
        try:
            yield ray
        except ray.exceptions.RayError as error:
            raise unwrapped(error) from None


def unwrapped(error: Exception) -> Exception:
    """One of Ray's errors, as the user is to see it."""
    cause = getattr(error, "cause", None)
    if isinstance(cause, DriftrecError | MemoryError):
        return cause
    return DriftrecError(
        f"The cluster failed: {cause or str(error).strip().splitlines()[0]} "
        "Each of its machines needs this version of driftrec, and memory for a model."
    )


def _imported(stack: contextlib.ExitStack) -> Any:
    with needs_extra("cluster", "A cluster"):
        import ray
    stack.enter_context(mock.patch("ray._private.worker.print_to_stdstream", _warn))
    stack.callback(ray.shutdown)
    return ray


def _warn(news: dict[str, Any], ignore_prefix: bool) -> None:
    """Ray would print a worker's death to standard output, among the results, and then each call that it retries."""
    for line in news["lines"]:
        if not line.startswith("Task "):
            log.warning("Ray: %s", line.partition(". ")[0])


def _start(stack: contextlib.ExitStack, cpus: int) -> Any:
    """Left to itself, Ray listens on every interface, asks a public DNS server's route for its own address, and
    probes the cloud's metadata service unless the home folder describes a cluster. Here it does none of those, and
    a token keeps this machine's other users from running code on it.
    """
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dr", ignore_cleanup_errors=True)))
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    secured = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN}
    stack.enter_context(mock.patch.dict(os.environ, secured))
    ray = _imported(stack)
    inherited = {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(platformdirs.user_cache_path()),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),  # With another home, the user's packages would be lost.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with mock.patch.dict(os.environ, inherited), mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
        settings = {"num_cpus": cpus, "num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
        try:
            # Ray opens its own folder to everyone, so that lies within the private one.
            ray.init(LOCAL, _node_ip_address="127.0.0.1", _temp_dir=str(home / "r"), **settings, **_QUIET)
        except (OSError, RuntimeError, ValueError) as error:
            raise DriftrecError(f"Cannot start Ray in {home.parent}: {error}") from None
    return ray


def _join(stack: contextlib.ExitStack, address: str) -> Any:
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not (host and port.isdecimal())):
        raise SettingError(
            f'A cluster is "local", "auto" or the HOST:PORT of a Ray head, not {quoted(address)}. '
            "Run driftrec on one of its machines; Ray Client is not used."
        )
    ray = _imported(stack)
    try:
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), PATIENCE).close()
        ray.init(address, **_QUIET)
    except (OSError, OverflowError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SettingError(f"Cannot join the Ray cluster at {quoted(address)}: {error}") from None
    return ray
