"""Backup, export, restore and rebuild. The first two work beside a running server."""

import asyncio
import contextlib
import io
import os
import shutil
import sqlite3
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from driftrec.engine.atomic import replacing
from driftrec.errors import InputError
from driftrec.serving import upkeep
from driftrec.serving.changes import Erasure
from driftrec.serving.config import Config, Setup
from driftrec.serving.exporting import exported
from driftrec.serving.folder import Folder
from driftrec.serving.founding import Origin, prepare
from driftrec.serving.holdings import KEPT, STORAGE_ERRORS, Holdings, opened
from driftrec.serving.log import Log, Write
from driftrec.serving.requests import MAIN, Merge

ABOUT = "backup.json"
HEIRS = "restored-to.txt"  # the folders that went on from this one, where later erasures were made
ATTEMPTS = 50


class About(msgspec.Struct):
    origin: str
    time: float


@contextlib.contextmanager
def failing(doing: str) -> Iterator[None]:
    try:
        yield
    except (*STORAGE_ERRORS, tarfile.TarError, msgspec.DecodeError) as error:
        raise InputError(f"Cannot {doing}: {getattr(error, 'strerror', None) or error}.") from None


def export(folder: Folder, output: Path, user: str | None) -> int:
    count, folders = 0, [each.require() for each in folder.shards() or [folder]]
    with failing(f"export {folder.path}"), replacing(output, 0o600) as draft, draft.open("wb") as file:
        for each in folders:
            with contextlib.closing(Log(each)) as log:
                count += sum(part.count(b"\n") for part in exported(log, user) if file.write(part))
    return count


def require_stopped_cleanly(shard: Folder, log: Log) -> None:
    """A snapshot at the end of each log vouches that the shards have told each other everything."""
    if log.erasures_left() or not shard.snapshots(MAIN) or shard.snapshots(MAIN)[0].position != log.head()[0]:
        raise InputError("The service did not stop cleanly. Start it, stop it with Ctrl-C or SIGTERM, and try again.")


def backup(folder: Folder, output: Path) -> None:
    """Shards are copied only at rest, as copies from different moments would not agree on what they had exchanged."""
    with failing(f"back up {folder.path}"), contextlib.ExitStack() as stack:
        if shards := folder.shards():
            stack.enter_context(folder.locked())
        logs = {each: stack.enter_context(contextlib.closing(Log(each.require()))) for each in shards or [folder]}
        for shard in shards:
            require_stopped_cleanly(shard, logs[shard])
        about = msgspec.json.encode(About(str(folder.path), time.time()))
        with replacing(output, 0o600) as draft, tarfile.open(draft, "w") as tar:
            _add(tar, ABOUT, len(about), io.BytesIO(about))
            for each, log in logs.items():
                _copy(each, log, tar, folder.path)


def _copy(folder: Folder, log: Log, tar: tarfile.TarFile, root: Path) -> None:
    """A server only ever adds, replaces and removes whole files. If none changed around the copy of the database,
    then those that were opened belong with it."""

    def listing() -> dict[Path, int]:
        paths = [*(each.path for each in folder.snapshots()), *log.archive.files()]
        return {path: path.stat().st_ino for path in paths}

    for _ in range(ATTEMPTS):
        with contextlib.ExitStack() as stack:
            try:
                before = listing()
                files = {path: stack.enter_context(path.open("rb")) for path in before}
                database = log.database.serialize()
                if listing() != before:
                    continue
            except FileNotFoundError:
                continue
            _add(tar, str(folder.database.relative_to(root)), len(database), io.BytesIO(database))
            for path, file in files.items():
                _add(tar, str(path.relative_to(root)), os.fstat(file.fileno()).st_size, file)
            return
    raise InputError(f"{folder.path} kept changing, so no backup was made. Try again.")


def _add(tar: tarfile.TarFile, name: str, size: int, content: io.BufferedIOBase) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = size, 0o600, int(time.time())
    tar.addfile(member, content)


def restore(source: Path, folder: Folder, erasures_from: Folder | None, without_erasures: bool) -> tuple[int, int]:
    """Returns the events ever accepted, and the users erased again. Nothing is in place until they are."""
    staging = Folder(folder.staging)
    with failing(f"restore {source}"), folder.locked():
        folder.require_free()
        with tarfile.open(source) as tar:
            tar.extractall(staging.path, filter="data")
        if not (staging.path / ABOUT).is_file():
            raise InputError(f"{source} is not a backup that `driftrec backup` wrote.")
        about = msgspec.json.decode((staging.path / ABOUT).read_bytes(), type=About)
        (staging.path / ABOUT).unlink()
        later = None if without_erasures else erasures_from or Folder(about.origin)
        renewed = [asyncio.run(_renew(each.require(), later)) for each in staging.shards() or [staging]]
        for key in later.path.glob("*.key") if later else ():
            shutil.copy2(key, folder.path)
        folder.replace_by(staging)
        if later:
            with contextlib.suppress(OSError), (later.path / HEIRS).open("a") as heirs:
                print(folder.path, file=heirs)
    return sum(events for events, _ in renewed), len({user for _, users in renewed for user in users})


async def _renew(folder: Folder, later: Folder | None) -> tuple[int, list[str]]:
    async with opened(Config(data=str(folder.path))) as holdings:
        log, call = holdings.log, holdings.call
        missed = await call(_missed_erasures, log, later) if later else {}
        if await call(log.get, "setup") is None:
            raise InputError("This backup is of a folder that had no model yet.")
        await prepare(holdings, Origin())
        users = [user for user in await call(_everyone, holdings) if log.digest(user) in missed] if missed else []
        if missed:
            await call(log.note_erased, missed)
            await call(log.drop_set_aside)  # Whose they are cannot be told from a digest.
            await call(log.append, [Write(Erasure(user=user)) for user in users])
        await holdings.catch_up(holdings.main)
        for replica in holdings.replicas.values():
            await holdings.snapshot(replica, KEPT)
        await upkeep.purge(holdings)
        return (await call(log.head))[1], users


def _missed_erasures(log: Log, later: Folder, visited: tuple[str, ...] = ()) -> dict[int, float]:
    try:
        known = log.erased()
        missed: dict[int, float] = {}
        for each in later.shards() or [later]:
            with contextlib.closing(Log(each.require())) as newer:
                if newer.secret != log.secret:
                    raise InputError(f"{later.path} is another server's folder.")
                missed |= {digest: when for digest, when in newer.erased().items() if when > known.get(digest, 0)}
    except (InputError, sqlite3.Error) as error:
        raise InputError(
            f"Users who were erased after this backup would come back, as their erasures cannot be read ({error}) "
            "Name the server's old folder with --erasures-from; or, if it is lost, pass --without-erasures and "
            "erase them again."
        ) from None
    heirs = (later.path / HEIRS).read_text().splitlines() if (later.path / HEIRS).exists() else []
    for heir in map(Folder, set(heirs) - {*visited, str(later.path)}):
        if heir.database.is_file() or heir.shards():
            for digest, when in _missed_erasures(log, heir, (*visited, str(later.path))).items():
                missed[digest] = max(when, missed.get(digest, 0))
    return missed


def _everyone(holdings: Holdings) -> set[str]:
    users = {user for replica in holdings.replicas.values() for user in replica.model.users()}
    position, end = 0, holdings.log.head()[0]
    while position < end:
        _, position, changes = holdings.log.read(position)
        for change in changes:
            if isinstance(change, list):
                users.update(str(event.user) for event in change)
            elif isinstance(change, Merge):
                users.update(map(str, (change.source, change.target)))
    return users


async def rebuild(config: Config, partial: bool) -> tuple[str, int]:
    """Learn the log again with other settings. Returns the model, and the events that it learned."""
    Folder(config.data).require()
    async with opened(config) as holdings:
        log, call = holdings.log, holdings.call
        old = await call(log.get, "setup", None, Setup)
        if not (partial or await call(log.get, "whole")):
            raise InputError(
                "The log no longer holds all that the model has learned, so a new one would know less. "
                "If you accept that, make a backup and pass --partial."
            )
        holdings.setup = config.setup(old)
        main = holdings.new_replica(MAIN, holdings.setup.model)
        await holdings.catch_up(main)
        await holdings.snapshot(main, KEPT)
        await call(log.put, {"setup": holdings.setup, "scores": {MAIN: main.score.stored()}, "experiment": None})
        return str(main.engine.spec), main.engine.store.events
