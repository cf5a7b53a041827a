"""Model files: safetensors, with a JSON header and a checksum. docs/model-files.md gives the format."""

import math
import mmap
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec
import numpy as np
import safetensors
import xxhash
from safetensors.numpy import save_file

from driftrec.compiled import Array, DamagedError, require
from driftrec.compiled.snapshot import Stored, blocks_of, capture, restore
from driftrec.engine.atomic import replacing
from driftrec.engine.choice import choose_dimensions
from driftrec.engine.engine import Engine
from driftrec.engine.item_ids import IdKind, ItemIds
from driftrec.errors import ModelFileError, SettingError, quoted
from driftrec.events.rules import Rules
from driftrec.models.spec import parse_spec
from driftrec.version import __version__

FORMAT = 1
LONGEST_HEADER = 100_000_000  # bytes, as safetensors allows
_DTYPES = {
    name: np.dtype(f"<{name[0].lower()}{int(name[1:]) // 8}")
    for name in ("I8", "U8", "U16", "U32", "I32", "I64", "F32", "F64")
}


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


def taken_apart(engine: Engine, item_ids: IdKind | None) -> tuple[Header, dict[str, Array]]:
    """The arrays are views."""
    numbers, arrays = capture(engine.core)
    return Header(FORMAT, __version__, engine.spec.text(), engine.seed, engine.rules, item_ids, numbers), arrays


def put_together(header: Header, arrays: Stored) -> Engine:
    engine = Engine(parse_spec(header.model), header.rules, header.seed, choose_dimensions)
    restore(engine.core, header.numbers, arrays)
    return engine


def dump(engine: Engine, item_ids: ItemIds, path: Path) -> None:
    """Write the file, unsynced, while nothing changes the engine."""
    header, arrays = taken_apart(engine, item_ids.kind)
    text = msgspec.json.encode(header).decode()
    checksum = _checksum(text, ((name, [arrays[name]]) for name in sorted(arrays)))
    try:
        save_file(arrays, path, {"driftrec": text, "checksum": checksum})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    finally:
        arrays.clear()  # A view that outlived the lock would make the next growth copy.


class _Tensor(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=1)], ...]
    data_offsets: tuple[int, int]


class _Arrays:
    """Maps a block at a time. The library's reader maps the whole file, which would double the peak of a load."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, length = file, int.from_bytes(file.read(8), "little")
        require(length <= LONGEST_HEADER, "its header")
        entries = msgspec.json.decode(file.read(length), type=dict[str, Any])
        self.metadata = msgspec.convert(entries.pop("__metadata__", {}), dict[str, str])
        if "driftrec" not in self.metadata:
            raise ModelFileError(f"{file.name} is a safetensors file, but not a driftrec model.")
        self.tensors, self.first, end = msgspec.convert(entries, dict[str, _Tensor]), 8 + length, 0
        for name, tensor in sorted(self.tensors.items(), key=lambda named: named[1].data_offsets):
            require(tensor.dtype in _DTYPES and tensor.shape, name)
            start, end = end, end + math.prod(tensor.shape) * _DTYPES[tensor.dtype].itemsize
            require(tensor.data_offsets == (start, end), name)
        require(self.first + end == os.fstat(file.fileno()).st_size, "its length")

    def shape(self, name: str) -> tuple[int, ...] | None:
        return self.tensors[name].shape if name in self.tensors else None

    def block(self, name: str, rows: slice) -> Array:
        tensor = self.tensors[name]
        dtype, width = _DTYPES[tensor.dtype], math.prod(tensor.shape[1:])
        count, start = (rows.stop - rows.start) * width, tensor.data_offsets[0] + rows.start * width * dtype.itemsize
        page, within = divmod(self.first + start, mmap.ALLOCATIONGRANULARITY)
        size, offset = within + count * dtype.itemsize, page * mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
        return np.frombuffer(mapped, dtype, count, within).reshape(-1, *tensor.shape[1:])

    def blocks(self, name: str) -> Iterator[Array]:
        return (self.block(name, rows) for rows in blocks_of(self.tensors[name].shape))


def is_model_file(path: Path) -> bool:
    """Whether a file starts as safetensors does: a length, then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def read(path: Path) -> tuple[Engine, IdKind | None]:
    try:
        with path.open("rb") as file:
            if not is_model_file(path):
                raise ModelFileError(f"{path} is not a driftrec model file. `driftrec train` writes one.")
            return _restored(path, _Arrays(file))
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError, DamagedError, SettingError) as error:
        raise ModelFileError(
            f"{path} is damaged or cut short ({quoted(error)[1:-1]}). Restore it from a copy, or train again."
        ) from None


def _restored(path: Path, arrays: _Arrays) -> tuple[Engine, IdKind | None]:
    text = arrays.metadata["driftrec"]
    version = msgspec.json.decode(text, type=Versioned)
    if version.format > FORMAT:
        raise ModelFileError(
            f"{path} was written by a newer driftrec ({quoted(version.written_by)}, format {version.format}). "
            f"This one reads up to format {FORMAT}: upgrade driftrec."
        )
    checksum = _checksum(text, ((name, arrays.blocks(name)) for name in sorted(arrays.tensors)))
    require(checksum == arrays.metadata.get("checksum"), "its checksum does not match")
    header = msgspec.json.decode(text, type=Header)
    try:
        parse_spec(header.model)
    except SettingError as error:
        raise ModelFileError(f"{path} holds a model that this driftrec lacks; upgrade driftrec. {error}") from None
    return put_together(header, arrays), header.item_ids
