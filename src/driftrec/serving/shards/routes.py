"""The routes of a shard: the server's own, each of which is first taken to the shard that can answer it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import msgspec

from driftrec.answers import FORWARDED, ServiceError, shard_of
from driftrec.events.ids import id_text
from driftrec.serving import routes as single
from driftrec.serving.gate import Caller, Content, Role, Route
from driftrec.serving.shards.outbox import FIRST
from driftrec.serving.shards.peers import DownError, Peer
from driftrec.serving.shards.service import ShardService

_FOR_A_USER = (single.recommend, single.explain)
_FOR_ALL_SHARDS = (single.put_items, single.delete_item, single.merge_users, single.delete_user)
_KEPT_ONCE = (single.pack, single.set_aside)


def _home(route: Route) -> Callable[[ShardService, Any], int] | None:
    if route.handler in _FOR_A_USER:
        return lambda service, request: (
            service.seat.number
            if request.user is None
            else shard_of(id_text(request.user, "user"), service.seat.shards)
        )
    return (lambda service, request: FIRST) if route.handler in _FOR_ALL_SHARDS + _KEPT_ONCE else None


async def _forwarded(peer: Peer, route: Route, role: Role, request: tuple[Any, ...]) -> Content:
    await peer.require_up()
    try:
        encoded = list(map(msgspec.json.encode, request))
        content: Content = await peer.call(
            "answer", route.method, route.path, role, encoded, lane=route.method + route.path
        )
    except DownError as error:
        raise ServiceError(504, f"It may be stored. {error}") if route.handler in _FOR_ALL_SHARDS else error from None
    return content._replace(headers=(*content.headers, (FORWARDED.encode(), b"%d" % peer.number)))


def _sharded(route: Route) -> Route:
    home, ordered = _home(route), route.handler in _FOR_ALL_SHARDS
    if home is None:
        return route

    @functools.wraps(route.handler)
    async def handler(caller: Caller, *request: Any) -> Any:
        service = cast("ShardService", caller.service)
        if peer := service.peers.get(home(service, request[0] if request else None)):
            return await _forwarded(peer, route, caller.role, request)
        if not ordered:
            return await route.handler(caller, *request)
        async with service.in_order():
            return await route.handler(caller, *request)

    return dataclasses.replace(route, handler=handler)


ROUTES = {(route.method, route.path): _sharded(route) for route in single.ROUTES}


async def answer(service: ShardService, method: str, path: str, role: Role, request: list[bytes]) -> Content:
    """To a request that another shard's gate has let in."""
    route = ROUTES[method, path]
    decoded = (msgspec.json.decode(each, type=route.takes) for each in request)
    return route.content(await route.handler(Caller(service, role), *decoded))
