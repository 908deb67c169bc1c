"""Joining partitions of one table, where they are, to the whole of a small one.

Nothing is surveyed or scattered first, so this is for joins whose shape is known beforehand.
"""

from collections.abc import Sequence

from joinbench_accelerator.exchange.shards import Shard
from joinbench_accelerator.frames.base import Frame
from joinbench_accelerator.frames.retyping import found_in, retyped
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.radix import result


def match(
    schema: Schema, leading: int, partitions: int, *frames: Sequence[Frame]
) -> result.SlotResult:
    """Given each side's partitions. Rows are in the order of the `leading` side."""
    true = retyped(schema, [found_in(schema, frames)])
    sides = [Shard(schema.device, label=None if true is schema else true) for _ in frames]
    blocks = [table.blocks_of(frames[table.side]) for table in true.tables]
    sides[leading].spread, sides[1 - leading].copied = blocks[leading], blocks[1 - leading]
    return result.match(schema, 1, partitions, [tuple(sides)], {leading: frames[leading]})


def join_partition(schema: Schema, leading: int, *frames: Frame) -> Frame:
    """Nothing waits for the other partitions, so a table of any size streams through."""
    slot = match(schema, leading, 1, *([frame] for frame in frames))
    return result.partition(schema, slot, 0, True, None)
