"""Matching equal words: the kernels, with their buffers."""

from collections.abc import Sequence

import numpy as np

from joinbench_accelerator.columns import Array, first_id, rows_in
from joinbench_accelerator.kernels.base import Relation
from joinbench_accelerator.kernels.cpu import match_kernels as kernels
from joinbench_accelerator.kernels.cpu.pool import address, empty

_DIRECT_SLOTS_PER_ROW = 16
_DIRECT_SLOTS_IN_CACHE = 2**18


class Entries:
    """`Matches`, in the form that `match_kernels` describes."""

    def __init__(self, probing: Relation, ids: Array, references: Array, members: Array) -> None:
        self.probing, self.ids = probing.side, ids
        self.references, self.members = references, members
        self.rows, self._marks = len(ids), np.empty(0, np.int64)
        if len(members) > 1:
            self._marks = np.empty(len(ids) // kernels.BATCH + 1, np.int64)
            self.rows = kernels.count_rows(references, members, self._marks)
        self.is_one_to_one = self.rows == len(ids) == rows_in(probing.meeting)

    def pairs(self, start: int, stop: int) -> tuple[Array, Array]:
        if len(self._marks):
            mark = np.searchsorted(self._marks, start, side="right") - 1
            entries, rows = slice(mark * kernels.BATCH, None), stop - start
            probed, built = (empty(rows + kernels.AT_ONCE)[:rows] for _ in range(2))
            kernels.expand(
                _writable(self.ids[entries]),
                _writable(self.references[entries]),
                address(self.members),
                start - self._marks[mark],
                rows,
                address(probed),
                address(built),
            )
        else:
            probed, built = _writable(self.ids[start:stop]), _writable(self.references[start:stop])
        return probed, built

    def has_unmatched(self) -> bool:
        return not self.references.all()

    def equal_words(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        firsts, members, leaders = self.references, self.members[:0], self.members[:0]
        if len(self.members) > 1:
            members = self.members[: -kernels.AT_ONCE]
            firsts, leaders = empty(len(self.ids)), empty(len(members))
            kernels.first_members(self.references, members, firsts, leaders)
            members = np.where(leaders, members, 0)
        return (firsts, self.ids), (leaders, members)

    def heaviest(self, most: int) -> tuple[Array, list[int]]:
        lists, hits = np.unique(-self.references[self.references < 0], return_counts=True)
        rows = hits * self.members[lists]
        top = np.argsort(-rows)[:most]
        return self.members[lists[top] + 1], rows[top].tolist()

    @property
    def nbytes(self) -> int:
        return int(self.ids.nbytes + self.references.nbytes + self.members.nbytes)


def _writable(array: Array) -> Array:
    """Kernels are compiled for writable arrays, which one that has been spilled may not be."""
    return array if array.flags.writeable else array.copy()


def match(
    building: Relation, probing: Relation, words: Sequence[list[Array]], used: int, buckets: int
) -> tuple[Entries, Array]:
    build, probe = _pieces(building, words[0], buckets), _pieces(probing, words[1], buckets)
    build_rows, probe_rows = rows_in(building.meeting), rows_in(probing.meeting)
    largest = int(np.diff(build[:, 2:].sum(axis=0)).max()) + 1
    # Memory that is never written to costs nothing, so each of these is as large as it could get.
    ids, references = empty(probe_rows + 1), empty(probe_rows + 1)
    members = empty(2 * build_rows + 1 + kernels.AT_ONCE)
    lone = empty((build_rows + 1) * building.keeps)
    members[0] = 1
    dense = _dense_range(words[0], build_rows, probe_rows) if buckets == 1 else None
    slots = len(dense) + 1 if dense else max(kernels.SLOTS_PER_ROW * largest, kernels.FEWEST_SLOTS)
    entries, listed, alone = kernels.match(
        build,
        probe,
        used * buckets,
        probing.keeps,
        bool(dense),
        dense.start if dense else 0,
        empty(slots, np.uint32),
        empty(largest, np.uint32),
        empty(kernels.GROUP_FIELDS * largest).reshape(-1, largest),
        np.empty((2, kernels.BATCH), np.uint32),
        ids,
        references,
        members,
        lone,
    )
    members = members[: listed + kernels.AT_ONCE * (listed > 1)]
    members[listed:] = 0
    return Entries(probing, ids[:entries], references[:entries], members), lone[:alone]


def _dense_range(words: Sequence[Array], build_rows: int, probe_rows: int) -> range | None:
    """That of the building words, if a slot for each in it costs less than hashing would."""
    most = max(_DIRECT_SLOTS_PER_ROW * build_rows, min(probe_rows, _DIRECT_SLOTS_IN_CACHE))
    # A few words are enough to rule out most sparse keys, and all hashes.
    for step in (max(build_rows // 64, 1), 1) if words else ():
        signed = [part.view(np.int64)[::step] for part in words]
        lowest, highest = (
            min(int(part.min()) for part in signed),
            max(int(part.max()) for part in signed),
        )
        if highest - lowest >= most:
            return None
    return range(lowest, highest + 1) if words else None


def _pieces(relation: Relation, words: Sequence[Array], buckets: int) -> Array:
    pieces = np.zeros((len(words), 3 + buckets), np.int64)
    for row, (piece, part, place) in enumerate(zip(pieces, words, relation.chosen, strict=True)):
        piece[:2] = address(part), first_id(place)
        piece[2:] = (0, len(part)) if relation.bounds is None else relation.bounds[row]
    return pieces
