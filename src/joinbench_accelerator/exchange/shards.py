"""The exchange as tasks: each splits what it has of a table into a shard for each of some slots.

With many slots this is done in stages, each of which fixes one digit of a row's slot.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from math import prod
from typing import Any, Literal

import numpy as np

from joinbench_accelerator.columns import NO_HOT_KEYS, Array, Block, HotKeys, bytes_in, concat, cut
from joinbench_accelerator.kernels.base import RowFormat, kernels_of
from joinbench_accelerator.kernels.gpu.sending import HoldsBuffers


@dataclass(frozen=True)
class Routing:
    """How one table's rows travel."""

    form: RowFormat
    fanouts: Sequence[int]
    """How many ways each stage splits them."""
    role: Literal["hashed", "spread", "copied"] = "hashed"
    """A row goes to the slot that its key names, to any one slot, or to every slot."""
    hot: HotKeys = NO_HOT_KEYS
    """Keys that are not hashed, each with 0 if its rows are spread and 1 if they are copied."""
    deals: bool = False
    """Whether spread rows are dealt out. If not, they stay where they are."""
    buckets: int = 1
    """Into which each slot's hashed rows are sorted."""
    label: Any = None
    """Goes with every shard, for whoever receives it."""


@dataclass
class Shard(HoldsBuffers):
    """Some of one table's rows."""

    device: str
    hashed: list[Block] = field(default_factory=list)
    bounds: list[Array] = field(default_factory=list)
    """For each hashed block, the row at which each bucket starts."""
    places: list[int] = field(default_factory=list)
    """Where their order is kept: for each hashed block, the first partition that it is from."""
    spread: list[Block] = field(default_factory=list)
    copied: list[Block] = field(default_factory=list)
    """Every slot ends up with the same rows here, in the same order."""
    label: Any = None
    has_travelled: bool = False

    def __reduce__(self) -> tuple[type["Shard"], tuple[object, ...]]:
        return Shard, (*(getattr(self, part.name) for part in fields(self)[:-1]), True)

    def __sizeof__(self) -> int:
        return bytes_in(self.blocks)

    @property
    def blocks(self) -> list[Block]:
        """In the order by which ids are counted."""
        return self.copied + self.spread + self.hashed

    def in_order(self, bucket: int) -> list[Block]:
        """After `split_by_number`: a bucket's rows, in the order of their table."""
        return [
            block
            for at in np.argsort(self.places)
            for block in cut([self.hashed[at]], *self.bounds[at][bucket : bucket + 2].tolist())
        ]


def gathered(device: str, shards: Iterable[Shard]) -> Shard:
    whole = Shard(device)
    for shard in shards:
        whole.hashed += shard.hashed
        whole.bounds += shard.bounds
        whole.places += shard.places
        whole.spread += shard.spread
        whole.copied += shard.copied
        whole.label = shard.label
        if shard.has_travelled:
            kernels_of(device).received(shard.hashed)
    return whole


def split(routing: Routing, home: int, blocks: list[Block]) -> list[Shard]:
    """The first stage. `home` is the way that leads back to this task's own slot."""
    setattr(shard := Shard(routing.form.device), routing.role, blocks)
    return relay(routing, 0, home, shard)


def relay(routing: Routing, stage: int, home: int, shard: Shard) -> list[Shard]:
    """Any stage."""
    form, fanouts, spread, copied = routing.form, routing.fanouts, shard.spread, shard.copied
    ways, used, kernels = fanouts[stage], prod(fanouts[:stage]), form.kernels
    each = routing.buckets if stage == len(fanouts) - 1 else 1
    parts = [Shard(form.device, label=routing.label) for _ in range(ways)]
    if shard.hashed:
        hot = NO_HOT_KEYS if stage else routing.hot
        block, bounds = kernels.scatter(shard.hashed, form.keys, used, ways * each, hot)
        _share_out(block, bounds, each, parts)
        spread = spread + cut([block], bounds[-3], bounds[-2])
        copied = copied + cut([block], bounds[-2], bounds[-1])

    if len(copied) > 1:
        copied = [[concat(columns, kernels.empty) for columns in zip(*copied, strict=True)]]
    for part in parts:
        part.copied = copied
    if spread and routing.deals:
        block, bounds = kernels.deal(spread, ways)
        for way, part in enumerate(parts):
            part.spread = cut([block], bounds[way], bounds[way + 1])
    else:
        parts[home].spread = spread
    return parts


def split_by_number(
    routing: Routing, runs: Iterable[tuple[int, list[Block], list[Array]]]
) -> list[Shard]:
    """In one stage, where each row has a number. The slots take the numbers in turn, as buckets.

    Each run is of neighbouring partitions: the first's place, their blocks, and the rows' numbers.
    """
    (slots,), each = routing.fanouts, routing.buckets
    turns, owners = np.divmod(np.arange(slots * each), slots)
    parts = [Shard(routing.form.device, label=routing.label) for _ in range(slots)]
    for place, blocks, numbers in runs:
        _share_out(*by_number(routing.form, blocks, numbers, owners * each + turns), each, parts)
        for part in parts:
            part.places += [place] * (len(part.hashed) - len(part.places))
    return parts


def _share_out(block: Block, bounds: Array, each: int, parts: Sequence[Shard]) -> None:
    """So many buckets go to each part."""
    for way, part in enumerate(parts):
        starts = bounds[way * each : (way + 1) * each + 1]
        if starts[0] < starts[-1]:
            part.hashed += cut([block], starts[0], starts[-1])
            part.bounds.append(starts - starts[0])


def by_hash(form: RowFormat, blocks: Sequence[Block], used: int, ways: int) -> tuple[Block, Array]:
    """As `Kernels.scatter` with no hot keys, and so without their two buckets."""
    block, bounds = form.kernels.scatter(blocks, form.keys, used, ways, NO_HOT_KEYS)
    return block, bounds[:-2]


def by_number(
    form: RowFormat, blocks: Sequence[Block], numbers: Sequence[Array], buckets: Array
) -> tuple[Block, Array]:
    """Likewise, given the rows' numbers and each number's bucket. Only CPUs can."""
    return vars(form.kernels)["scatter_by_number"](blocks, numbers, buckets)  # type: ignore[no-any-return]
