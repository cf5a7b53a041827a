"""The data folder: where things lie, its lock, its keys and its snapshots' names."""

import contextlib
import logging
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from driftrec.engine.atomic import replacing
from driftrec.errors import InputError, SettingError

log = logging.getLogger("driftrec")

SHORTEST_SAFE_KEY = 16
_READY, _MOVING = ".staged", ".moving"
_SNAPSHOT = re.compile(r"([a-z0-9_-]+)\.(\d+)\.(\d+)\.driftrec")


class Snapshot(NamedTuple):
    """A model file that holds the log up to `position`. Of one model's, the newest has the highest `serial`."""

    serial: int
    position: int
    name: str
    path: Path


class Keys(NamedTuple):
    admin: str
    app: str


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.database, self.pack = self.path / "log.sqlite", self.path / "shop.pack"
        self.archive, self.models = self.path / "log-archive", self.path / "snapshots"
        self.sharded, self.staging = self.path / "shards", self.path / ".staging"

    def shards(self) -> list["Folder"]:
        """Each is laid out as a single server's folder is, and is named as in `2-of-4`. None for a single server."""
        count = max((int(path.name.partition("-of-")[2]) for path in self.sharded.glob("*-of-[0-9]*")), default=0)
        return [self.shard(number, count) for number in range(count)]

    def shard(self, number: int, count: int) -> "Folder":
        return Folder(self.sharded / f"{number}-of-{count}")

    def require_single(self) -> None:
        if shards := self.shards():
            raise InputError(
                f"{self.path} has {len(shards)} shards, and this needs a single server's folder. Stop the service and "
                "run `driftrec reshard --shards 1`; afterwards you can shard it again."
            )

    def require_free(self, *paths: Path) -> None:
        """That `replace_by` would destroy nothing at these paths; by default, at any."""
        for path in paths or (self.database, self.pack, self.archive, self.models, self.sharded):
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                raise InputError(
                    f"{self.path} holds {path.name}, which is never written over. Move it, or choose a new --data."
                )

    def require(self) -> "Folder":
        self.require_single()
        if not self.database.is_file():
            raise InputError(f"{self.path} is not a server's data folder: it has no {self.database.name}.")
        return self

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Locked, and ready for one server's files."""
        with self.locked():
            for folder in () if self.shards() else (self.archive, self.models):
                folder.mkdir(0o700, exist_ok=True)
                for draft in folder.glob(".*"):  # Left by a crash, it might hold a user who is erased later.
                    draft.unlink()
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system lets go of the lock if the process dies."""
        lock = filelock.FileLock(self.path / "lock", blocking=False, thread_local=False)
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another server is using {self.path}. Stop it, or choose another --data.") from None
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as a data folder: {error.strerror}.") from None
        try:
            self._recover()
            yield
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)
            lock.release()

    def replace_by(self, other: "Folder") -> None:
        """Swap its logs and models for those of a folder within it. After a crash it has all the old or all the new."""
        (other.path / "lock").unlink(missing_ok=True)
        os.sync()
        other.path.rename(self.path / _READY)
        self._recover()

    def _recover(self) -> None:
        ready, moving = self.path / _READY, self.path / _MOVING
        if ready.exists():
            for path in (*self.path.glob(f"{self.database.name}*"), self.pack):
                path.unlink(missing_ok=True)
            for path in filter(Path.exists, (self.archive, self.models, self.sharded)):
                shutil.rmtree(path)
            ready.rename(moving)
        if moving.exists():
            for path in moving.iterdir():
                path.rename(self.path / path.name)
            moving.rmdir()
        shutil.rmtree(self.staging, ignore_errors=True)

    def snapshots(self, name: str | None = None) -> list[Snapshot]:
        """Newest first."""
        matches = ((_SNAPSHOT.fullmatch(path.name), path) for path in self.models.glob("*.driftrec"))
        found = [Snapshot(int(match[2]), int(match[3]), match[1], path) for match, path in matches if match]
        return sorted((each for each in found if name in (None, each.name)), reverse=True)

    def next_snapshot(self, name: str, position: int) -> Path:
        serial = 1 + max((each.serial for each in self.snapshots(name)), default=0)
        return self.models / f"{name}.{serial:06d}.{position}.driftrec"

    def keys(self) -> Keys:
        keys = Keys(*map(self._key, Keys._fields))
        if keys.admin == keys.app:
            raise SettingError("The application key is the admin key, so any application could erase. Change one.")
        return keys

    def _key(self, role: str) -> str:
        variable, path = f"DRIFTREC_{role.upper()}_KEY", self.path / f"{role}.key"
        if variable not in os.environ and not path.exists():
            with replacing(path, 0o600) as draft:
                draft.write_text(f"driftrec-{role}-{secrets.token_urlsafe(32)}\n")
            log.info("Made the %s key, in %s.", role, path)
        where = variable if variable in os.environ else str(path)
        key = (os.environ[variable] if variable in os.environ else path.read_text("latin-1")).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise SettingError(f"{where} must hold a key of printable ASCII. Remove it to have one made.")
        if len(key) < SHORTEST_SAFE_KEY:
            log.warning("The key in %s is short enough to be guessed.", where)
        return key
