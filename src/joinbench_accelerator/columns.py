"""Rows as the join holds them: blocks of columns, whose arrays are NumPy's or CuPy's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""NumPy's functions hand a CuPy array on to CuPy, so code that makes no new array serves both."""

HotKeys = tuple[Array, Array]
"""On the host: words in rising order, and for each 0 or 1, which is the bucket of its rows."""
NO_HOT_KEYS = (np.empty(0, np.int64), np.empty(0, np.int64))

ROW = 2**32 - 1
"""A row's id is ``block << 32 | row``. Blocks count from 1, so that id 0 can stand for no row."""


@dataclass(frozen=True, slots=True)
class Fixed:
    """Values of 1, 2, 4 or 8 bytes, as a contiguous array of unsigned integers."""

    values: Array
    valid: Array | None = None
    """A boolean for each row, or None if no row is null."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Fixed":
        return Fixed(self.values[rows], None if self.valid is None else self.valid[rows])

    def zeroed(self) -> "Fixed":
        """With 0 for each null, which makes all nulls the same key."""
        return self if self.valid is None else Fixed(self.values * self.valid, self.valid)

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes) + (self.valid is not None) * len(self)


@dataclass(frozen=True, slots=True)
class Text:
    """Strings laid out as in Arrow, except that `data` starts at ``offsets[0]``.

    So a slice copies nothing, and yet is sent as its own bytes alone.
    """

    offsets: Array
    data: Array
    valid: Array | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "Text":
        offsets, first = self.offsets[rows.start : rows.stop + 1], int(self.offsets[0])
        valid = None if self.valid is None else self.valid[rows]
        return Text(offsets, self.data[int(offsets[0]) - first : int(offsets[-1]) - first], valid)

    @property
    def nbytes(self) -> int:
        return int(self.offsets.nbytes + self.data.nbytes) + (self.valid is not None) * len(self)


@dataclass(frozen=True, slots=True)
class Opaque(ABC):
    """Values that only their own library can move."""

    values: Any

    def __len__(self) -> int:
        return len(self.values)

    @abstractmethod
    def __getitem__(self, rows: slice) -> Self: ...

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """Row -1 is null."""

    @abstractmethod
    def followed_by(self, others: Sequence[Self]) -> Self: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


Column = Fixed | Text | Opaque
Block = list[Column]
"""Columns of one length, which is never 0. The keys come first."""


def rows_in(blocks: Sequence[Block]) -> int:
    return sum(lengths_of(blocks))


def lengths_of(blocks: Sequence[Block]) -> list[int]:
    return [len(block[0]) for block in blocks]


def bytes_in(blocks: Sequence[Block]) -> int:
    return sum(column.nbytes for block in blocks for column in block)


def arrays_of(column: Column) -> list[Array]:
    """In the order in which its class takes them."""
    if isinstance(column, Opaque):
        return []
    return [array for name in column.__slots__ if (array := getattr(column, name)) is not None]


def mapped(column: Column, function: Callable[[Array], Array]) -> Column:
    return type(column)(*map(function, arrays)) if (arrays := arrays_of(column)) else column


def has_nulls(columns: Sequence[Any]) -> bool:
    """Whether any has a mask. Nulls that are values of their type, as NaN is, do not count."""
    return any(getattr(column, "valid", None) is not None for column in columns)


def cut(blocks: Sequence[Block], start: int, stop: int) -> list[Block]:
    """These rows of the blocks taken end to end, not copied."""
    found = []
    for block in blocks:
        length = len(block[0])
        rows = slice(max(start, 0), min(stop, length))
        if rows.start < rows.stop:
            found.append(block if rows == slice(0, length) else [column[rows] for column in block])
        start, stop = start - length, stop - length
    return found


def batches(blocks: Iterable[Block], size_bytes: float) -> Iterator[list[Block]]:
    """Each but the last has just over this size."""
    batch, filled_bytes = [], 0
    for block in blocks:
        batch.append(block)
        if (filled_bytes := filled_bytes + bytes_in([block])) > size_bytes:
            yield batch
            batch, filled_bytes = [], 0
    yield from [batch] if batch else []


def per_block(array: Array, blocks: Sequence[Block]) -> list[Array]:
    """An array that has a value for each row of the blocks, as a view for each block."""
    return [array[a:b] for a, b in pairwise(accumulate(lengths_of(blocks), initial=0))]


def concat(columns: Sequence[Any], empty: Callable[[int, Any], Array]) -> Any:
    """One column of several, which are of one kind. `empty` makes an array on their device."""
    first = columns[0]
    if len(columns) == 1:
        return first
    if isinstance(first, Opaque):
        return first.followed_by(columns[1:])

    def joined(arrays: list[Array]) -> Array:
        return np.concatenate(arrays, out=empty(sum(map(len, arrays)), arrays[0].dtype))

    rows = list(pairwise(accumulate(map(len, columns), initial=0)))
    valid = empty(rows[-1][1], bool) if has_nulls(columns) else None
    if valid is not None:
        for column, (start, stop) in zip(columns, rows, strict=True):
            valid[start:stop] = True if column.valid is None else column.valid
    if isinstance(first, Fixed):
        return Fixed(joined([column.values for column in columns]), valid)
    offsets, size = empty(rows[-1][1] + 1, np.int64), 0
    for column, (start, stop) in zip(columns, rows, strict=True):
        np.add(column.offsets, size - column.offsets[0], out=offsets[start : stop + 1])
        size += len(column.data)
    return Text(offsets, joined([column.data for column in columns]), valid)


def first_id(block: int) -> int:
    """The id of the first row of the block at this place in a list."""
    return (block + 1) << 32


def starts_of(lengths: Sequence[int]) -> Array:
    """By the block of an id, the row at which it starts when all are taken end to end, or -1."""
    return np.array([-1, *accumulate(lengths, initial=0)])


def positions(ids: Array, starts: Array) -> Array:
    """Ids as row numbers, and -1 for no row."""
    return starts[ids >> 32] + (ids & ROW)


def ids_at(rows: Array, lengths: Sequence[int]) -> Array:
    """The reverse of `positions`, on the host."""
    starts = starts_of(lengths)
    blocks = np.searchsorted(starts, rows, side="right") - 1
    return (blocks << 32) + rows - starts[blocks]
