"""Joining each partition of one table, where it is made, to the whole of a small one.

Nothing waits for the other partitions, so a table of any size streams through.
"""

from joinbench.radix import result
from joinbench.radix.backend import Frame
from joinbench.radix.exchange import Shard
from joinbench.radix.retyping import found_in, retyped
from joinbench.radix.schema import Schema


def join_partition(schema: Schema, leading: int, *frames: Frame) -> Frame:
    """Rows are in the order of the `leading` side."""
    schema = retyped(schema, [found_in(schema, [[own] for own in frames])])
    sides = [Shard(schema.device), Shard(schema.device)]
    sides[leading].spread = schema.tables[leading].blocks(frames[leading])
    sides[1 - leading].copied = schema.tables[1 - leading].blocks(frames[1 - leading])
    slot = result.match(schema, 1, 1, [tuple(sides)])
    return result.partition(schema, slot, 0, True, result.judge(schema, 1, [slot.tally]))
