"""Runs the service on uvicorn, from start to a clean stop."""

import asyncio
import contextlib
import datetime
import gc
import json
import logging
import signal
import socket
import sys
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from driftrec.errors import DriftrecError, SettingError, needs_extra
from driftrec.models import parse_spec

with needs_extra("serve", "The server"):
    import uvicorn
    import uvloop

    from driftrec.serving.config import Config, Setup
    from driftrec.serving.founding import Origin, prepare
    from driftrec.serving.gate import Gate
    from driftrec.serving.holdings import opened
    from driftrec.serving.routes import ROUTES
    from driftrec.serving.service import Service
    from driftrec.serving.streams import consume, open_streams

log = logging.getLogger("driftrec")

MOST_CONNECTIONS = 4096
GRACE = 20  # seconds for requests under way when it is told to stop
THREADS = 32
SWITCH = 0.0005  # seconds that the event loop may wait for the GIL; Python's 5 ms is the whole budget of a request


class JsonLines(logging.Formatter):
    """An exception's message may hold an id, so only its type and its frames are written."""

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="milliseconds")
        line: dict[str, object] = {"time": when, "level": record.levelname.lower(), "message": record.getMessage()}
        if hasattr(record, "shard"):
            line["shard"] = record.shard
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line |= {"error": type(error).__name__, "frames": [f"{f.filename}:{f.lineno} {f.name}" for f in frames]}
        return json.dumps(line)


def log_as_json(handler: logging.Handler | None = None) -> None:
    handler = handler or logging.StreamHandler()
    handler.setFormatter(JsonLines())
    log.handlers, logging.getLogger().handlers = [], [handler]


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again once it had stopped, before the models were saved."""
        yield


@contextlib.contextmanager
def discreetly(who: str) -> Iterator[None]:
    """A traceback's message might hold an id, so a failure goes to the log, which leaves that out."""
    try:
        yield
    except DriftrecError:
        raise
    except Exception:
        log.exception("%s failed.", who)
        raise DriftrecError(f"{who} failed. What it had accepted is in its log.") from None


def run(serving: Coroutine[Any, Any, None]) -> None:
    with discreetly("The server"):
        uvloop.run(serving)
    log.info("Stopped.")


def serve(config: Config, origin: Origin, beside: Callable[[Service, str], Awaitable[None]] | None = None) -> None:
    """`beside` runs while it serves, and is given its address."""
    run(_serve(config, origin, beside))


async def _serve(config: Config, origin: Origin, beside: Callable[[Service, str], Awaitable[None]] | None) -> None:
    tune_process()
    with contextlib.ExitStack() as stack:
        async with opened(config) as holdings:
            listener = stack.enter_context(bound(config.host, config.port))  # It listens only once all is ready.
            keys, streams = holdings.folder.keys(), open_streams(config, stack)
            await prepare(holdings, origin)
            service, address = Service(holdings), url_of(*listener.getsockname()[:2])
            async with service.running():
                stop_on_signals(service.stopping)
                jobs = [
                    *(consume(service, stream) for stream in streams),
                    *([beside(service, address)] if beside else []),
                ]
                await listen(Gate(service, keys, ROUTES), listener, jobs, lambda: announce(holdings.setup, address))


def announce(setup: Setup, address: str) -> None:
    log.info("Serving %s on %s, with its dashboard at /dashboard.", parse_spec(setup.model), address)


def tune_process() -> None:
    sys.setswitchinterval(SWITCH)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))


def stop_on_signals(stopping: asyncio.Event) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)


async def listen(gate: Gate, listener: socket.socket, jobs: list[Awaitable[None]], ready: Callable[[], object]) -> None:
    """Until the service is stopping, as it is once any of the jobs ends, and the requests under way are answered."""
    server = _Server(
        uvicorn.Config(
            gate,
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="warning",
            access_log=False,  # Its lines would hold ids.
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_keep_alive=75,  # longer than a proxy's usual 60, so that it is never caught mid-request
            timeout_graceful_shutdown=GRACE,
        )
    )
    gc.freeze()  # A full collection would walk all of Numba, for a tenth of a second.
    listener.listen(server.config.backlog)
    tasks = [asyncio.ensure_future(job) for job in [server.serve([listener]), *jobs]]
    for task in tasks:
        task.add_done_callback(lambda _: gate.service.stopping.set())
    ready()
    await gate.service.stopping.wait()
    log.info("Stopping.")
    server.should_exit = True
    await asyncio.gather(*tasks)


def url_of(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def bound(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise SettingError(f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}.") from None
    return listener
