"""A slot's rows in amounts that can be matched at once: its buckets, split again if need be."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from joinbench_accelerator.columns import batches
from joinbench_accelerator.exchange.p2p.inbox import Slot
from joinbench_accelerator.exchange.p2p.reading import BucketRows
from joinbench_accelerator.exchange.p2p.spec import Stream, by_partition
from joinbench_accelerator.exchange.p2p.spill import Segment
from joinbench_accelerator.exchange.shards import by_hash
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES

_FEWEST_WAYS = 4
_STUCK_SHARE = 0.9
"""If one part of a bucket that has been split keeps this much of it, that is a single key."""


@dataclass(frozen=True)
class Bucket:
    sides: Sequence[BucketRows]
    used: int
    """The number of ways that its rows have been split by hash."""
    copied: int | None = None
    """If the other side is too large to hold, the side that each part of that one meets."""


class Splitter:
    def __init__(
        self, schema: Schema, slot: Slot, row_bytes: Sequence[int], check: Callable[[], None]
    ) -> None:
        self._slot, self._row_bytes, self._check = slot, row_bytes, check
        self._schema, self._most_bytes = schema, slot.spec.bucket_bytes

    def buckets(self) -> Iterator[Bucket]:
        spec, slot = self._slot.spec, self._slot
        for number in range(spec.buckets):
            sides = [BucketRows(slot, slot.segments[Stream(side)], number) for side in SIDES]
            yield from self._fitting(Bucket(sides, spec.slots * spec.buckets), None)

    def spread(self, side: int) -> Iterator[BucketRows]:
        """A side's rows that were not hashed, in parts."""
        spec, segments = self._slot.spec, self._slot.segments[Stream(side, "spread")]
        for number in range(spec.buckets):
            rows = BucketRows(self._slot, segments, number)
            yield from self.parts(rows, side, spec.slots * spec.buckets)

    def _sizes_bytes(self, bucket: Bucket) -> list[int]:
        """From the tables' means. The sizes of buffers differ between attempts."""
        return [len(bucket.sides[side]) * self._row_bytes[side] for side in SIDES]

    def _fitting(self, bucket: Bucket, parent_bytes: int | None) -> Iterator[Bucket]:
        sizes = self._sizes_bytes(bucket)
        small = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
        is_stuck = parent_bytes is not None and sum(sizes) > _STUCK_SHARE * parent_bytes
        # The repeats of a key are seen only if they meet.
        may_stream = not self._schema.query.unique[1 - small]
        if sum(sizes) <= self._most_bytes or (is_stuck and not may_stream):
            yield from [bucket] if any(sizes) else []
        elif may_stream and (is_stuck or sizes[small] <= self._most_bytes / 2):
            yield replace(bucket, copied=small)
        else:
            ways = self._ways(sum(sizes))
            halves = [self._split(side_rows, bucket.used, ways) for side_rows in bucket.sides]
            for sides in zip(*halves, strict=True):
                yield from self._fitting(Bucket(sides, bucket.used * ways), sum(sizes))

    def parts(self, rows: BucketRows, side: int, used: int = 1) -> Iterator[BucketRows]:
        """Of any keys, even of one: it splits them by the partitions that they came from."""
        size_bytes = len(rows) * self._row_bytes[side]
        if size_bytes <= self._most_bytes or not self._is_mixed(rows):
            yield from [rows] if size_bytes else []
            return
        ways = self._ways(2 * size_bytes)
        for part in self._split(rows, used, ways, by_partition):
            yield from self.parts(part, side, used * ways)

    def _is_mixed(self, rows: BucketRows) -> bool:
        """Whether they are from several partitions. One partition's rows are known to fit."""
        columns: Iterator[Any] = (block[-1] for block in rows.blocks(only_keys=True))
        ends = ((column.values.min(), column.values.max()) for column in columns)
        return len({int(end) for pair in ends for end in pair}) > 1

    def _ways(self, size_bytes: int) -> int:
        wanted = max(ceil(2 * size_bytes / self._most_bytes), _FEWEST_WAYS)
        return min(wanted, self._schema.tuning.most_buckets)

    def _split(
        self, rows: BucketRows, used: int, ways: int, scatter: Callable[..., Any] = by_hash
    ) -> list[BucketRows]:
        """It goes back to the file, a bucketful at a time."""
        segments = []
        for blocks in batches(rows.blocks(), self._most_bytes / 4):
            self._check()
            block, bounds = scatter(self._schema.row_format, blocks, used, ways)
            segments.append(Segment(bounds, self._slot.spilled(block, bounds)))
        return [BucketRows(self._slot, segments, way) for way in range(ways)]
