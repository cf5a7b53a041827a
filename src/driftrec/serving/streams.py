"""Events from Kafka and Redis Streams. A stream's position is stored in one transaction with its events."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import msgspec

from driftrec.answers import ServiceError
from driftrec.errors import InputError, SettingError, needs_extra
from driftrec.serving.config import Config, Kafka, Redis
from driftrec.serving.log import Write
from driftrec.serving.requests import LARGEST_BATCH, LARGEST_BODY, Event
from driftrec.serving.service import Service

log = logging.getLogger("driftrec")

POSITION = "position of "  # begins the key of a stream's note in the log
MESSAGES = 1000  # that are read at a time
WAIT = 0.2  # seconds, for a message
RETRY = 1.0  # seconds
KEPT_BYTES = 1 << 16  # of a message that is set aside
NEW_PARTITIONS = 30.0  # seconds between looks for them

_decode = msgspec.json.Decoder(list[Event] | Event).decode


class Message(NamedTuple):
    time: float
    """When the broker got it."""
    body: bytes
    events: Callable[[], list[Event] | Event]


class Stream(Protocol):
    name: str

    def read(self, position: dict[str, Any]) -> list[Message]:
        """The messages after a position, which it moves past them."""

    def close(self) -> None: ...


class KafkaStream:
    """It reads every partition itself. The consumer group is only told how far it is, for tools that show lag."""

    def __init__(self, config: Kafka) -> None:
        with needs_extra("kafka", "A Kafka source"):
            import confluent_kafka
        self.kafka, self.topic, self.name = confluent_kafka, config.topic, f"kafka:{config.topic}"
        settings: dict[str, Any] = {"group.id": "driftrec", "auto.offset.reset": "earliest", **config.settings}
        settings |= {"bootstrap.servers": config.servers, "enable.auto.commit": False, "logger": log}
        try:
            self.consumer = confluent_kafka.Consumer(settings | {"error_cb": self._note})
        except confluent_kafka.KafkaException as error:
            raise SettingError(f"{self.name}: {error.args[0].str()}") from None
        self.partitions: set[int] = set()
        self.looked = -float("inf")
        self.told: dict[str, int] = {}

    def _note(self, error: Any) -> None:
        self.looked = -float("inf")  # The next read finds out whether the brokers are gone.

    def _offsets(self, position: dict[str, Any], partitions: set[int]) -> list[Any]:
        start = self.kafka.OFFSET_BEGINNING
        return [self.kafka.TopicPartition(self.topic, each, position.get(str(each), start)) for each in partitions]

    def read(self, position: dict[str, Any]) -> list[Message]:
        if time.monotonic() - self.looked > NEW_PARTITIONS:
            topic = self.consumer.list_topics(self.topic, timeout=2).topics[self.topic]
            if topic.error:
                raise self.kafka.KafkaException(topic.error)
            self.consumer.incremental_assign(self._offsets(position, topic.partitions.keys() - self.partitions))
            self.partitions |= topic.partitions.keys()
            self.looked = time.monotonic()
        if position != self.told:
            self.told = dict(position)
            self.consumer.commit(offsets=self._offsets(position, set(map(int, position))))
        messages = []
        for message in self.consumer.consume(MESSAGES, WAIT):
            if error := message.error():
                log.warning("%s: %s", self.name, error.str())
                continue
            body, sent = message.value() or b"", message.timestamp()[1]
            position[str(message.partition())] = (message.offset() or 0) + 1
            messages.append(Message(sent / 1000 if sent > 0 else time.time(), body, lambda body=body: _decode(body)))  # type: ignore[misc]
        return messages

    def close(self) -> None:
        self.consumer.close()


class RedisStream:
    """An entry has an event's fields, or one field `json`."""

    def __init__(self, config: Redis) -> None:
        with needs_extra("redis", "A Redis source"):
            import redis
        self.stream, self.name = config.stream, f"redis:{config.stream}"
        try:
            self.client = redis.Redis.from_url(config.url, socket_timeout=5, socket_connect_timeout=2, protocol=2)
        except ValueError as error:
            raise SettingError(f"{self.name}: {error}") from None

    def read(self, position: dict[str, Any]) -> list[Message]:
        found: Any = self.client.xread({self.stream: position.get("id", "0")}, MESSAGES, int(WAIT * 1000))
        messages = []
        for number, fields in found[0][1] if found else ():
            position["id"] = number.decode()
            body = b"\n".join(name + b"=" + value for name, value in fields.items())
            messages.append(Message(int(number.split(b"-")[0]) / 1000, body, lambda fields=fields: _of_fields(fields)))  # type: ignore[misc]
        return messages

    def close(self) -> None:
        self.client.close()


def _of_fields(fields: dict[bytes, bytes]) -> list[Event] | Event:
    if fields.keys() == {b"json"}:
        return _decode(fields[b"json"])
    texts = {name.decode(): value.decode() for name, value in fields.items() if value}
    context = {"context": msgspec.json.decode(texts["context"])} if "context" in texts else {}
    return msgspec.convert(texts | context, Event, strict=False)


def open_streams(config: Config, stack: contextlib.ExitStack) -> list[Stream]:
    streams: list[Stream] = []
    streams += (stack.enter_context(contextlib.closing(KafkaStream(source))) for source in config.kafka)
    streams += (stack.enter_context(contextlib.closing(RedisStream(source))) for source in config.redis)
    if len({stream.name for stream in streams}) < len(streams):
        raise SettingError("Two sources have the same topic or stream, whose name is what their position is kept by.")
    return streams


async def consume(service: Service, stream: Stream) -> None:
    """Until the service stops. A broker that is down, or a log that is full, is waited for."""
    holdings, key = service.holdings, POSITION + stream.name
    position = await holdings.call(holdings.log.get, key, {})
    while not service.stopping.is_set():
        try:
            messages = await asyncio.to_thread(stream.read, position)
        except Exception as error:  # Each client library has errors of its own.
            if stream.name not in service.problems:
                log.error("Cannot read %s: %s", stream.name, error)
            service.problems[stream.name] = str(error)
            await service.pause(RETRY)
            continue
        service.problems.pop(stream.name, None)
        write = await _write_of(service, stream.name, messages)
        write.notes[key] = dict(position)
        while messages:
            try:
                await service.store(write)
                break
            except ServiceError:
                if not await service.pause(RETRY):
                    return


async def _write_of(service: Service, source: str, messages: list[Message]) -> Write:
    taken: list[Event] = []
    write = Write(taken)
    for number, message in enumerate(messages, 1):
        try:
            found = message.events() if len(message.body) <= LARGEST_BODY else None
            events = [found] if isinstance(found, Event) else found
            if events is None or len(events) > LARGEST_BATCH:
                raise InputError(f"A message may have {LARGEST_BATCH:,} events and {LARGEST_BODY >> 20} MB.")
            service.intake.check_events(events, message.time)
            events = [event for event in events if service.owns(event.user)]  # Every shard reads all of a stream.
            taken += events
            write.sent += [message.time] * len(events)
        except (ValueError, RecursionError) as error:
            write.set_aside += [(source, message.time, str(error), message.body[:KEPT_BYTES])] * service.first
        if number % 100 == 0:
            await asyncio.sleep(0)
    return write
