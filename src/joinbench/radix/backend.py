"""What a device supplies to the join: `Frames` to take tables apart, and `Kernels` to move rows.

The scheduler imports this, and has neither Numba nor CuPy. Only `kernels_of` loads them.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from joinbench.common.errors import JoinbenchError
from joinbench.radix.columns import Array, Block, Column, Opaque, positions, starts_of
from joinbench.radix.query import Constant, Level

Dtype: TypeAlias = Any
"""NumPy's, pandas' or cuDF's."""
Frame: TypeAlias = Any
HotKeys = tuple[Array, Array]
"""On the host: words in rising order, and for each the side that is spread."""
CONSTANT_TYPE = np.dtype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The sizes that suit a device's caches and memory."""

    slot_bytes: int
    broadcast_bytes: int
    bucket_rows: int
    most_bucket_rows: int
    """A slot whose buckets would build from more rows than this sorts them into smaller ones."""
    most_buckets: int
    """That one scatter fills, besides the two for hot keys."""
    most_slots: int
    """That one scatter can fill, however slowly."""
    gather_rows: int
    """Ids are made and used this many at a time."""
    exact_text_bytes: int
    """A single key of text that is shorter than this is its own word."""
    filtered_rows: range
    """How many rows a small side has if a Bloom filter of it is worth making."""


TUNING = {
    # With more buckets, each write misses the cache.
    "cpu": Tuning(
        slot_bytes=2**29,
        broadcast_bytes=2**26,
        bucket_rows=2**13,
        most_bucket_rows=2**62,
        most_buckets=1024,
        most_slots=2**14,
        gather_rows=2**16,
        exact_text_bytes=8,
        filtered_rows=range(2**15, 2**23),
    ),
    # A bucket's number fits a byte. Its words and its part of the hash table take 20 bytes a row,
    # and should stay in the half of an A100's or H100's L2 cache that is near a multiprocessor.
    "gpu": Tuning(
        slot_bytes=2**32,
        broadcast_bytes=2**28,
        bucket_rows=2**18,
        most_bucket_rows=2**20,
        most_buckets=254,
        most_slots=254,
        gather_rows=2**62,
        exact_text_bytes=0,
        filtered_rows=range(0),
    ),
}


@dataclass(frozen=True)
class Codec(ABC):
    """One type of a frame's columns, to the join's form and back."""

    dtype: Dtype

    @property
    def null(self) -> int | None:
        """The bits of a missing value, if the type has one and so needs no mask."""
        return None

    @abstractmethod
    def encode(self, series: Any) -> Column | list[Any]:
        """A list is of `Text`, one to each of Arrow's chunks."""

    @abstractmethod
    def decode(self, pieces: Sequence[Any]) -> Any:
        """The values for a frame, given the column in one or more pieces."""

    # The rest is for NumPy's integers and booleans, which must change type to hold a null.

    def dtype_with_nulls(self, fits_floats: bool) -> Dtype:
        return self.dtype

    def fits_floats(self, columns: Sequence[Any] | None) -> bool:
        """Whether floats hold every value of these columns, or with None of any column."""
        return True

    def ready_for_nulls(self, columns: list[Any]) -> tuple["Codec", list[Any]]:
        """A faster form to gather from, for columns that gain nulls and fit floats."""
        return self, columns


@dataclass(frozen=True)
class Field:
    """A column of an input, in the form in which it travels."""

    name: Hashable
    declared: Dtype
    codec: Codec
    is_key: bool = False


@dataclass(frozen=True)
class Frames(ABC):
    """One library's data frames, and its rules for types."""

    device: ClassVar[str]

    @abstractmethod
    def payload_codec(self, dtype: Dtype, gains_nulls: bool) -> Codec: ...

    @abstractmethod
    def key_codecs(self, left: Dtype, right: Dtype) -> list[Codec]:
        """The one or two columns that both sides become, in which equal keys have equal bits."""

    @abstractmethod
    def result_key_codec(self, left: Dtype, right: Dtype, takes_from_right: bool) -> Codec:
        """Raises `TypeError` or `ValueError` for types that cannot be compared."""

    def index_key_codec(self, left: Dtype, right: Dtype) -> Codec:
        """Likewise, where two whole indexes are joined."""
        return self.result_key_codec(left, right, True)

    def keeps_key_type(self, dtype: Dtype) -> bool:
        """Whether a key of the result has this type if all its values are from a column of it."""
        return False

    @abstractmethod
    def encode(self, series: Any, field: Field) -> Column | list[Any]: ...

    @abstractmethod
    def blank(self, field: Field) -> Column:
        """A column of the right kind with no rows, to read nulls from."""

    @abstractmethod
    def bytes_of(self, series: Any) -> int: ...

    @abstractmethod
    def frame(self, values: Sequence[Any], labels: pd.Index, rows: int) -> Frame: ...

    @abstractmethod
    def meta(self, dtypes: Sequence[Dtype], labels: pd.Index) -> Frame:
        """The empty frame by which Dask knows a table."""

    @abstractmethod
    def from_host(self, frame: pd.DataFrame) -> Frame: ...

    def shared(self, frame: Frame, name: Hashable, dtype: Dtype, rows: slice) -> Any:
        """These rows of a column, as values for `frame`, if the library can share them safely.

        It must copy them as soon as either frame is written to. Otherwise this gives None.
        """
        return None

    def empty(self, meta: Frame) -> Frame:
        """A partition with no rows."""
        return meta.copy()

    def concat(self, frames: list[Frame]) -> Frame:
        return concat(frames, ignore_index=True)

    def indexed(self, frame: Frame, labels: pd.Index, names: Sequence[Hashable]) -> Frame:
        """With the columns after `labels` as the levels of its index."""
        frame = frame.set_index(list(frame.columns[len(labels) :]))
        frame.index.names = names
        return frame

    def constant(self, rows: int) -> Any:
        """The key of a cross join."""
        return pd.Series(np.zeros(rows, CONSTANT_TYPE))

    def series(self, frame: Frame, name: Hashable) -> Any:
        if isinstance(name, Constant):
            return self.constant(len(frame))
        if isinstance(name, Level):
            return frame.index.get_level_values(name.position).to_series()
        return frame[name]

    def listed(self, values: Any) -> list[Any]:
        """What a codec has decoded, as Python objects for a message."""
        return list(pd.Series(values).tolist())


@dataclass(frozen=True)
class Relation:
    """The blocks of one side that meet some blocks of the other."""

    side: int
    blocks: list[Block]
    """All of the side's, by which ids are counted."""
    chosen: range
    keeps: bool
    """Whether its unmatched rows are in the result."""
    bounds: Sequence[Array] | None = None
    """For each chosen block, the row at which each bucket starts. None: all are one bucket."""

    @property
    def own(self) -> list[Block]:
        return self.blocks[self.chosen.start : self.chosen.stop]


class Matches(Protocol):
    """Rows of the result that are counted and not yet built.

    The same inputs must give them in the same order: Dask may build some partitions from one run
    of a task and, after losing a worker, the rest from another.
    """

    probing: int
    """The side that every row has."""
    rows: int
    is_one_to_one: bool
    """Whether each probing row gives exactly one row."""

    @property
    def nbytes(self) -> int: ...

    def pairs(self, start: int, stop: int) -> tuple[Array, Array]:
        """The probing and the building ids of these rows."""

    def has_unmatched(self) -> bool: ...

    def equal_words(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """Ids taken to have equal keys: building with probing, and building with building."""

    def heaviest(self, most: int) -> tuple[Array, list[int]]:
        """Building ids of the repeated keys that give most rows, and those rows."""


class Reader(Protocol):
    """One column of some blocks, to be read by id. Id 0 reads as null."""

    def take(self, ids: Array) -> Any: ...

    def bytes_of(self, ids: Array) -> float: ...


class Kernels(Protocol):
    """The module `kernels` of each device. A word is a key of up to 64 bits, or else its hash."""

    def running(self, step: str, inputs: Sequence[object]) -> AbstractContextManager[None]:
        """Around each task."""

    def allowance(self) -> tuple[int, int]:
        """The bytes of memory that this worker may use, and its threads."""

    def empty(self, length: int, dtype: Dtype) -> Array: ...

    def to_host(self, array: Array) -> Array: ...

    def to_device(self, array: Array) -> Array: ...

    def received(self, blocks: Sequence[Block]) -> None:
        """These came from another worker."""

    def expect(self, size_bytes: int) -> None:
        """About this much is about to come."""

    def words_of(self, blocks: Sequence[Block], keys: int, seed: int = 0) -> list[Array]:
        """With seed 0, a single fixed-width key is its own word, and a null one is 0."""

    def scatter(
        self, blocks: Sequence[Block], keys: int, used: int, count: int, hot: HotKeys
    ) -> tuple[Block, Array]:
        """All the rows in order of bucket, and on the host the row at which each bucket starts.

        Two buckets for hot keys follow the `count` that are chosen by hash. `used` is the number
        of ways that earlier stages have split these rows. Each bucket keeps its rows' order.
        """

    def deal(self, blocks: Sequence[Block], ways: int) -> tuple[Block, Array]:
        """Likewise, with buckets that each get an even share of any run of rows."""

    def match(
        self,
        building: Relation,
        probing: Relation,
        words: Sequence[list[Array]],
        used: int,
        buckets: int,
    ) -> tuple[Matches, Array]:
        """Rows with equal words, and the ids of building rows that are unmatched and kept."""

    def reader(
        self, columns: Sequence[Any], null: int | None = None, gains_nulls: bool = False
    ) -> Reader: ...

    def agree(self, one: Reader, ids: Array, other: Reader, other_ids: Array) -> bool:
        """Whether the columns are equal in every pair of rows. One that lacks a row is skipped."""


@cache
def kernels_of(device: str) -> Kernels:
    """Imports them, which compiles or loads every kernel. Only workers call this."""
    needed = "numba" if device == "cpu" else "cupy"
    if not find_spec(needed):
        raise JoinbenchError(f"The radix join needs {needed} on every worker: install it.")
    kernels: Any = import_module(f"{__package__}.{device}.kernels")
    return kernels  # type: ignore[no-any-return]


class OpaqueReader:
    def __init__(self, columns: Sequence[Opaque], device: str) -> None:
        first, *others = columns
        self._column = first.followed_by(others) if others else first
        self._starts = kernels_of(device).to_device(starts_of(list(map(len, columns))))

    def take(self, ids: Array) -> Opaque:
        return self._column.take(positions(ids, self._starts))

    def bytes_of(self, ids: Array) -> float:
        return len(ids) * self._column.nbytes / max(len(self._column), 1)
