"""Counting a slot's result from its keys alone, and later building any range of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise
from math import ceil
from operator import and_
from typing import Any

import numpy as np
from dask.utils import format_bytes

from joinbench_accelerator.columns import (
    Array,
    Block,
    Fixed,
    lengths_of,
    rows_in,
)
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.filtering import taken
from joinbench_accelerator.exchange.p2p.inbox import Slot
from joinbench_accelerator.exchange.p2p.reading import BucketRows, ids_in_order
from joinbench_accelerator.exchange.p2p.spec import Stream
from joinbench_accelerator.exchange.shards import Shard, by_hash
from joinbench_accelerator.frames.base import Frame
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.radix import as_dask, result
from joinbench_accelerator.radix.buckets import Bucket, Splitter
from joinbench_accelerator.radix.building import Builder, lacks, sides_in
from joinbench_accelerator.radix.flags import NO_FLAGS, ids_flagged
from joinbench_accelerator.radix.matching import MatchRun, Unmatched, find_matches
from joinbench_accelerator.radix.result import Tally

_BUCKETS_IN_CACHE = 8
_SNAPPING_SHARE = 0.25
"""A partition's end moves by up to this share of its rows, to spare reading a bucket twice."""


@dataclass(frozen=True)
class Counted:
    bucket: Bucket
    rows: int
    unseen: Array | None = None
    """If its result is not of matches: flags for the copied side's rows that match nothing."""


class SlotJoin:
    def __init__(
        self,
        schema: Schema,
        slot: Slot,
        row_bytes: Sequence[int],
        split_by: Sequence[int],
        check: Callable[[], None],
    ) -> None:
        """Counts it. `row_bytes` are the means of each side, and `split_by` stand in for them in
        all that decides the order of rows.
        """
        self._schema, self._check, self._row_bytes = schema, check, row_bytes
        self._splitter = Splitter(schema, slot, split_by, check)
        self._counted: list[Counted] = []
        self.row_bytes = sum(row_bytes[side] for side in _shown_sides(self._schema))
        room_bytes, no_bits = result.room_bytes(self._schema), [NO_FLAGS] * 2
        self.tally = Tally(
            0, 0, 0, room_bytes, Counter(), no_bits, set(), set(), set(), [[], []], None
        )
        self._copies = [
            _only(side, BucketRows(slot, slot.segments[Stream(side, "copied")], 0))
            for side in SIDES
        ]
        for side, copies in enumerate(self._copies):
            self._note_repeats(copies)
            self.tally.unseen[side] = self._stream(copies, side, self._splitter.spread(1 - side))
        for bucket in self._splitter.buckets():
            if self._note_repeats(bucket):
                break
            if (small := bucket.copied) is None:
                self._count(bucket)
                continue
            parts = self._splitter.parts(bucket.sides[1 - small], 1 - small)
            if len(unseen := self._stream(bucket, small, parts)):
                self._add(*self._lone(small, bucket.sides[small], unseen))

    def _note_repeats(self, bucket: Bucket) -> bool:
        repeats = self.tally.repeats
        for side in filter(self._schema.query.unique.__getitem__, SIDES):
            repeats[side] = repeats[side] or self._repeated_keys(bucket, side)
        return any(repeats)

    def _repeated_keys(self, bucket: Bucket, side: int) -> list[str]:
        """Ever more rows are looked at, since one key's may be too many to hold."""
        blocks: list[Block] = []

        def look() -> list[str]:
            shard = _hashed(self._schema, blocks, bucket.used, 1)
            return result.repeated_keys(self._schema, bucket.used, side, shard)

        for block in bucket.sides[side].blocks(only_keys=True):
            blocks.append(block)
            if len(blocks).bit_count() == 1 and (found := look()):
                return found
        return look()

    def _count(self, bucket: Bucket) -> list[Array]:
        """Gives each side's copied rows that match nothing in it."""
        self._check()
        schema, keys = self._schema, [list(side.blocks(only_keys=True)) for side in bucket.sides]
        if bucket.copied is not None:
            keys[bucket.copied] = _keys_in_order(schema, keys[bucket.copied])
        blocks, runs, unseen = find_matches(schema, bucket.used, _shards(schema, bucket, keys))
        rows = sum(run.matches.rows for run in runs)
        if rows * self.row_bytes > self.tally.room_bytes / 16:
            self.tally.heavy_keys.update(result.heavy_keys(schema, blocks, runs))
        self._add(Counted(bucket, rows), runs)
        return unseen

    def _stream(self, bucket: Bucket, small: int, parts: Iterable[BucketRows]) -> Array:
        """Of the other side, past the bucket's small one. Gives the `flags` of its lone rows."""
        rows = bucket.sides[small]
        if (size_bytes := len(rows) * self._row_bytes[small]) > self.tally.room_bytes / 2:
            key = next(iter(self._repeated_keys(bucket, small)), "A key")
            raise JoinbenchError(
                f"{key} has at least {format_bytes(size_bytes)} of rows in each table, and a "
                f"worker's thread has room for {format_bytes(int(self.tally.room_bytes / 2))}. "
                "Drop or aggregate the repeats on one side, or join on more columns."
            )
        meetings = [replace(bucket, sides=(rows, part)[:: 1 - 2 * small]) for part in parts]
        if not meetings and not len(rows):
            return NO_FLAGS
        return reduce(and_, (self._count(meeting)[small] for meeting in meetings or [bucket]))

    def _lone(self, side: int, rows: BucketRows, unseen: Array) -> tuple[Counted, list[MatchRun]]:
        run = _alone(self._schema, side, unseen, len(rows))
        return Counted(_only(side, rows), run.matches.rows, unseen), [run]

    def lone_copies(self, unseen: Sequence[Array]) -> Iterator[Frame]:
        """Of the rows that every slot has, those that the join gives with no partner."""
        for side, copies in enumerate(self._copies):
            if len(unseen[side]):
                counted, _ = self._lone(side, copies.sides[side], unseen[side])
                if counted.rows:
                    yield self._builder(counted).frame(0, counted.rows)

    def _add(self, counted: Counted, runs: list[MatchRun]) -> None:
        if counted.rows:
            self._counted.append(counted)
            lacking = [(side,) for side in SIDES if lacks(self._schema, runs, side)]
            outputs = self._schema.outputs
            self.tally.with_nulls.update(
                output.name for output in outputs if output.sides in lacking
            )
            self.tally.origins.update(sides_in(self._schema, runs))
            rows = self.tally.rows + counted.rows
            self.tally = replace(self.tally, rows=rows, size_bytes=rows * self.row_bytes)

    def frames(self, number: int, partitions: int) -> Iterator[Frame]:
        """The parts of one of so many even partitions."""
        ends = list(accumulate((counted.rows for counted in self._counted), initial=0))
        each = result.partition_rows(ends[-1], partitions)
        start, stop = (_snapped(at * each, ends, each) for at in (number, number + 1))
        size_bytes = 0.0
        for counted, (first, last) in zip(self._counted, pairwise(ends), strict=True):
            if rows := range(max(start, first) - first, min(stop, last) - first):
                self._check()
                builder = self._builder(counted)
                # The count went by mean lengths, and the text that repeats may be the longest.
                if (
                    size_bytes := size_bytes + len(rows) * builder.row_bytes()
                ) > self.tally.room_bytes:
                    found = replace(self.tally, rows=stop - start, size_bytes=size_bytes)
                    result.judge(self._schema, None, [replace(found, waiting_bytes=size_bytes)])
                yield builder.frame(rows.start, rows.stop)

    def _builder(self, counted: Counted) -> Builder:
        schema, bucket = self._schema, counted.bucket
        loaded = [list(side.blocks()) for side in bucket.sides]
        shards = _shards(schema, bucket, [_keys_in_order(schema, side) for side in loaded])
        if counted.unseen is None or bucket.copied is None:
            matched, runs, _ = find_matches(schema, bucket.used, shards)
        else:
            matched, rows = [shard.blocks for shard in shards], len(bucket.sides[bucket.copied])
            runs = [_alone(schema, bucket.copied, counted.unseen, rows)]
        places = [[block[-1] for block in side] for side in matched]
        readers = [schema.kernels.reader(columns) if columns else None for columns in places]
        keys = schema.keys
        blocks = [[[*block[:keys], *block[keys + 1 :]] for block in side] for side in loaded]
        return Builder(schema, blocks, [MatchRun(_AsLoaded(run.matches, readers)) for run in runs])


def joined_as_dask(schema: Schema, slot: Slot, bucket: int) -> as_dask.Joined:
    keys, sides = schema.keys, []
    for side in SIDES:
        loaded = list(BucketRows(slot, slot.segments[Stream(side)], bucket).blocks())
        blocks = [[*block[:keys], *block[keys + 1 : -1]] for block in loaded]
        sides.append(
            taken(schema.kernels, blocks, ids_in_order(schema.row_format, loaded)) if loaded else []
        )
    return as_dask.Joined.of(schema, sides)


def _only(side: int, rows: BucketRows) -> Bucket:
    """These, as the copied side."""
    return Bucket((rows, BucketRows(rows.slot, [], 0))[:: 1 - 2 * side], 1, side)


def _shown_sides(schema: Schema) -> set[int]:
    return {side for output in schema.outputs for side in output.sides}


def _snapped(row: int, ends: list[int], each: int) -> int:
    nearest = min(ends, key=lambda end: abs(end - row))
    return nearest if abs(nearest - row) <= _SNAPPING_SHARE * each else min(row, ends[-1])


def _alone(schema: Schema, side: int, unseen: Array, rows: int) -> MatchRun:
    """The copied rows that the join gives with no partner."""
    ids = ids_flagged(schema.kernels, [rows], unseen, not schema.query.is_semi)
    return MatchRun(Unmatched(side, ids))


def _shards(schema: Schema, bucket: Bucket, sides: list[list[Block]]) -> list[Shard]:
    if bucket.copied is None:
        ways = ceil(min(map(rows_in, sides)) / schema.tuning.bucket_rows)
        return [_hashed(schema, side, bucket.used, ways) for side in sides]
    return [
        Shard(schema.device, copied=blocks)
        if side == bucket.copied
        else Shard(schema.device, spread=blocks)
        for side, blocks in enumerate(sides)
    ]


def _hashed(schema: Schema, blocks: list[Block], used: int, ways: int) -> Shard:
    tuning = schema.tuning
    if ways <= min(_BUCKETS_IN_CACHE, tuning.most_bucket_rows / tuning.bucket_rows):
        return Shard(
            schema.device, blocks, [np.array([0, length]) for length in lengths_of(blocks)]
        )
    ways = min(ways, tuning.most_buckets)
    block, bounds = by_hash(schema.row_format, blocks, used, ways)
    return Shard(schema.device, [block], [bounds])


def _keys_in_order(schema: Schema, blocks: list[Block]) -> list[Block]:
    """Followed by their ids as loaded."""
    if not blocks:
        return []
    ids = ids_in_order(schema.row_format, blocks)
    (keys,) = taken(schema.kernels, [block[: schema.keys] for block in blocks], ids)
    return [[*keys, Fixed(ids.view(np.uint64))]]


class _AsLoaded:
    """Matches of keys, with the ids of their rows as loaded. So no other column is moved twice."""

    def __init__(self, matches: Any, readers: Sequence[Any]) -> None:
        self._matches = matches
        self._readers = readers[matches.probing], readers[1 - matches.probing]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._matches, name)

    def pairs(self, start: int, stop: int) -> tuple[Array, ...]:
        return tuple(
            reader.take(ids).values.view(np.int64) if reader else ids
            for reader, ids in zip(self._readers, self._matches.pairs(start, stop), strict=True)
        )
