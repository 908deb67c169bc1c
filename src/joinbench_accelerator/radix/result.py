"""The last phases: size each slot's share of the result, judge the whole, and build partitions.

A share that is about as large as its inputs is built at once, while they are still in the cache.
A larger one waits, as matches, until every slot has been counted and the result is known to fit.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from math import ceil

from dask.utils import format_bytes

from joinbench_accelerator.columns import Array, Block, bytes_in, lengths_of
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.filtering import passing_copies
from joinbench_accelerator.exchange.shards import Shard
from joinbench_accelerator.frames.base import Dtype, Frame
from joinbench_accelerator.frames.schema import Output, Schema
from joinbench_accelerator.kernels.gpu.sending import HoldsBuffers
from joinbench_accelerator.plan.arguments import BadMerge
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDE_NAMES, SIDES
from joinbench_accelerator.plan.strategy import may_filter
from joinbench_accelerator.radix.building import Builder, sides_in
from joinbench_accelerator.radix.flags import ids_flagged
from joinbench_accelerator.radix.matching import MatchRun, Unmatched, find_matches, find_repeats
from joinbench_accelerator.radix.moving import Piece, merged

_FEWEST_ROWS = 2**7
"""A small share is not cut up, so that `head` finds rows in the first partition."""
_MODEST_GROWTH = 4
_MODEST_BYTES = 16 * 2**20
ID_BYTES = 16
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
    inexact: set[Hashable]
    """Columns that a narrower type might round: see `Output.fits`."""
    origins: set[tuple[int, ...]]
    """See `sides_in`."""
    repeats: list[list[str]]
    """For each side that must not repeat a key, some that it does."""
    schema: Schema | None
    """The `Decision`'s."""
    blank_dtypes: dict[Hashable, Dtype] = field(default_factory=dict)
    slots: int = 1
    """For one slot's, of how many."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.size_bytes + other.size_bytes,
            max(self.waiting_bytes, other.waiting_bytes),
            min(self.room_bytes, other.room_bytes),
            self.heavy_keys + other.heavy_keys,
            [ours & others for ours, others in zip(self.unseen, other.unseen, strict=True)],
            self.with_nulls | other.with_nulls,
            self.inexact | other.inexact,
            self.origins | other.origins,
            [ours or others for ours, others in zip(self.repeats, other.repeats, strict=True)],
            self.schema,
            self.blank_dtypes | other.blank_dtypes,
        )


@dataclass(frozen=True)
class Ruling:
    """What is known only once every slot has been counted."""

    unseen: list[Array]
    dtypes: dict[Hashable, Dtype]
    """Of the columns to which pandas gives another type than the declared one, for these rows."""
    blank_dtypes: dict[Hashable, Dtype]
    """For columns of unknown categories, in a partition that has none."""


@dataclass(frozen=True)
class SlotResult(HoldsBuffers):
    """One slot's part of the result: frames, or else what it takes to build them."""

    device: str
    tally: Tally
    partition_rows: int
    frames: list[Frame]
    blocks: list[list[Block]]
    runs: list[MatchRun]
    copied: list[list[Block]]

    def __sizeof__(self) -> int:
        held = sum(map(bytes_in, self.blocks + self.copied))
        held += sum(run.matches.nbytes for run in self.runs)
        return held + int(self.tally.size_bytes if self.frames else 0)


def match(
    schema: Schema,
    slots: int,
    partitions: int,
    pieces: Sequence[Piece],
    inputs: Mapping[int, Sequence[Frame]] | None = None,
) -> SlotResult:
    """`inputs` is as for `Builder`."""
    sides = merged(schema, pieces)
    schema = (true := sides[0].label) or schema
    repeats = [
        repeated_keys(schema, slots, side, sides[side]) if schema.query.unique[side] else []
        for side in SIDES
    ]
    for side in filter(partial(may_filter, schema.query), SIDES):
        passed = passing_copies(schema.row_format, sides[side].spread, sides[1 - side].copied)
        if passed is not sides[side].spread:
            sides[side].spread, inputs = passed, None
    blocks, runs, unseen = find_matches(schema, slots, sides)
    copied = [sides[side].copied if schema.keeps[side] else [] for side in SIDES]
    builder, most_bytes = Builder(schema, blocks, runs, inputs), room_bytes(schema)
    rows, row_bytes = builder.rows, builder.row_bytes() if runs else 0
    each = partition_rows(rows, partitions)
    blanks = schema.blank_dtypes(LEFT, blocks[LEFT]) | schema.blank_dtypes(RIGHT, blocks[RIGHT])

    def tally(waiting_bytes: float, heavy: Counter[str]) -> Tally:
        rest = unseen, builder.with_nulls, builder.inexact, sides_in(schema, runs), repeats
        return Tally(
            rows, rows * row_bytes, waiting_bytes, most_bytes, heavy, *rest, true, blanks, slots
        )

    modest_bytes = max(_MODEST_GROWTH * sum(map(bytes_in, blocks)), _MODEST_BYTES)
    if rows * row_bytes <= min(modest_bytes, _share_bytes(schema) / 2):
        frames = [builder.frame(start, min(start + each, rows)) for start in range(0, rows, each)]
        return SlotResult(schema.device, tally(0, Counter()), each, frames, [], [], copied)
    waiting_bytes = each * (row_bytes + ID_BYTES)
    is_large = waiting_bytes > most_bytes / 16
    waiting = tally(waiting_bytes, heavy_keys(schema, blocks, runs if is_large else []))
    return SlotResult(schema.device, waiting, each, [], blocks, runs, copied)


def _share_bytes(schema: Schema) -> float:
    limit_bytes, threads = schema.kernels.allowance()
    # Every thread may be building a partition, and Dask needs the other half to spill in.
    return limit_bytes / threads / 2


def room_bytes(schema: Schema) -> float:
    """For a partition of the result."""
    return schema.kernels.allowance()[0] if schema.query.replaces_dask else _share_bytes(schema)


def partition_rows(rows: int, partitions: int) -> int:
    """Their width plays no part, or the order of rows would depend on the columns computed."""
    return max(ceil(rows / partitions), _FEWEST_ROWS)


def heavy_keys(schema: Schema, blocks: list[list[Block]], runs: list[MatchRun]) -> Counter[str]:
    """The repeated keys that give most rows."""
    found: Counter[str] = Counter()
    for run in runs:
        ids, rows = run.matches.heaviest(4 * _KEYS_NAMED)
        side = 1 - run.matches.probing
        for key, count in zip(_keys_at(schema, side, blocks[side], ids), rows, strict=True):
            found[key] += count
    return found


def repeated_keys(schema: Schema, slots: int, side: int, shard: Shard) -> list[str]:
    found = find_repeats(schema, slots, side, shard)
    return _keys_at(schema, side, shard.blocks, found[0].heaviest(_KEYS_NAMED)[0]) if found else []


def _keys_at(schema: Schema, side: int, blocks: list[Block], ids: Array) -> list[str]:
    """Of some rows, for a message."""
    cells: dict[Hashable, list[str]] = {}
    for place, key in enumerate(schema.tables[side].keys.fields if len(ids) else ()):
        # A key that is compared in two parts is shown by the first.
        if key.name not in cells:
            column = schema.kernels.reader([block[place] for block in blocks]).take(ids)
            values = schema.frames.listed(key.codec.decode([column]))
            cells[key.name] = [f"{key.name}={value!r:.60}" for value in values]
    return list(map(", ".join, zip(*cells.values(), strict=True)))


def total(tallies: Sequence[Tally]) -> Tally:
    return reduce(Tally.__add__, tallies)


def judge(schema: Schema, partitions: int | None, tallies: Sequence[Tally]) -> Ruling:
    """Refuse a result that cannot fit, and give all its partitions the same types."""
    tally = total(tallies)
    schema = tally.schema or schema
    faults = [
        f"validate asks for unique keys in the {side} table, and it repeats {'; '.join(keys)}."
        for side, keys in zip(SIDE_NAMES, tally.repeats, strict=True)
        if keys
    ]
    if faults:
        raise BadMerge(*faults)
    if tally.waiting_bytes > tally.room_bytes:
        raise JoinbenchError(_refusal(tally, partitions))
    alone = {(side,) for side in SIDES if tally.unseen[side].any()}
    missing = [(1 - side,) for (side,) in alone]
    dtypes: dict[Hashable, Dtype] = {}
    for output in schema.outputs:
        dtype = output.codec.dtype
        fits = output.name not in tally.inexact
        if output.name in tally.with_nulls or output.sides in missing:
            dtype = output.codec.dtype_with_nulls(fits)
        if dtype is output.codec.dtype and output.side_dtypes:
            if output.unit_dtypes:
                # A right row that has a partner has the left's time, which fits.
                dtype = output.unit_dtypes[schema.keeps[RIGHT] and not fits]
            dtype = _key_type(output, output.side_dtypes, dtype, tally.origins | alone)
        dtypes |= {} if dtype is output.codec.dtype else {output.name: dtype}
    return Ruling(tally.unseen, dtypes, tally.blank_dtypes)


def _key_type(
    key: Output, dtypes: Mapping[int, Dtype], common: Dtype, origins: set[tuple[int, ...]]
) -> Dtype:
    """pandas finds a common type only if the key has to take values from both sides."""
    if all(key.sides[0] in sides for sides in origins):
        return dtypes[key.sides[0]]
    return next((dtypes[side] for side in (LEFT, RIGHT) if origins == {(side,)}), common)


def _refusal(tally: Tally, partitions: int | None) -> str:
    size, largest, room = (
        format_bytes(int(each))
        for each in (tally.size_bytes, tally.waiting_bytes, tally.room_bytes)
    )
    whole, count = ("The join", f"{partitions} ") if partitions else ("One share of the join", "")
    lines = [
        f"{whole} would give {tally.rows:,} rows, about {size}, and was not built.",
        f"The largest of its {count}partitions would take {largest} to build, "
        f"and a worker's thread has room for {room}.",
    ]
    if not partitions and (slots := tally.slots) > 1:
        lines.append(f"If all {slots} shares are alike, the join has {slots * tally.rows:,} rows.")
    if tally.heavy_keys:
        keys = (f"{key} ({rows:,} rows)" for key, rows in tally.heavy_keys.most_common(_KEYS_NAMED))
        lines.append(f"The repeated keys that give most rows are {'; '.join(keys)}.")
        lines.append("Drop or aggregate the repeats on one side, or join on more columns.")
    lines.append("A larger result needs more workers, more memory, or inputs in more partitions.")
    return "\n".join(lines)


def partition(
    schema: Schema,
    slot: SlotResult,
    number: int,
    is_last: bool,
    ruling: Ruling | None,
    *_: object,
) -> Frame:
    """The last also has the rows that went to every slot, and that all of them have to judge.

    With no ruling, the slot is judged alone.
    """
    ruling = ruling or judge(schema, None, [slot.tally])
    schema, frames = slot.tally.schema or schema, []
    start = number * slot.partition_rows
    stop = min(start + slot.partition_rows, slot.tally.rows)
    if start < stop and slot.frames:
        frames.append(slot.frames[number])
    elif start < stop:
        frames.append(Builder(schema, slot.blocks, slot.runs).frame(start, stop))
    if is_last and (runs := list(_copies(schema, slot, ruling))):
        builder = Builder(schema, slot.copied, runs)
        frames.append(builder.frame(0, builder.rows))
    return finished(schema, frames, ruling)


def finished(schema: Schema, frames: list[Frame], ruling: Ruling) -> Frame:
    """One partition, of any number of frames."""
    typed = [
        _typed(frame, ruling) for frame in frames or [schema.frames.empty(schema.unindexed_meta)]
    ]
    return schema.indexed(schema.frames.concat(typed) if typed[1:] else typed[0])


def _copies(schema: Schema, slot: SlotResult, ruling: Ruling) -> Iterator[MatchRun]:
    for side in SIDES:
        lengths, is_set = lengths_of(slot.copied[side]), not schema.query.is_semi
        if len(ids := ids_flagged(schema.kernels, lengths, ruling.unseen[side], is_set)):
            yield MatchRun(Unmatched(side, ids))


def _typed(frame: Frame, ruling: Ruling) -> Frame:
    changes = {name: dtype for name, dtype in ruling.dtypes.items() if frame[name].dtype != dtype}
    for name, dtype in ruling.blank_dtypes.items():
        if frame[name].cat.categories.empty:
            changes[name] = dtype
    return frame.astype(changes) if changes else frame
