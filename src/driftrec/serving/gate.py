"""HTTP: keys, limits, decoding and errors, as an ASGI application over a table of routes.

A framework's own work on a request takes longer than making a list does, and the routes need none of it.
"""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, get_type_hints
from urllib.parse import parse_qsl

import msgspec

from driftrec.answers import Problem, ServiceError
from driftrec.errors import InputError, SettingError, quoted
from driftrec.serving.folder import Keys
from driftrec.serving.holdings import STORAGE_ERRORS
from driftrec.serving.requests import LARGEST_BATCH, LARGEST_BODY
from driftrec.serving.service import Service

log = logging.getLogger("driftrec")

MOST_REQUESTS = 1024  # under way at once
MOST_BYTES = 8 * LARGEST_BODY  # of their bodies
BODY_SECONDS = 30

Role: TypeAlias = Literal["anyone", "app", "admin"]
Headers: TypeAlias = list[tuple[bytes, bytes]]
Asgi: TypeAlias = Callable[..., Awaitable[Any]]

_LISTS = ("history", "include", "exclude", "categories")
_ALWAYS: Headers = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_BY_STATUS: dict[int, Headers] = {
    401: [(b"www-authenticate", b"Bearer")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}
_encode = msgspec.json.Encoder().encode


class Caller(NamedTuple):
    service: Service
    role: Role


class Content(NamedTuple):
    """An answer that is not one JSON value."""

    media: str
    body: bytes | AsyncIterator[bytes]
    status: int = 200
    headers: tuple[tuple[bytes, bytes], ...] = ()


@dataclass
class Route:
    """Its handler takes the caller and perhaps a `request`, decoded from the query or the body by its annotation."""

    method: str
    path: str
    role: Role
    handler: Asgi
    media: str = "application/json"

    @cached_property
    def takes(self) -> Any:
        return get_type_hints(self.handler, include_extras=True).get("request")

    @cached_property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")

    def content(self, answer: Any) -> Content:
        return answer if type(answer) is Content else Content(self.media, _encode(answer))


def _of_query(query: bytes, kind: Any) -> Any:
    """A list is a repeated parameter, and the context is `context.NAME=VALUE`."""
    fields: dict[str, Any] = {}
    for name, value in parse_qsl(query.decode(), keep_blank_values=True, errors="strict"):
        if name in _LISTS:
            fields.setdefault(name, []).append(value)
        elif name.startswith("context.") and isinstance(fields.setdefault("context", {}), dict):
            fields["context"][name.removeprefix("context.")] = value
        elif name in fields:
            raise InputError(f"The query gives {quoted(name)} twice.")
        else:
            fields[name] = value
    return msgspec.convert(fields, kind, strict=False)


def refusal(error: Exception, doing: str) -> ServiceError:
    """What the caller is told. Any error that is not the caller's doing is logged instead."""
    match error:
        case ServiceError():
            return error
        case InputError() | SettingError() | msgspec.DecodeError():
            return ServiceError(400, str(error))
        case UnicodeError():
            return ServiceError(400, "The request is not valid UTF-8.")
        case RecursionError():
            return ServiceError(400, "The body is nested too deeply.")
        case ConnectionError():  # to another shard
            return ServiceError(503, str(error))
    log.error("%s failed.", doing, exc_info=error)
    return ServiceError(503 if isinstance(error, STORAGE_ERRORS) else 500, "The server failed. Its log has the cause.")


class Gate:
    def __init__(self, service: Service, keys: Keys, routes: list[Route]) -> None:
        self.service, self.routes = service, {(route.method, route.path): route for route in routes}
        self.admin_key, self.app_key = keys.admin.encode(), keys.app.encode()
        self.callers = {role: Caller(service, role) for role in ("anyone", "app", "admin")}
        self.requests = self.bytes = 0

    async def __call__(self, scope: dict[str, Any], receive: Asgi, send: Asgi) -> None:
        began, method = time.perf_counter(), scope["method"]
        route = self.routes.get(("GET" if method == "HEAD" else method, scope["path"]))
        self.requests += 1
        try:
            answer = await self._answer(route, scope, receive)
        except Exception as error:
            answer = self._refusal(error, scope["path"])
        try:
            await _send(answer, send)
        finally:
            self.requests -= 1
            self.service.traffic.count(route.path if route else "other", answer.status, time.perf_counter() - began)

    def _role(self, headers: Headers) -> Role:
        for name, value in headers:
            if name == b"authorization" and value[:7].lower() == b"bearer ":
                key = value[7:].strip()
                return (
                    "app"
                    if hmac.compare_digest(key, self.app_key)
                    else "admin"
                    if hmac.compare_digest(key, self.admin_key)
                    else "anyone"
                )
        return "anyone"

    async def _answer(self, route: Route | None, scope: dict[str, Any], receive: Asgi) -> Content:
        role = self._role(scope["headers"])
        if role == "anyone" and (route is None or route.role != "anyone"):
            raise ServiceError(401, "Send a key, as `Authorization: Bearer KEY`.")
        if route is None:
            status = 405 if self._methods(scope["path"]) else 404
            raise ServiceError(
                status, f"There is no {scope['method']} {quoted(scope['path'])}. /docs lists the routes."
            )
        if route.role == "admin" and role != "admin":
            raise ServiceError(403, "This takes the admin key.")
        if self.requests > MOST_REQUESTS and route.role != "anyone":
            raise ServiceError(503, "Too many requests are under way. Try again shortly.")
        caller = self.callers[role]
        if route.takes is None:
            answer = await route.handler(caller)
        elif route.has_body:
            answer = await self._with_body(route, caller, scope["headers"], receive)
        else:
            answer = await route.handler(caller, _of_query(scope["query_string"], route.takes))
        return route.content(answer)

    async def _with_body(self, route: Route, caller: Caller, headers: Headers, receive: Asgi) -> Any:
        declared, body, more = int(dict(headers).get(b"content-length", 0)), bytearray(), True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more:
                    if max(declared, len(body)) > LARGEST_BODY:
                        break
                    message = await receive()
                    if message["type"] != "http.request":
                        raise ServiceError(400, "The request was cut short.")
                    body += message["body"]
                    self.bytes += len(message["body"])
                    more = message.get("more_body", False)
                    if self.bytes > MOST_BYTES:
                        raise ServiceError(503, "Too much is being sent at once. Try again shortly.")
            if max(declared, len(body)) > LARGEST_BODY:
                raise ServiceError(413, f"A body may have {LARGEST_BODY >> 20} MB. Send smaller batches.")
            request = msgspec.json.decode(body, type=route.takes)
            if isinstance(request, list) and len(request) > LARGEST_BATCH:
                raise ServiceError(413, f"A batch may have {LARGEST_BATCH:,} elements, not {len(request):,}.")
            return await route.handler(caller, request)
        except TimeoutError:
            raise ServiceError(408, f"The body took over {BODY_SECONDS} seconds to arrive.") from None
        finally:
            self.bytes -= len(body)

    def _methods(self, path: str) -> list[str]:
        return [method for method, known in self.routes if known == path]

    def _refusal(self, error: Exception, path: str) -> Content:
        refused = refusal(error, f"A request to {path}")
        allowed = [(b"allow", ", ".join(self._methods(path)).encode())] * (refused.status == 405)
        return Content("application/json", _encode(Problem(str(refused)[:2000])), refused.status, tuple(allowed))


async def _send(content: Content, send: Asgi) -> None:
    media, body, status, own = content
    headers = [(b"content-type", media.encode()), *_ALWAYS, *own, *_BY_STATUS.get(status, ())]
    if isinstance(body, bytes):
        headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    if not isinstance(body, bytes):
        async for part in body:
            await send({"type": "http.response.body", "body": part, "more_body": True})
    await send({"type": "http.response.body", "body": body if isinstance(body, bytes) else b""})
