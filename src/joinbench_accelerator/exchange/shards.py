"""The exchange as tasks: each splits what it has of a table into a shard for each of some slots.

With many slots this is done in stages, each of which fixes one digit of a row's slot.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, get_args

import numpy as np
from distributed.protocol import dask_deserialize, dask_serialize
from distributed.protocol.serialize import pickle_dumps, pickle_loads

from joinbench_accelerator.columns import (
    NO_HOT_KEYS,
    Array,
    Block,
    HotKeys,
    Opaque,
    bytes_in,
    concat,
    cut,
    mapped,
)
from joinbench_accelerator.exchange.sharing import Offer, host_of, note_offer
from joinbench_accelerator.kernels.base import RowFormat
from joinbench_accelerator.kernels.cpu.pool import sharing
from joinbench_accelerator.kernels.gpu.sending import HoldsBuffers

Role = Literal["hashed", "spread", "copied"]
"""A row goes to the slot that its key names, to any one slot, or to every slot."""
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Routing:
    """How one table's rows travel."""

    form: RowFormat
    fanouts: Sequence[int]
    """How many ways each stage splits them."""
    role: Role = "hashed"
    hot: HotKeys = NO_HOT_KEYS
    """Keys that are not hashed, each with 0 if its rows are spread and 1 if they are copied."""
    deals: bool = False
    """Whether spread rows are dealt out. If not, they stay where they are."""
    buckets: int = 1
    """Into which each slot's hashed rows are sorted."""
    label: Any = None
    """Goes with every shard, for whoever receives it."""
    is_shared: bool = False
    """Whether the other workers of this host can take the shards from shared memory."""

    def shards(self, ways: int) -> list["Shard"]:
        device = self.form.device
        return [Shard(device, label=self.label, may_offer=self.is_shared) for _ in range(ways)]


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
    may_offer: bool = False
    """Whether a worker of the same host that asks for it is told where it is in shared memory."""
    offered_bytes: int = 0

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


def _dumps(shard: Shard, context: Any = None) -> tuple[dict[str, Any], list[Any]]:
    """Dask keeps the shard until the receiver has loaded it.

    A receiver that cannot take the offer raises `OSError`, on which Dask asks again. It then gets
    the rows themselves.
    """
    if shard.device != "cpu":
        return dask_serialize.dispatch(HoldsBuffers)(shard)  # type: ignore[no-any-return]
    ends = [(context or {}).get(end, {}).get("address", "") for end in ("sender", "recipient")]
    if not all(ends) or host_of(ends[0]) != host_of(ends[1]):
        raise NotImplementedError
    may_offer, refused_bytes = shard.may_offer, shard.offered_bytes
    shard.may_offer, shard.offered_bytes = False, 0
    if offer := Offer.of(shard) if may_offer else None:
        shard.offered_bytes = offer.shared_bytes
    note_offer(ends[0], shard.offered_bytes, refused_bytes)
    if not offer:
        raise NotImplementedError
    header, frames = pickle_dumps(offer)
    return {"offer": header}, frames


def _loads(header: dict[str, Any], frames: list[Any]) -> Any:
    if "offer" in header:
        return pickle_loads(header["offer"], frames).taken()
    return dask_deserialize.dispatch(HoldsBuffers)(header, frames)


dask_serialize.register(Shard, _dumps)
dask_deserialize.register(Shard, _loads)


def gathered(device: str, shards: Iterable[Shard]) -> Shard:
    whole = Shard(device)
    for shard in shards:
        whole.hashed += shard.hashed
        whole.bounds += shard.bounds
        whole.places += shard.places
        whole.spread += shard.spread
        whole.copied += shard.copied
        whole.label = shard.label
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
    parts = routing.shards(ways)
    if shard.hashed:
        hot = NO_HOT_KEYS if stage else routing.hot
        with sharing(routing.is_shared):
            block, bounds = kernels.scatter(shard.hashed, form.keys, used, ways * each, hot)
        _share_out(block, bounds, each, parts)
        spread = spread + cut([block], bounds[-3], bounds[-2])
        copied = copied + cut([block], bounds[-2], bounds[-1])

    if len(copied) > 1:
        copied = [[concat(columns, kernels.empty) for columns in zip(*copied, strict=True)]]
    for part in parts:
        part.copied = copied
    if spread and routing.deals:
        with sharing(routing.is_shared):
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
    parts = routing.shards(slots)
    for place, blocks, numbers in runs:
        with sharing(routing.is_shared):
            block, bounds = by_number(routing.form, blocks, numbers, owners * each + turns)
        _share_out(block, bounds, each, parts)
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


def copy_of(form: RowFormat, block: Block) -> Block:
    """That keeps no larger buffer alive."""
    empty = form.kernels.empty

    def copied(array: Array) -> Array:
        return np.concatenate([array], out=empty(len(array), array.dtype))

    return [
        column.take(np.arange(len(column), like=empty(0, np.int64)))
        if isinstance(column, Opaque)
        else mapped(column, copied)
        for column in block
    ]


def by_hash(form: RowFormat, blocks: Sequence[Block], used: int, ways: int) -> tuple[Block, Array]:
    """As `Kernels.scatter` with no hot keys, and so without their two buckets."""
    block, bounds = form.kernels.scatter(blocks, form.keys, used, ways, NO_HOT_KEYS)
    return block, bounds[:-2]


def by_number(
    form: RowFormat, blocks: Sequence[Block], numbers: Sequence[Array], buckets: Array
) -> tuple[Block, Array]:
    """Likewise, given the rows' numbers and each number's bucket. Only CPUs can."""
    return vars(form.kernels)["scatter_by_number"](blocks, numbers, buckets)  # type: ignore[no-any-return]
