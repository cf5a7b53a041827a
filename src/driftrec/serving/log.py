"""The log: every change in the order that it was accepted, and all else that must outlive a crash.

One thread at a time may use a `Log`. Other processes may read it meanwhile.
"""

import contextlib
import hashlib
import json
import re
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from driftrec.answers import SetAside
from driftrec.errors import InputError
from driftrec.serving.archive import Archive
from driftrec.serving.changes import ERASURE, EXAMPLES, MERGE, Change, Entry, Erasure, Stretch, joined, needles
from driftrec.serving.folder import Folder
from driftrec.serving.requests import Event

FORMAT = 1
IDS_KEPT = 2_000_000  # An event's id is known until so many more events have come.
SET_ASIDE_KEPT = 1000
STRETCH = 5000  # events that are read at a time

_ESCAPES = re.compile(r'(\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_SCHEMA = """
create table notes (key text primary key, value blob);
create table entries (position integer primary key, kind text, time real, events integer, body blob);
create index erasures_pending on entries (position) where kind = 'erasure';
create table event_ids (digest integer primary key, serial integer);
create table erased (digest integer primary key, time real);
create index erased_when on erased (time);
create table set_aside (number integer primary key, source text, time real, reason text, message blob);
"""


@dataclass
class Write:
    """A change and, if it comes from a stream or from another shard, what is to be stored in the same transaction."""

    change: Change
    notes: dict[str, Any] = field(default_factory=dict)
    sent: list[float] = field(default_factory=list)
    """When the broker got each event."""
    set_aside: list[tuple[str, float, str, bytes]] = field(default_factory=list)
    relayed: list[Change] = field(default_factory=list)
    """Further changes, which another shard has accepted already."""
    from_shard: bool = False
    token: str | None = None
    """Events that come again with the same one are not stored again."""


class Log:
    def __init__(self, folder: Folder) -> None:
        self.archive = Archive(folder.archive)
        self.database = sqlite3.connect(folder.database, isolation_level=None, check_same_thread=False)
        try:
            # Sorting and VACUUM must not spill ids into a temporary file.
            for pragma in ("journal_mode = wal", "synchronous = full", "temp_store = memory"):
                self.database.execute(f"pragma {pragma}")
            if not self._one("pragma user_version"):
                secret = f"insert into notes values ('secret', cast('\"{secrets.token_hex(32)}\"' as blob))"
                self.database.executescript(f"begin; {_SCHEMA} {secret}; pragma user_version = {FORMAT}; commit")
            elif self._one("pragma user_version") > FORMAT:
                raise InputError(f"{folder.path} was written by a newer driftrec. Upgrade driftrec.")
            self.secret = bytes.fromhex(self.get("secret"))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.database.close()

    def _one(self, query: str, *values: Any) -> Any:
        row = self.database.execute(query, values).fetchone()
        return row and row[0]

    @contextlib.contextmanager
    def _transaction(self, mode: str = "immediate") -> Iterator[None]:
        with self.database:
            self.database.execute(f"begin {mode}")
            yield

    def digest(self, text: object) -> int:
        """Stands for an id where that must not be stored."""
        return int.from_bytes(hashlib.blake2b(str(text).encode(), key=self.secret, digest_size=8).digest(), signed=True)

    def get(self, key: str, default: Any = None, kind: Any = Any) -> Any:
        value = self._one("select value from notes where key = ?", key)
        return default if value is None else msgspec.json.decode(value, type=kind)

    def put(self, notes: Mapping[str, Any]) -> None:
        rows = [part for key, value in notes.items() for part in (key, msgspec.json.encode(value))]
        self.database.execute(f"replace into notes values {', '.join(['(?, ?)'] * len(notes))}", rows)

    def head(self) -> tuple[int, int, int]:
        """The last position, and how many events and messages have ever been accepted and set aside."""
        return self.get("head", (0, 0, 0), tuple[int, int, int])  # type: ignore[no-any-return]

    def append(self, writes: list[Write]) -> tuple[Stretch, list[int]]:
        """All are on disk, or none. Also returns how many of each one's events were new."""
        with self._transaction():
            (after, events, set_aside), now = self.head(), time.time()
            given = (change for write in writes for change in (write.change, *write.relayed))
            if users := [str(change.user) for change in given if isinstance(change, Erasure)]:
                self.note_erased({self.digest(user): now for user in users})
            fresh = [self._fresh(write, events) for write in writes]
            changes = joined(change for (own, _), w in zip(fresh, writes, strict=True) for change in (own, *w.relayed))
            entries = [Entry.of(position, now, change) for position, change in enumerate(changes, after + 1)]
            self.database.executemany("insert into entries values (?, ?, ?, ?, ?)", entries)
            if messages := [message for write in writes for message in write.set_aside]:
                self._set_aside(messages)
            head = after + len(entries), events + sum(entry.events for entry in entries), set_aside + len(messages)
            self.put({key: value for write in writes for key, value in write.notes.items()} | {"head": head})
        return Stretch(after, head[0], changes), [count for _, count in fresh]

    def _fresh(self, write: Write, serial: int) -> tuple[Change, int]:
        """What is to be stored of its own change, and how many events it is to be told that it brought."""
        if not isinstance(write.change, list):
            return write.change, 0
        claim = "insert or ignore into event_ids values (?, ?)"
        if write.token and not self.database.execute(claim, [self.digest(write.token), serial]).rowcount:
            return [], len(write.change)
        events = self._new(self._unerased(write), serial)
        return events, len(events)

    def _unerased(self, write: Write) -> Any:
        """A stream may bring, or bring again, what a user did before they were erased."""
        if not write.sent or min(write.sent) > self._last_erasure():
            return write.change
        assert isinstance(write.change, list)
        digests = [self.digest(event.user) for event in write.change]
        query = "select digest, time from erased where digest in (select value from json_each(?))"
        erased = dict(self.database.execute(query, [json.dumps(digests)]))
        timed = zip(write.change, digests, write.sent, strict=True)
        return [event for event, digest, sent in timed if sent > erased.get(digest, -1.0)]

    def _set_aside(self, messages: list[tuple[str, float, str, bytes]]) -> None:
        withheld, erasure = (
            ("It is not kept, as it might be of a user who was erased since.", b""),
            self._last_erasure(),
        )
        rows = [message if message[1] > erasure else (*message[:2], *withheld) for message in messages]
        self.database.executemany("insert into set_aside values (null, ?, ?, ?, ?)", rows)
        self._one("delete from set_aside where number <= last_insert_rowid() - ?", SET_ASIDE_KEPT)

    def _new(self, events: list[Event], serial: int) -> list[Event]:
        digests = [None if event.id is None else self.digest(event.id) for event in events]
        if digests.count(None) == len(events):
            return events
        given = json.dumps([digest for digest in digests if digest is not None])
        query = "select json_group_array(digest) from event_ids where digest in (select value from json_each(?))"
        known = set(json.loads(self._one(query, given)))
        self._one("insert or ignore into event_ids select value, ? from json_each(?)", serial, given)
        new = []
        for event, digest in zip(events, digests, strict=True):
            if digest is None or digest not in known:
                known.add(digest)
                new.append(event)
        return new

    def _entries(self, condition: str, *values: Any) -> Iterator[Entry]:
        query = f"select * from entries where {condition} order by position"
        with contextlib.closing(self.database.execute(query, values)) as rows:
            yield from map(Entry._make, rows)

    def _first(self, after: int, most: int, before: int = 2**62) -> list[Entry]:
        """A byte of another change weighs a hundredth of an event."""
        entries, size = [], 0
        for entry in self._entries("position > ? and position < ?", after, before):
            entries.append(entry)
            if (size := size + (entry.events or len(entry.body) // 100)) >= most:
                break
        return entries

    def read(self, after: int, erased: Mapping[str, int] | None = None) -> Stretch:
        """The next changes. Entries reach the archive before they leave the database, so it is asked second."""
        with self._transaction("deferred"):
            entries, head = self._first(after, STRETCH), self.head()[0]
        entries, through = self.archive.read(after, STRETCH) or (entries, entries[-1].position if entries else head)
        kept = filter(None, (entry.without(erased) for entry in entries)) if erased else entries
        return Stretch(after, through, joined(entry.change() for entry in kept))

    def clear(self) -> None:
        """Undo a founding that was cut short."""
        for path in self.archive.files():
            path.unlink()
        with self._transaction():
            self._one("delete from entries")
            self._one("delete from notes where key != 'secret'")

    def extent(self) -> tuple[int, float]:
        """Of what is not archived: its size, counted as `oldest` counts it, and the time of its first entry."""
        size = "sum(iif(events, events, length(body) / 100))"
        found = self.database.execute(f"select {size}, min(time) from entries").fetchone()
        return found[0] or 0, found[1] or time.time()

    def oldest(self, most: int) -> list[Entry]:
        """Entries to archive. An erasure stays in the database until it is carried out, and examples until dropped."""
        staying = self._one(f"select position from entries where kind in ('{ERASURE}', '{EXAMPLES}') order by 1")
        return self._first(0, most, staying or 2**62)

    def drop_examples(self, through: int) -> None:
        self._one(f"delete from entries where kind = '{EXAMPLES}' and position <= ?", through)

    def everything(self) -> Iterator[Entry]:
        yield from self.archive.everything()
        yield from self._entries("position > ?", max((int(path.stem) for path in self.archive.files()), default=0))

    def forget(self, through: int) -> None:
        """Remove entries that are in the archive, and old ids of events."""
        with self._transaction():
            self._one("delete from entries where position <= ?", through)
            self._one("delete from event_ids where serial < ?", self.head()[1] - IDS_KEPT)

    def set_aside(self) -> list[SetAside]:
        rows = self.database.execute("select source, time, reason, message from set_aside order by number desc")
        return [SetAside(source, when, why, text.decode(errors="backslashreplace")) for source, when, why, text in rows]

    def erasures_pending(self) -> dict[str, int]:
        """Each user, with the position of their last erasure."""
        return {entry.change().user: entry.position for entry in self._entries(f"kind = '{ERASURE}'")}

    def erasures_left(self) -> int:
        """How many are not yet complete. It is at least 1 until the files have been rewritten."""
        pending: int = self._one(f"select count(*) from entries where kind = '{ERASURE}'")
        return pending or int(not self.get("compacted", True))

    def merges(self) -> list[Entry]:
        return list(self._entries(f"kind = '{MERGE}'"))

    def note_erased(self, times: Mapping[int, float]) -> None:
        query = "insert into erased values (?, ?) on conflict do update set time = max(time, excluded.time)"
        self.database.executemany(query, times.items())

    def erased(self) -> dict[int, float]:
        """When each user was last erased, by their digest."""
        return dict(self.database.execute("select digest, time from erased"))

    def _last_erasure(self) -> float:
        return self._one("select max(time) from erased") or 0.0

    def scrub(self, erased: Mapping[str, int]) -> None:
        """Take users out of the database's rows. Their bytes are still in its files until `compact`."""
        with self._transaction():
            entries = list(self._entries("position <= ?", max(erased.values())))
            bodies = pl.Series([entry.body for entry in entries], dtype=pl.Binary).cast(pl.String)
            for number in bodies.str.contains_any(needles(erased)).arg_true():
                self._one("delete from entries where position = ?", entries[number].position)
                if kept := entries[number].without(erased):
                    self._one("insert into entries values (?, ?, ?, ?, ?)", *kept)
            for number, reason, message in self.database.execute(
                "select number, reason, message from set_aside"
            ).fetchall():
                text = f"{reason} {message.decode(errors='replace')}"
                text += _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
                if any(user in text for user in erased):
                    self._one("delete from set_aside where number = ?", number)
            self.put({"compacted": False})

    def inherit(self, older: Path, events: int, set_aside: bool) -> None:
        """Take over another log's secret and what it knows of event ids and erasures; perhaps its messages too."""
        self._one("attach ? as older", str(older))
        with self._transaction():
            self._one("replace into notes select * from older.notes where key = 'secret'")
            self._one("insert or ignore into event_ids select digest, ? from older.event_ids", events)
            self.note_erased(dict(self.database.execute("select digest, time from older.erased")))
            self._one("insert into set_aside select * from older.set_aside where ?", set_aside)
        self._one("detach older")
        self.secret = bytes.fromhex(self.get("secret"))

    def notes(self, prefix: str) -> dict[str, Any]:
        rows = self.database.execute("select key, value from notes where instr(key, ?) = 1", [prefix])
        return {key: msgspec.json.decode(value) for key, value in rows}

    def drop_set_aside(self) -> None:
        with self._transaction():
            self._one("delete from set_aside")
            self.put({"compacted": False})

    def compact(self) -> bool:
        """Rewrite the database, and empty its journal. False if a reader in another process was in the way."""
        self.database.execute("vacuum")
        if self._one("pragma wal_checkpoint(truncate)"):  # Its first column says that it was blocked.
            return False
        self.put({"compacted": True})
        return True
