"""A client of `driftrec serve`. It needs the `client` extra."""

import contextlib
import datetime
import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, Self, TypeAlias, TypedDict, TypeVar, Unpack

import msgspec

from driftrec.answers import (
    FORWARDED,
    Accepted,
    Found,
    Listed,
    Listing,
    Problem,
    Reasons,
    ServiceError,
    ShardMap,
    Stats,
    shard_of,
)
from driftrec.errors import needs_extra

with needs_extra("client", "The client"):
    import httpx

__all__ = ["Client", "Event", "Listed", "Reasons", "ServiceError", "Stats"]

MAP_LASTS = 60  # seconds before the shards' addresses may be asked for again
FIRST_WAIT = 0.25  # seconds before a retry, doubled each time

Id: TypeAlias = str | int
Answer = TypeVar("Answer")


class Event(TypedDict):
    user: Id
    item: Id
    time: NotRequired[float | datetime.datetime | str]
    rating: NotRequired[float]
    event: NotRequired[str]
    session: NotRequired[Id]
    context: NotRequired[Mapping[str, Any]]
    id: NotRequired[Id]


class Filters(TypedDict, total=False):
    offset: int
    include: list[Id]
    exclude: list[Id]
    categories: list[str]
    all_categories: bool
    max_category_share: float
    details: bool


class Moment(TypedDict, total=False):
    history: list[Id]
    time: float | datetime.datetime | str
    session: Id
    context: Mapping[str, Any]


class Asking(Filters, Moment, total=False):
    preview: bool


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays."""
    return value.tolist()


class Client:
    """A request that is refused as too much, or gets no answer, is tried again so many times. Threads may share one."""

    def __init__(self, url: str, key: str, *, timeout: float = 30.0, retries: int = 4) -> None:
        headers = {"authorization": f"Bearer {key.strip()}", "content-type": "application/json"}
        self._http, self._retries = httpx.Client(base_url=url, headers=headers, timeout=timeout), retries
        self._shards: list[str | None] = []
        self._mapped_at = -float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: Any = None, **query: Any) -> bytes:
        """Any route's answer. Raises `ServiceError` unless it succeeds."""
        return self._request(method, path, body, query, [])

    def _request(self, method: str, path: str, body: Any, query: dict[str, Any], users: list[Any]) -> bytes:
        """It goes first to the shard that owns its users, if they have one."""
        shards = self._shards
        owners = {shard_of(str(user), len(shards)) for user in users} if shards else set()
        url = (shards[owners.pop()] if len(owners) == 1 else None) or ""
        content = None if body is None else msgspec.json.encode(body, enc_hook=_plain)
        for attempt in range(self._retries + 1):
            time.sleep(FIRST_WAIT * 2 ** (attempt - 1) if attempt else 0)
            try:
                response = self._http.request(method, url + path, content=content, params=query)
            except httpx.TransportError as error:
                url, self._shards = "", [] if url else self._shards
                failure = ServiceError(0, f"There is no answer from {self._http.base_url}: {error}")
                continue
            if response.is_success:
                if FORWARDED in response.headers and time.monotonic() - self._mapped_at > MAP_LASTS:
                    self._learn_shards()
                return response.content
            try:
                cause = msgspec.json.decode(response.content, type=Problem).error
            except msgspec.DecodeError:  # A proxy answered.
                cause = response.reason_phrase
            failure = ServiceError(response.status_code, cause)
            if response.status_code not in (429, 502, 503, 504):
                break
        raise failure

    def _learn_shards(self) -> None:
        """Only a client that was given a shard's own address uses the others: behind a proxy, they are private."""
        self._mapped_at, base = time.monotonic(), self._http.base_url
        with contextlib.suppress(ServiceError):
            given = self._call(ShardMap, "GET", "/v1/shards").urls
            here = ("0.0.0.0", "::", *["127.0.0.1"] * (base.host == "localhost"))
            urls = [
                url and (str(at.copy_with(host=base.host)) if (at := httpx.URL(url)).host in here else url)
                for url in given
            ]
            self._shards = urls if str(base).rstrip("/") in urls else []

    def _call(self, kind: type[Answer], method: str, path: str, body: Any = None, **query: Any) -> Answer:
        rows = body if isinstance(body, list) else [body or {}]
        users = [row["user"] for row in rows if row.get("user") is not None] if self._shards else []
        return msgspec.json.decode(self._request(method, path, body, query, users), type=kind)

    def send(self, events: Iterable[Event | Mapping[str, Any]]) -> int:
        """Post one batch of up to 10,000 events. Those without an `id` get one, so that no retry counts twice.

        Returns how many the server holds of them, which is all unless it raises.
        """
        batch = uuid.uuid4().hex
        body = [{**event, "id": f"{batch}-{k}"} if event.get("id") is None else event for k, event in enumerate(events)]
        answer = self._call(Accepted, "POST", "/v1/events", body)
        return answer.accepted + answer.duplicates

    def recommend(self, user: Id | None = None, n: int = 10, **options: Unpack[Asking]) -> list[Listed]:
        return self._call(Listing, "POST", "/v1/recommendations", {"user": user, "n": n, **options}).items

    def similar(self, item: Id, n: int = 10, **filters: Unpack[Filters]) -> list[Listed]:
        return self._call(Listing, "POST", "/v1/similar", {"item": item, "n": n, **filters}).items

    def explain(self, user: Id | None, item: Id, **moment: Unpack[Moment]) -> Reasons:
        return self._call(Reasons, "POST", "/v1/explanation", {"user": user, "item": item, **moment})

    def set_items(self, items: Iterable[Mapping[str, Any]]) -> int:
        """Add or update up to 10,000 items."""
        return self._call(Accepted, "PUT", "/v1/items", list(items)).accepted

    def merge_users(self, source: Id, target: Id) -> bool:
        return self._call(Found, "POST", "/v1/users/merge", {"source": source, "target": target}).found

    def delete_user(self, user: Id) -> bool:
        return self._call(Found, "DELETE", "/v1/users", user=user).found

    def delete_item(self, item: Id) -> bool:
        return self._call(Found, "DELETE", "/v1/items", item=item).found

    def stats(self) -> Stats:
        return self._call(Stats, "GET", "/v1/stats")

    def pack(self) -> bytes:
        """The content of a pack file."""
        return self.request("GET", "/v1/pack")
