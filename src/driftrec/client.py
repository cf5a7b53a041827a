"""A client of `driftrec serve`. It needs the `client` extra."""

import datetime
import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, Self, TypeAlias, TypedDict, TypeVar, Unpack

import msgspec

from driftrec.answers import Accepted, Found, Listed, Listing, Problem, Reasons, ServiceError, Stats
from driftrec.errors import needs_extra

with needs_extra("client", "The client"):
    import httpx

__all__ = ["Client", "Event", "Listed", "Reasons", "ServiceError", "Stats"]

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: Any = None, **query: Any) -> bytes:
        """Any route's answer. Raises `ServiceError` unless it succeeds."""
        content = None if body is None else msgspec.json.encode(body, enc_hook=_plain)
        for attempt in range(self._retries + 1):
            time.sleep(FIRST_WAIT * 2 ** (attempt - 1) if attempt else 0)
            try:
                response = self._http.request(method, path, content=content, params=query)
            except httpx.TransportError as error:
                failure = ServiceError(0, f"There is no answer from {self._http.base_url}: {error}")
                continue
            if response.is_success:
                return response.content
            try:
                cause = msgspec.json.decode(response.content, type=Problem).error
            except msgspec.DecodeError:  # A proxy answered.
                cause = response.reason_phrase
            failure = ServiceError(response.status_code, cause)
            if response.status_code not in (429, 502, 503, 504):
                break
        raise failure

    def _call(self, kind: type[Answer], method: str, path: str, body: Any = None, **query: Any) -> Answer:
        return msgspec.json.decode(self.request(method, path, body, **query), type=kind)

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
