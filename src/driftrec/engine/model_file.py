"""Model files: safetensors, with a JSON header and a checksum. docs/model-files.md gives the format."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import xxhash
from safetensors.numpy import save_file

from driftrec.compiled import Array, DamagedError, require
from driftrec.compiled.snapshot import block_rows, capture, restore
from driftrec.engine.atomic import replacing
from driftrec.engine.choice import choose_dimensions
from driftrec.engine.engine import Engine
from driftrec.engine.item_ids import IdKind, ItemIds
from driftrec.errors import ModelFileError, SettingError, quoted
from driftrec.events.rules import Rules
from driftrec.models.spec import parse_spec
from driftrec.version import __version__

FORMAT = 1
_DTYPES = {"I8", "U8", "U16", "U32", "I32", "I64", "F32", "F64"}


class Versioned(msgspec.Struct):
    format: int
    written_by: str


class Header(Versioned):
    model: str
    seed: int
    rules: Rules
    item_ids: IdKind | None
    numbers: dict[str, int | float]


def _checksum(header: str, arrays: Iterable[tuple[str, Iterable[Array]]]) -> str:
    digest = xxhash.xxh3_128(header.encode())
    for name, blocks in arrays:
        digest.update(name.encode())
        for block in blocks:
            digest.update(block.data)
    return digest.hexdigest()


def write(engine: Engine, item_ids: ItemIds, path: Path) -> None:
    """Arrays go to disk from where they lie. Learning waits for that, though not for the sync; reads go on."""
    try:
        with replacing(path) as draft, engine.writing:
            dump(engine, item_ids, draft)
    except OSError as error:
        cause = error.strerror or error
        raise ModelFileError(f"Cannot save {path}: {cause}. A file that was there is unchanged.") from None


def dump(engine: Engine, item_ids: ItemIds, path: Path) -> None:
    """Write the file, unsynced, while nothing changes the engine."""
    numbers, arrays = capture(engine.core)
    header = Header(FORMAT, __version__, engine.spec.text(), engine.seed, engine.rules, item_ids.kind, numbers)
    text = msgspec.json.encode(header).decode()
    checksum = _checksum(text, ((name, [arrays[name]]) for name in sorted(arrays)))
    try:
        save_file(arrays, path, {"driftrec": text, "checksum": checksum})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    finally:
        arrays.clear()  # A view that outlived the lock would make the next growth copy.


class _Arrays:
    def __init__(self, file: Any) -> None:
        self.slices = {name: file.get_slice(name) for name in sorted(file.keys())}
        for name, part in self.slices.items():
            require(part.get_dtype() in _DTYPES and part.get_shape() and all(part.get_shape()), quoted(name))

    def shape(self, name: str) -> tuple[int, ...] | None:
        return tuple(self.slices[name].get_shape()) if name in self.slices else None

    def blocks(self, name: str) -> Iterator[Array]:
        shape = self.slices[name].get_shape()
        for start in range(0, shape[0], block_rows(shape)):
            yield self.slices[name][start : min(start + block_rows(shape), shape[0])]


def is_model_file(path: Path) -> bool:
    """Whether a file starts as safetensors does: a length, then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def read(path: Path) -> tuple[Engine, IdKind | None]:
    try:
        path.open("rb").close()
        if not is_model_file(path):
            raise ModelFileError(f"{path} is not a driftrec model file. `driftrec train` writes one.")
        with safetensors.safe_open(path, "np") as file:
            return _restored(path, file.metadata() or {}, _Arrays(file))
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (
        safetensors.SafetensorError,
        msgspec.DecodeError,
        RecursionError,
        DamagedError,
        SettingError,
    ) as error:
        raise ModelFileError(
            f"{path} is damaged or cut short ({quoted(error)[1:-1]}). Restore it from a copy, or train again."
        ) from None


def _restored(path: Path, metadata: dict[str, str], arrays: _Arrays) -> tuple[Engine, IdKind | None]:
    if "driftrec" not in metadata:
        raise ModelFileError(f"{path} is a safetensors file, but not a driftrec model.")
    text = metadata["driftrec"]
    version = msgspec.json.decode(text, type=Versioned)
    if version.format > FORMAT:
        raise ModelFileError(
            f"{path} was written by a newer driftrec ({quoted(version.written_by)}, format {version.format}). "
            f"This one reads up to format {FORMAT}: upgrade driftrec."
        )
    checksum = _checksum(text, ((name, arrays.blocks(name)) for name in arrays.slices))
    require(checksum == metadata.get("checksum"), "its checksum does not match")
    header = msgspec.json.decode(text, type=Header)
    try:
        spec = parse_spec(header.model)
    except SettingError as error:
        raise ModelFileError(f"{path} holds a model that this driftrec lacks; upgrade driftrec. {error}") from None
    engine = Engine(spec, header.rules, header.seed, choose_dimensions)
    restore(engine.core, header.numbers, arrays)
    return engine, header.item_ids
