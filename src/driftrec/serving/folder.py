"""The data folder: where things lie, its lock, its keys and its snapshots' names."""

import contextlib
import logging
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from driftrec.engine.atomic import replacing
from driftrec.errors import InputError, SettingError

log = logging.getLogger("driftrec")

SHORTEST_SAFE_KEY = 16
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

    def require(self) -> "Folder":
        if not self.database.is_file():
            raise InputError(f"{self.path} is not a server's data folder: it has no {self.database.name}.")
        return self

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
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
            for folder in (self.archive, self.models):
                folder.mkdir(0o700, exist_ok=True)
                for draft in folder.glob(".*"):  # Left by a crash, it might hold a user who is erased later.
                    draft.unlink()
            yield
        finally:
            lock.release()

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
