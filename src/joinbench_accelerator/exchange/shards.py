"""The phase that moves rows: each task splits what it has into a piece for each of several slots.

With many slots this is done in stages, each of which fixes one digit of a row's slot.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil, prod

from joinbench_accelerator.columns import Array, Block, bytes_in, concat, cut, rows_in
from joinbench_accelerator.exchange.filtering import passing
from joinbench_accelerator.frames.base import Frame
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.kernels.gpu.sending import HoldsBuffers
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.plan.strategy import NO_HOT_KEYS, Strategy


@dataclass
class Shard(HoldsBuffers):
    """One side's rows."""

    device: str
    hashed: list[Block] = field(default_factory=list)
    bounds: list[Array] = field(default_factory=list)
    """For each hashed block, the row at which each bucket starts."""
    places: list[int] = field(default_factory=list)
    """Where their order is kept: for each hashed block, the first partition that it is from."""
    spread: list[Block] = field(default_factory=list)
    copied: list[Block] = field(default_factory=list)
    """Every slot ends up with the same rows here, in the same order."""
    schema: Schema | None = None
    """The strategy's."""
    has_travelled: bool = False

    def __reduce__(self) -> tuple[type["Shard"], tuple[object, ...]]:
        return Shard, (
            self.device,
            self.hashed,
            self.bounds,
            self.places,
            self.spread,
            self.copied,
            self.schema,
            True,
        )

    def __sizeof__(self) -> int:
        return bytes_in(self.blocks)

    @property
    def blocks(self) -> list[Block]:
        """In the order by which ids are counted."""
        return self.copied + self.spread + self.hashed


Piece = tuple[Shard, ...]
"""A shard of each side, or none."""


def no_piece(*_awaited: object) -> Piece:
    return ()


def merged(schema: Schema, pieces: Sequence[Piece]) -> list[Shard]:
    sides = [Shard(schema.device) for _ in SIDES]
    for piece in pieces:
        for side, shard in zip(sides, piece, strict=False):
            side.hashed += shard.hashed
            side.bounds += shard.bounds
            side.places += shard.places
            side.spread += shard.spread
            side.copied += shard.copied
            side.schema = shard.schema
            if shard.has_travelled:
                schema.kernels.received(shard.hashed)
    return sides


def split(
    schema: Schema, strategy: Strategy, fanouts: Sequence[int], home: int, *frames: Sequence[Frame]
) -> list[Piece]:
    """The first stage, given each side's partitions."""
    schema, sides = strategy.schema or schema, []
    for table, own in zip(schema.tables, frames, strict=True):
        blocks = passing(schema, table.blocks_of(own), strategy.blooms[table.side])
        if strategy.broadcast is None:
            sides.append(Shard(schema.device, hashed=blocks))
        elif strategy.broadcast == table.side:
            sides.append(Shard(schema.device, copied=blocks))
        else:
            sides.append(Shard(schema.device, spread=blocks))
    return relay(schema, strategy, fanouts, 0, home, [tuple(sides)])


def relay(
    schema: Schema,
    strategy: Strategy,
    fanouts: Sequence[int],
    stage: int,
    home: int,
    pieces: Sequence[Piece],
) -> list[Piece]:
    """Any stage. `home` is the way that leads back to this task's own slot."""
    schema = strategy.schema or schema
    ways, used, kernels = fanouts[stage], prod(fanouts[:stage]), schema.kernels
    each = strategy.buckets if stage == len(fanouts) - 1 else 1
    hot = NO_HOT_KEYS if stage else strategy.hot

    def parts_of(side: int, shard: Shard) -> list[Shard]:
        parts = [Shard(shard.device, schema=strategy.schema) for _ in range(ways)]
        spread, copied = shard.spread, shard.copied
        if shard.hashed:
            block, bounds = kernels.scatter(shard.hashed, schema.keys, used, ways * each, hot)
            for way, part in enumerate(parts):
                own = bounds[way * each : (way + 1) * each + 1]
                part.hashed = cut([block], own[0], own[-1])
                part.bounds = [own - own[0]] * len(part.hashed)
            hot_rows = [cut([block], bounds[-3], bounds[-2]), cut([block], bounds[-2], bounds[-1])]
            spread, copied = spread + hot_rows[side], copied + hot_rows[1 - side]

        if len(copied) > 1:
            copied = [[concat(columns, kernels.empty) for columns in zip(*copied, strict=True)]]
        for part in parts:
            part.copied = copied
        if spread and strategy.deals[side]:
            block, bounds = kernels.deal(spread, ways)
            for way, part in enumerate(parts):
                part.spread = cut([block], bounds[way], bounds[way + 1])
        else:
            parts[home].spread = spread
        return parts

    made = list(zip(*map(parts_of, SIDES, merged(schema, pieces)), strict=True))
    leaving = made[:home] + made[home + 1 :]
    kernels.expect(sum(bytes_in(shard.hashed) for piece in leaving for shard in piece))
    return made


def in_small_buckets(
    schema: Schema, used: int, sides: Sequence[Shard], building: int
) -> Sequence[Shard]:
    """One scatter shares its buckets among all the slots, which may leave each too few."""
    tuning, shard = schema.tuning, sides[building]
    rows, buckets = rows_in(shard.hashed), max(map(len, shard.bounds), default=2) - 1
    ways = min(ceil(rows / tuning.bucket_rows), tuning.most_buckets)
    if rows <= buckets * tuning.most_bucket_rows or ways < 2 * buckets:
        return sides

    def scattered(side: Shard) -> Shard:
        block, bounds = by_hash(schema, side.hashed, schema.keys, used, ways)
        return replace(side, hashed=[block], bounds=[bounds])

    return [scattered(side) if side.hashed else side for side in sides]


def by_hash(
    schema: Schema, blocks: Sequence[Block], keys: int, used: int, ways: int
) -> tuple[Block, Array]:
    """As `Kernels.scatter` with no hot keys, and so without their two buckets."""
    block, bounds = schema.kernels.scatter(blocks, keys, used, ways, NO_HOT_KEYS)
    return block, bounds[:-2]
