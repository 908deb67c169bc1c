"""Matching equal words: the kernels of match.cu, with their buffers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from joinbench_accelerator.columns import Array, first_id, rows_in
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.kernels.base import Relation
from joinbench_accelerator.kernels.gpu.launch import address, launch
from joinbench_accelerator.kernels.gpu.memory import arrays

xp = arrays()
_SLOTS_PER_ROW = 3
_MOST_ROWS = 2**31 - 2


@dataclass(frozen=True)
class Numbering:
    """A relation's rows in order of bucket."""

    rows: int
    segments: Array
    """Flat, as it is sent. The addresses in it are of no use once the words are lined up."""

    @property
    def arguments(self) -> tuple[Array, int]:
        return self.segments, len(self.segments) // 3

    def ids(self, numbers: Array | None = None) -> Array:
        """Of the rows with these numbers plus 1, or of all."""
        ids = xp.empty(self.rows if numbers is None else len(numbers), np.int64)
        launch("find_ids", len(ids), *self.arguments, numbers, ids)
        return ids


@dataclass(frozen=True)
class Groups:
    """The building rows, where some of them have equal words."""

    leaders: Array
    """Of each row."""
    sizes: Array
    """By leader, as are the `ends` of each group's `members`."""
    ends: Array
    members: Array


@dataclass
class Probed:
    """`Matches`, as the leader that each probing row found."""

    probing: int
    probers: Numbering
    builders: Numbering
    leaders: Array
    ends: Array
    """Of each probing row's rows in the result."""
    groups: Groups | None
    keeps: bool

    def __post_init__(self) -> None:
        self.rows = int(self.ends[-1]) if len(self.ends) else 0
        gives_one_at_most = self.groups is None
        self.is_one_to_one = self.rows == self.probers.rows and (self.keeps or gives_one_at_most)

    @property
    def nbytes(self) -> int:
        grouped = vars(self.groups).values() if self.groups else ()
        return sum(array.nbytes for array in (self.leaders, self.ends, *grouped))

    def pairs(self, start: int, stop: int) -> tuple[Array, Array]:
        probed, built = (xp.empty(stop - start, np.int64) for _ in range(2))
        found = self.ends, self.leaders, self.probers.rows
        groups = (self.groups.ends, self.groups.members) if self.groups else (None, None)
        sides = *self.probers.arguments, *self.builders.arguments
        launch("expand", stop - start, start, *found, *groups, *sides, probed, built)
        return probed, built

    def has_unmatched(self) -> bool:
        return self.keeps and not self.leaders.all()

    def equal_words(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        across = self.builders.ids(self.leaders), self.probers.ids()
        if not self.groups:
            return across, (across[0][:0], across[0][:0])
        return across, (self.builders.ids(self.groups.leaders), self.builders.ids())

    def heaviest(self, most: int) -> tuple[Array, list[int]]:
        if not self.groups:
            return self.ends[:0], []
        sizes = self.groups.sizes
        rows = _counts(self.leaders, len(sizes)) * sizes * (sizes > 1)
        top = xp.argsort(-rows)[:most]
        top = top[rows[top] > 0]
        return self.builders.ids(top.astype(np.int32)), rows[top].get().tolist()


def match(
    building: Relation, probing: Relation, words: Sequence[list[Array]], used: int, buckets: int
) -> tuple[Probed, Array]:
    builders, built_words = _lined_up(building, words[0])
    probers, probing_words = _lined_up(probing, words[1])
    table, repeats = xp.zeros(_SLOTS_PER_ROW * builders.rows + 1, np.int32), xp.zeros(1, bool)
    launch("build", builders.rows, built_words, used, table, len(table), repeats)

    def leaders_of(sought: Array, *outputs: Array | int | None) -> Array:
        leaders = xp.empty(len(sought), np.int32)
        launch(
            "probe", len(sought), sought, used, table, len(table), built_words, leaders, *outputs
        )
        return leaders

    groups = None
    if repeats[0]:
        built_leaders = leaders_of(built_words, None, None, 0, None)
        sizes = _counts(built_leaders, builders.rows + 1)
        # Which row leads a group is chance. CuPy's sort is stable, so its members' order is not.
        groups = Groups(built_leaders, sizes, xp.cumsum(sizes), xp.argsort(built_leaders))
    seen = xp.zeros(builders.rows + 1, bool) if building.keeps else None
    gives = xp.empty(probers.rows, np.int64)
    leaders = leaders_of(probing_words, seen, groups and groups.sizes, probing.keeps, gives)
    lone = xp.empty(0, np.int32)
    if seen is not None:
        lone = xp.flatnonzero(~(seen[groups.leaders] if groups else seen[1:])).astype(np.int32) + 1
    found = Probed(
        probing.side, probers, builders, leaders, xp.cumsum(gives), groups, probing.keeps
    )
    return found, builders.ids(lone)


def _counts(leaders: Array, length: int) -> Array:
    counts = xp.zeros(length, np.int64)
    launch("count_rows", len(leaders), leaders, counts)
    return counts


def _lined_up(relation: Relation, words: list[Array]) -> tuple[Numbering, Array]:
    rows = rows_in(relation.meeting)
    if rows > _MOST_ROWS:
        raise JoinbenchError(
            f"One task of the join would match {rows:,} rows, and on a GPU the limit is "
            f"{_MOST_ROWS:,}. Give the tables more partitions, or use more workers."
        )
    # A single block is in order of bucket already.
    is_bucketed = relation.bounds is not None and len(words) > 1
    bounds = np.array(
        relation.bounds if is_bucketed else [(0, len(part)) for part in words], np.int64
    )
    bounds = bounds.reshape(len(words), -1 if words else 2)
    starts, sizes = bounds[:, :-1].T, np.diff(bounds).T
    ids = starts + np.array(list(map(first_id, relation.chosen)), np.int64)
    addresses = 8 * starts + np.array(list(map(address, words)), np.int64)
    filled = sizes > 0
    numbers = np.cumsum(sizes[filled]) - sizes[filled]
    numbering = Numbering(
        rows, xp.asarray(np.concatenate([numbers, ids[filled], addresses[filled]]))
    )
    if len(words) == 1:
        return numbering, words[0]
    lined = xp.empty(rows, np.uint64)
    launch("line_up", rows, *numbering.arguments, lined)
    return numbering, lined
