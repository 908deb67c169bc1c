"""What a device supplies to move and match rows.

The scheduler imports this, and has neither Numba nor CuPy. Only `kernels_of` loads them.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

from numpy.typing import DTypeLike

from joinbench_accelerator.columns import Array, Block, HotKeys, Opaque, positions, starts_of
from joinbench_accelerator.errors import JoinbenchError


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
    def meeting(self) -> list[Block]:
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

    def empty(self, length: int, dtype: DTypeLike) -> Array: ...

    def to_host(self, array: Array) -> Array: ...

    def to_device(self, array: Array) -> Array: ...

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
    kernels: Any = import_module(f"{__package__}.{device}.device")
    return kernels  # type: ignore[no-any-return]


@dataclass(frozen=True)
class RowFormat:
    """All that it takes to move a table's blocks."""

    device: str
    keys: int
    """How many of a block's columns are keys."""

    @property
    def kernels(self) -> Kernels:
        return kernels_of(self.device)


class OpaqueReader:
    def __init__(self, columns: Sequence[Opaque], device: str) -> None:
        first, *others = columns
        self._column = first.followed_by(others) if others else first
        self._starts = kernels_of(device).to_device(starts_of(list(map(len, columns))))

    def take(self, ids: Array) -> Opaque:
        return self._column.take(positions(ids, self._starts))

    def bytes_of(self, ids: Array) -> float:
        return len(ids) * self._column.nbytes / max(len(self._column), 1)
