"""What a pack holds, and its file. docs/pack-files.md gives the format."""

import gzip
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
import safetensors.numpy
import xxhash

from driftrec.compiled import Array, DamagedError, require
from driftrec.engine.atomic import replacing
from driftrec.errors import PackError, quoted
from driftrec.models.mixture.table import Family, Rule, Table
from driftrec.models.parts.sparse import Matrix, checked_matrix

FORMAT = 1
LARGEST = 256 << 20  # bytes, unpacked
MOST_ACTIVITIES = 1024
MOST_RECENT = 1000

Columns: TypeAlias = dict[str, list[str | float | bool | list[str] | None]]


class _Versioned(msgspec.Struct):
    format: int


class _Family(msgspec.Struct):
    activities: Annotated[list[str], msgspec.Meta(min_length=1)]
    bond: Annotated[float, msgspec.Meta(ge=0, le=1e30)] | None
    width: Annotated[int, msgspec.Meta(ge=0, le=LARGEST)]


class _Header(_Versioned):
    id: str
    items: Annotated[list[str], msgspec.Meta(min_length=1)]
    families: list[_Family]
    prior: list[Annotated[float, msgspec.Meta(ge=0, le=1)]]
    rule: Rule
    recent: Annotated[int, msgspec.Meta(ge=0, le=MOST_RECENT)]
    columns: Columns


@dataclass(frozen=True, eq=False)
class Contents:
    items: list[str]
    names: list[str]
    families: list[Family]
    prior: Array
    rule: Rule
    recent: int
    columns: Columns

    @cached_property
    def id(self) -> str:
        """Tells whether a visitor's weights are about these activities."""
        digest = xxhash.xxh3_64(msgspec.json.encode([self.items, self.names]))
        for family in self.families:
            digest.update(np.ascontiguousarray(family.emphasis, np.float32).data)
        return digest.hexdigest()


def write(contents: Contents, path: Path) -> None:
    arrays: dict[str, Array] = {}
    families, names = [], iter(contents.names)
    for k, family in enumerate(contents.families):
        table = family.table
        rows, bond = (table.links, None) if table.groups is None else (table.groups, table.bond())
        families.append(_Family([next(names) for _ in range(family.emphasis.shape[1])], bond, rows.shape[1]))
        arrays |= (
            _coded(f"{k}.floors", table.floors) | _coded(f"{k}.emphasis", family.emphasis) | _rows(f"{k}.rows", rows)
        )
    prior = contents.prior.tolist()
    header = _Header(
        FORMAT, contents.id, contents.items, families, prior, contents.rule, contents.recent, contents.columns
    )
    packed = safetensors.numpy.save(arrays | {"header": np.frombuffer(msgspec.json.encode(header), np.uint8)})
    if len(packed) > LARGEST:
        raise PackError(f"The pack would unpack to over {LARGEST >> 20} MB. Give it fewer items, links or columns.")
    try:
        with replacing(path) as draft:
            draft.write_bytes(gzip.compress(packed, 6, mtime=0))
    except OSError as error:
        raise PackError(f"Cannot save {path}: {error.strerror}. A file that was there is unchanged.") from None


def _narrow(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))


def _coded(name: str, numbers: Array) -> dict[str, Array]:
    values, codes = np.unique(numbers.ravel(), return_inverse=True)
    return {f"{name}.values": values.astype(np.float64), f"{name}.codes": _narrow(codes)}


def _rows(name: str, matrix: Matrix) -> dict[str, Array]:
    matrix.sort_indices()
    steps = np.diff(matrix.indices, prepend=0) % matrix.shape[1] if matrix.nnz else matrix.indices
    return {f"{name}.lengths": _narrow(np.diff(matrix.indptr)), f"{name}.steps": _narrow(steps)} | _coded(
        name, matrix.data
    )


def is_pack(path: Path) -> bool:
    """Whether a file starts as a pack does: gzip, holding a length and then JSON."""
    if not path.is_file():  # A pipe can be read only once.
        return False
    try:
        with gzip.open(path) as file:
            return file.read(10)[4:] == b'\0\0\0\0{"'
    except (OSError, EOFError, zlib.error):
        return False


def read(path: Path) -> Contents:
    try:
        with gzip.open(path) as file:
            packed = file.read(LARGEST + 1)
        require(len(packed) <= LARGEST, f"it unpacks to over {LARGEST >> 20} MB")
        return _Reader(safetensors.numpy.load(packed)).contents(path)
    except (
        gzip.BadGzipFile,
        EOFError,
        zlib.error,
        safetensors.SafetensorError,
        msgspec.DecodeError,
        UnicodeError,
        RecursionError,
        KeyError,
        DamagedError,
    ) as error:
        raise PackError(
            f"{path} is not a pack, or is damaged ({quoted(error)[1:-1]}). `driftrec pack` writes one."
        ) from None
    except OSError as error:
        raise PackError(f"Cannot read {path}: {error.strerror}.") from None


class _Reader:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays

    def contents(self, path: Path) -> Contents:
        text = self.arrays["header"].tobytes()
        if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise PackError(f"{path} has format {version}, and this driftrec reads up to {FORMAT}: upgrade driftrec.")
        header = msgspec.json.decode(text, type=_Header)
        size, names = len(header.items), [name for family in header.families for name in family.activities]
        require(len(set(header.items)) == size, "an item is listed twice")
        require(len(set(names)) == len(names) == len(header.prior) <= MOST_ACTIVITIES, "the activities")
        require(abs(sum(header.prior) - 1) < 1e-6, "the prior")
        require(0 <= header.rule.strength <= 100 and 0 <= header.rule.memory <= 1, "the rule")
        require(all(len(values) == size for values in header.columns.values()), "the columns")
        families = [self._family(k, family, size) for k, family in enumerate(header.families)]
        return Contents(
            header.items, names, families, np.array(header.prior), header.rule, header.recent, header.columns
        )

    def _family(self, k: int, declared: _Family, size: int) -> Family:
        floors, emphasis = self._coded(f"{k}.floors"), self._coded(f"{k}.emphasis")
        rows, bond = self._rows(f"{k}.rows", declared.width), declared.bond
        require(len(floors) == size == rows.shape[0], "the rows of an activity")
        require(declared.width == size if bond is None else (rows.data == 1).all(), "the columns of an activity")
        require(bond is None or declared.width <= rows.nnz, "the groups")
        require(len(emphasis) == size * len(declared.activities) and emphasis.min() > 1e-30, "the emphasis")
        table = Table(floors, rows) if bond is None else Table.of_groups(floors, rows, bond)
        family = Family(table, emphasis.reshape(size, -1).astype(np.float32))
        require(size == 1 or family.table.totals(family.emphasis).all(), "a row is no distribution")
        return family

    def _whole(self, name: str) -> Array:
        array = self.arrays[name]
        require(array.ndim == 1 and array.dtype in (np.uint8, np.uint16, np.uint32), name)
        return array

    def _coded(self, name: str) -> Array:
        values, codes = self.arrays[f"{name}.values"], self._whole(f"{name}.codes")
        require(values.ndim == 1 and values.dtype == np.float64 and ((values >= 0) & (values < 1e30)).all(), name)
        require(not len(codes) or codes.max() < len(values), name)
        return np.asarray(values[codes])

    def _rows(self, name: str, width: int) -> Matrix:
        starts = np.concatenate([[0], np.cumsum(self._whole(f"{name}.lengths"), dtype=np.int64)])
        places = np.cumsum(self._whole(f"{name}.steps"), dtype=np.int64) % max(width, 1)
        return checked_matrix(starts, places, self._coded(name), width)
