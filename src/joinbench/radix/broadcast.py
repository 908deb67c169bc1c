"""Joining partitions of one table, where they are, to the whole of a small one.

Nothing is surveyed or scattered first, so this is for joins whose shape is known beforehand.
"""

from collections.abc import Sequence

from joinbench.radix import result
from joinbench.radix.backend import Frame
from joinbench.radix.exchange import Shard
from joinbench.radix.retyping import found_in, retyped
from joinbench.radix.schema import Schema


def match(
    schema: Schema, leading: int, partitions: int, *frames: Sequence[Frame]
) -> result.SlotResult:
    """Given each side's partitions. Rows are in the order of the `leading` side."""
    true = retyped(schema, [found_in(schema, frames)])
    sides = [Shard(schema.device, schema=None if true is schema else true) for _ in frames]
    blocks = [table.blocks_of(frames[table.side]) for table in true.tables]
    sides[leading].spread, sides[1 - leading].copied = blocks[leading], blocks[1 - leading]
    return result.match(schema, 1, partitions, [tuple(sides)], {leading: frames[leading]})


def join_partition(schema: Schema, leading: int, *frames: Frame) -> Frame:
    """Nothing waits for the other partitions, so a table of any size streams through."""
    slot = match(schema, leading, 1, *([own] for own in frames))
    return result.partition(schema, slot, 0, True, None)
