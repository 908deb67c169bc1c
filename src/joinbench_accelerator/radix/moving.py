"""The steps that move a join's rows: the exchange, once for each side."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from joinbench_accelerator.columns import rows_in
from joinbench_accelerator.exchange import shards
from joinbench_accelerator.exchange.filtering import passing
from joinbench_accelerator.exchange.shards import Routing, Shard, by_hash, gathered
from joinbench_accelerator.exchange.sharing import is_seated_in
from joinbench_accelerator.frames.base import Frame
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.radix.survey import Decision

Piece = tuple[Shard, ...]
"""A shard of each side, or none. Each has the `Decision.schema` as its label."""


def no_piece(*_awaited: object) -> Piece:
    return ()


def merged(schema: Schema, pieces: Sequence[Piece]) -> list[Shard]:
    return [gathered(schema.device, (piece[side] for piece in pieces if piece)) for side in SIDES]


def split(
    schema: Schema, decision: Decision, fanouts: Sequence[int], home: int, *frames: Sequence[Frame]
) -> list[Piece]:
    """The first stage, given each side's partitions."""
    schema, sides = decision.schema or schema, []
    for side, table in enumerate(schema.tables):
        blocks = passing(schema.row_format, table.blocks_of(frames[side]), decision.blooms[side])
        sides.append(shards.split(_routing(schema, decision, fanouts, side), home, blocks))
    return list(zip(*sides, strict=True))


def relay(
    schema: Schema,
    decision: Decision,
    fanouts: Sequence[int],
    stage: int,
    home: int,
    pieces: Sequence[Piece],
) -> list[Piece]:
    schema = decision.schema or schema
    sides = [
        shards.relay(_routing(schema, decision, fanouts, side), stage, home, shard)
        for side, shard in enumerate(merged(schema, pieces))
    ]
    return list(zip(*sides, strict=True))


def _routing(schema: Schema, decision: Decision, fanouts: Sequence[int], side: int) -> Routing:
    strategy, (words, spread_sides) = decision.strategy, decision.strategy.hot
    routing = Routing(
        schema.row_format,
        fanouts,
        hot=(words, spread_sides ^ side),
        deals=strategy.deals[side],
        buckets=strategy.buckets,
        label=decision.schema,
        is_shared=is_seated_in(decision.reaches),
    )
    if strategy.broadcast is None:
        return routing
    return replace(routing, role="copied" if strategy.broadcast == side else "spread")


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
        block, bounds = by_hash(schema.row_format, side.hashed, used, ways)
        return replace(side, hashed=[block], bounds=[bounds])

    return [scattered(side) if side.hashed else side for side in sides]
