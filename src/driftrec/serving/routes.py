"""The HTTP API. A handler's docstring and annotations are its documentation."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import prometheus_client

from driftrec import answers as a
from driftrec.answers import ServiceError
from driftrec.engine.recommender import Recommender
from driftrec.errors import quoted
from driftrec.events.ids import id_text
from driftrec.serving import pages, requests
from driftrec.serving.changes import Erasure, Stock
from driftrec.serving.gate import Asgi, Caller, Content, Role, Route
from driftrec.serving.log import Write

ROUTES: list[Route] = []
TRENDING = 10

Handler = TypeVar("Handler", bound=Asgi)


def route(methods: str, path: str, role: Role, media: str = "application/json") -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        ROUTES.extend(Route(method, path, role, handler, media) for method in methods.split())
        return handler

    return add


@route("POST", "/v1/events", "app")
async def post_events(caller: Caller, request: list[requests.Event]) -> a.Accepted:
    """Learn events, in the order given. The answer comes once they are on disk and every list reflects them."""
    new = await caller.service.accept(request)
    return a.Accepted(new, len(request) - new)


def _listed(
    model: Recommender, find: Callable[..., Any], subject: Any, page: requests.Page, **more: Any
) -> list[a.Listed]:
    found = find(
        subject,
        page.n,
        offset=page.offset,
        include=page.include,
        exclude=page.exclude,
        categories=page.categories,
        all_categories=page.all_categories,
        max_category_share=page.max_category_share,
        **more,
    )
    if page.details:
        return [a.Listed(item, score, source, model.item(item)) for item, score, source in found]
    return [a.Listed(*each) for each in found]


@route("GET POST", "/v1/recommendations", "app")
async def recommend(caller: Caller, request: requests.Ask) -> a.Listing:
    """A list for a user, or for an anonymous history, of which nothing is stored. With neither, what is trending."""
    user = None if request.user is None else id_text(request.user, "user")
    replica, experiment = caller.service.replica_for(user)
    moment = {"history": request.history, "time": request.time, "session": request.session, "context": request.context}
    items = await replica.read(_listed, replica.model, replica.model.recommend, user, request, **moment)
    if experiment is None or user is None:
        return a.Listing(items)
    if items and not request.preview:
        experiment.shown(user, tuple(each.item for each in items))
    return a.Listing(items, replica.name)


@route("GET POST", "/v1/similar", "app")
async def similar(caller: Caller, request: requests.Like) -> a.Listing:
    """The items most like one."""
    main = caller.service.holdings.main
    return a.Listing(await main.read(_listed, main.model, main.model.similar, request.item, request))


@route("GET POST", "/v1/explanation", "app")
async def explain(caller: Caller, request: requests.Why) -> a.Reasons:
    """Why an item scores as it does, for a user or a history."""
    replica, _ = caller.service.replica_for(None if request.user is None else id_text(request.user, "user"))
    why = await replica.read(replica.model.explain, **msgspec.structs.asdict(request))
    causes = {str(item): value for item, value in why.because_of.items()}
    neighbours = why.neighbours if why.neighbours and caller.role == "admin" else None
    return a.Reasons(str(why.item), why.score, why.source, why.sources, causes, neighbours)


@route("PUT", "/v1/items", "app")
async def put_items(caller: Caller, request: list[requests.Row]) -> a.Accepted:
    """Add or update items: `item`, and any of `title`, `category`, `hidden`, `vector` and fields of your own.

    A field that is left out keeps its value.
    """
    if request:
        await caller.service.intake.submit(Write(await caller.service.intake.checked_items(request)))
    return a.Accepted(len(request))


@route("GET", "/v1/items", "app")
async def get_item(caller: Caller, request: requests.OfItem) -> dict[str, Any]:
    """An item's row of the catalogue."""
    main = caller.service.holdings.main
    details = await main.read(main.model.item, request.item)
    if details is None:
        raise ServiceError(404, f"There is no item {quoted(request.item)}.")
    return {"item": request.item} | details


@route("DELETE", "/v1/items", "admin")
async def delete_item(caller: Caller, request: requests.OfItem) -> a.Found:
    """Take an item out of every list, and ignore its events until it is put again."""
    main = caller.service.holdings.main
    if found := await main.read(main.model.item, request.item) is not None:
        await caller.service.intake.submit(Write(Stock(deleted=[str(request.item)])))
    return a.Found(found)


@route("POST", "/v1/users/merge", "app")
async def merge_users(caller: Caller, request: requests.Merge) -> a.Found:
    """Give one user another's history, as when a guest logs in."""
    found = await caller.service.knows(str(request.source))
    await caller.service.intake.submit(Write(request))
    return a.Found(found)


@route("DELETE", "/v1/users", "admin")
async def delete_user(caller: Caller, request: Erasure) -> a.Found:
    """Erase a user: from the lists at once, and from every file within a minute."""
    found = await caller.service.knows(str(request.user))
    await caller.service.intake.submit(Write(request))
    return a.Found(found)


@route("GET", "/v1/stats", "app")
async def stats(caller: Caller) -> a.Stats:
    """Counts, each model's live recall and drift alarms, and the experiment."""
    return await caller.service.stats()


@route("GET", "/v1/shards", "app")
async def shards(caller: Caller) -> a.ShardMap:
    """Where each shard listens. Any of them takes any request, but a user's own is the quickest."""
    return await caller.service.shard_map()


@route("GET", "/v1/pack", "app", "application/octet-stream")
async def pack(caller: Caller) -> Content:
    """A private pack, for visitors' browsers. It is rebuilt at most daily; the first request waits for that."""
    return Content("application/octet-stream", await caller.service.packer.pack())


@route("GET", "/v1/export", "admin", "application/x-ndjson")
async def export(caller: Caller, request: requests.Export) -> Content:
    """The events that the log holds, as JSON Lines, in the order that they were accepted; shard by shard, if any."""
    return Content("application/x-ndjson", caller.service.export(request.user))


@route("GET", "/v1/set-aside", "admin")
async def set_aside(caller: Caller) -> list[a.SetAside]:
    """The last 1,000 messages of streams that could not be used, newest first."""
    return await caller.service.holdings.call(caller.service.holdings.log.set_aside)


@route("PUT", "/v1/shadows", "admin")
async def put_shadow(caller: Caller, request: requests.Shadow) -> a.Stats:
    """Add a shadow model. It learns all that the log holds, and then keeps up."""
    await caller.service.add_shadow(request)
    return await caller.service.stats()


@route("DELETE", "/v1/shadows", "admin")
async def delete_shadow(caller: Caller, request: requests.Named) -> a.Found:
    """Remove a shadow model."""
    return a.Found(await caller.service.remove_shadow(request.name))


@route("PUT", "/v1/experiment", "admin")
async def put_experiment(caller: Caller, request: requests.Plan) -> a.Stats:
    """Begin an A/B test, in place of any other."""
    await caller.service.begin_experiment(request)
    return await caller.service.stats()


@route("DELETE", "/v1/experiment", "admin")
async def delete_experiment(caller: Caller) -> a.Found:
    """End the A/B test. Its figures stay until the next begins."""
    return a.Found(await caller.service.end_experiment())


@route("GET", "/v1/overview", "admin")
async def overview(caller: Caller) -> a.Overview:
    """What the dashboard shows."""
    trending = await recommend(caller, requests.Ask(n=TRENDING, details=True))
    return a.Overview(await caller.service.stats(), await caller.service.seconds(), trending.items)


@route("GET", "/metrics", "app", "text/plain")
async def metrics(caller: Caller) -> Content:
    """Metrics for Prometheus. A shard gives its own."""
    text = caller.service.traffic.exposition(await caller.service.own_stats())
    return Content(prometheus_client.CONTENT_TYPE_LATEST, text)


@route("GET", "/healthz", "anyone")
async def healthz(caller: Caller) -> a.Health:
    """Whether the server is alive."""
    return a.Health("ok")


@route("GET", "/readyz", "anyone")
async def readyz(caller: Caller) -> a.Health:
    """Whether it can take events: 503 while it is stopping, or its log cannot be written."""
    if caller.service.stopping.is_set() or caller.service.intake.failure:
        raise ServiceError(503, "The server cannot take events now.")
    return a.Health("ready")


@route("GET", "/dashboard", "anyone", "text/html")
async def dashboard(caller: Caller) -> Content:
    """The dashboard. Without the admin key, it is a form that asks for it."""
    return pages.dashboard()._replace(status=200 if caller.role == "admin" else 401)


@functools.cache
def _document() -> dict[str, Any]:
    return pages.openapi(ROUTES)


@route("GET", "/openapi.json", "anyone")
async def openapi(caller: Caller) -> dict[str, Any]:
    """This API, in OpenAPI 3.1."""
    return _document()


@route("GET", "/docs", "anyone", "text/html")
async def docs(caller: Caller) -> Content:
    """This API, as a page."""
    return await asyncio.to_thread(pages.docs, _document())
