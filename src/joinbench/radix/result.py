"""The last phases: size each slot's share of the result, judge the whole, and build partitions.

A share that is about as large as its inputs is built at once, while they are still in the cache.
A larger one waits, as matches, until every slot has been counted and the result is known to fit.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil

import numpy as np
from dask.utils import format_bytes

from joinbench.common.errors import JoinbenchError
from joinbench.radix.backend import Dtype, Frame
from joinbench.radix.building import Builder
from joinbench.radix.columns import Array, Block, bytes_in, ids_at, lengths_of
from joinbench.radix.exchange import Piece, merged
from joinbench.radix.matching import Run, Unmatched, find_matches
from joinbench.radix.schema import LEFT, SIDES, Schema
from joinbench.radix.sending import HoldsBuffers

_FEWEST_ROWS = 2**12
"""A small share is not cut up, so that `head` finds rows in the first partition."""
_MODEST_GROWTH = 4
_MODEST_BYTES = 16 * 2**20
_ID_BYTES = 16
_KEYS_NAMED = 5


@dataclass(frozen=True)
class Tally:
    """The size of one or more slots' shares."""

    rows: int
    size_bytes: float
    waiting_bytes: float
    """The largest partition that is yet to be built."""
    room_bytes: float
    heavy_keys: Counter[str]
    unseen: list[Array]
    """For each side, packed bits for the copied rows that have matched nothing."""
    with_nulls: set[Hashable]
    beyond_floats: set[Hashable]
    """Columns that a float might round."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.size_bytes + other.size_bytes,
            max(self.waiting_bytes, other.waiting_bytes),
            min(self.room_bytes, other.room_bytes),
            self.heavy_keys + other.heavy_keys,
            [own & others for own, others in zip(self.unseen, other.unseen, strict=True)],
            self.with_nulls | other.with_nulls,
            self.beyond_floats | other.beyond_floats,
        )


@dataclass(frozen=True)
class Verdict:
    """What is known only once every slot has been counted."""

    unseen: list[Array]
    dtypes: dict[Hashable, Dtype]
    """Of the columns that hold nulls, which their declared types cannot."""


@dataclass(frozen=True)
class SlotResult(HoldsBuffers):
    """One slot's part of the result: frames, or else what it takes to build them."""

    device: str
    tally: Tally
    partition_rows: int
    frames: list[Frame]
    blocks: list[list[Block]]
    runs: list[Run]
    copied: list[list[Block]]

    def __sizeof__(self) -> int:
        held = sum(map(bytes_in, self.blocks + self.copied))
        held += sum(run.matches.nbytes for run in self.runs)
        return held + int(self.tally.size_bytes if self.frames else 0)


def match(schema: Schema, slots: int, partitions: int, pieces: Sequence[Piece]) -> SlotResult:
    sides = merged(schema, pieces)
    blocks, runs, unseen = find_matches(schema, slots, sides)
    copied = [sides[side].copied if schema.keeps[side] else [] for side in SIDES]
    limit_bytes, threads = schema.kernels.allowance()
    # Every thread may be building a partition, and Dask needs the other half to spill in.
    room_bytes = limit_bytes / threads / 2
    builder = Builder(schema, blocks, runs)
    rows, row_bytes = builder.rows, builder.row_bytes() if runs else 0
    each = max(ceil(rows / partitions), min(_FEWEST_ROWS, int(_MODEST_BYTES / (row_bytes + 1))), 1)

    def tally(waiting_bytes: float, heavy_keys: Counter[str]) -> Tally:
        types = builder.with_nulls, builder.beyond_floats
        return Tally(rows, rows * row_bytes, waiting_bytes, room_bytes, heavy_keys, unseen, *types)

    modest_bytes = max(_MODEST_GROWTH * sum(map(bytes_in, blocks)), _MODEST_BYTES)
    if rows * row_bytes <= min(modest_bytes, room_bytes / 2):
        frames = [builder.frame(start, min(start + each, rows)) for start in range(0, rows, each)]
        return SlotResult(schema.device, tally(0, Counter()), each, frames, [], [], copied)
    waiting = tally(each * (row_bytes + _ID_BYTES), _heavy_keys(schema, blocks, runs))
    return SlotResult(schema.device, waiting, each, [], blocks, runs, copied)


def _heavy_keys(schema: Schema, blocks: list[list[Block]], runs: list[Run]) -> Counter[str]:
    """The repeated keys that give most rows."""
    heavy_keys: Counter[str] = Counter()
    for run in runs:
        ids, rows = run.matches.heaviest(4 * _KEYS_NAMED)
        if not rows:
            continue
        own, cells = blocks[1 - run.matches.probing], dict[Hashable, list[str]]()
        for place, field in enumerate(schema.tables[LEFT].keys.fields):
            # A key that is compared in two parts is shown by the first.
            if field.name not in cells:
                column = schema.kernels.reader([block[place] for block in own]).take(ids)
                values = schema.frames.listed(field.codec.decode([column]))
                cells[field.name] = [f"{field.name}={value!r:.60}" for value in values]
        for *parts, count in zip(*cells.values(), rows, strict=True):
            heavy_keys[", ".join(parts)] += count
    return heavy_keys


def total(tallies: Sequence[Tally]) -> Tally:
    return reduce(Tally.__add__, tallies)


def judge(schema: Schema, partitions: int, tallies: Sequence[Tally]) -> Verdict:
    """Refuse a result that cannot fit, and give all its partitions the same types."""
    tally = total(tallies)
    if tally.waiting_bytes > tally.room_bytes:
        raise JoinbenchError(_refusal(tally, partitions))
    missing = [(1 - side,) for side in SIDES if tally.unseen[side].any()]
    dtypes: dict[Hashable, Dtype] = {}
    for output in schema.outputs:
        if output.name in tally.with_nulls or output.sides in missing:
            dtype = output.codec.dtype_with_nulls(output.name not in tally.beyond_floats)
            dtypes |= {} if dtype is output.codec.dtype else {output.name: dtype}
    return Verdict(tally.unseen, dtypes)


def _refusal(tally: Tally, partitions: int) -> str:
    size, largest, room = (
        format_bytes(int(each))
        for each in (tally.size_bytes, tally.waiting_bytes, tally.room_bytes)
    )
    lines = [
        f"The join would give {tally.rows:,} rows, about {size}, and was not built.",
        f"The largest of its {partitions} partitions would take {largest} to build, "
        f"and a worker's thread has room for {room}.",
    ]
    if tally.heavy_keys:
        keys = (f"{key} ({rows:,} rows)" for key, rows in tally.heavy_keys.most_common(_KEYS_NAMED))
        lines.append(f"The repeated keys that give most rows are {'; '.join(keys)}.")
        lines.append("Drop or aggregate the repeats on one side, or join on more columns.")
    lines.append("A larger result needs more workers, more memory, or inputs in more partitions.")
    return "\n".join(lines)


def partition(schema: Schema, slot: SlotResult, number: int, verdict: Verdict, *_: object) -> Frame:
    start = number * slot.partition_rows
    stop = min(start + slot.partition_rows, slot.tally.rows)
    if start >= stop:
        frame = schema.frames.empty(schema.meta)
    elif slot.frames:
        frame = slot.frames[number]
    else:
        frame = Builder(schema, slot.blocks, slot.runs).frame(start, stop)
    return _typed(frame, verdict)


def unmatched_copies(schema: Schema, slot: SlotResult, verdict: Verdict) -> Frame:
    """The partition for rows that went to every slot, and found a match in none."""
    runs = []
    for side in SIDES:
        if len(rows := np.flatnonzero(np.unpackbits(verdict.unseen[side]))):
            ids = ids_at(rows, lengths_of(slot.copied[side]))
            runs.append(Run(Unmatched(side, schema.kernels.to_device(ids))))
    if not runs:
        return _typed(schema.frames.empty(schema.meta), verdict)
    builder = Builder(schema, slot.copied, runs)
    return _typed(builder.frame(0, builder.rows), verdict)


def _typed(frame: Frame, verdict: Verdict) -> Frame:
    changes = {name: own for name, own in verdict.dtypes.items() if frame[name].dtype != own}
    return frame.astype(changes) if changes else frame
