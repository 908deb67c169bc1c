"""The bodies of the tasks that send a join's rows by P2P, and of those that decide how."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from joinbench_accelerator.columns import (
    Array,
    Block,
    Column,
    Fixed,
    Text,
    bytes_in,
    concat,
    has_nulls,
    rows_in,
)
from joinbench_accelerator.dask.budget import input_bytes, room_for
from joinbench_accelerator.dask.peers import current_peers
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.filtering import bloom_against, passing
from joinbench_accelerator.exchange.p2p.exchange import Peers
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec
from joinbench_accelerator.exchange.shards import Routing, Shard, copy_of, split
from joinbench_accelerator.frames.base import Dtype, Frame
from joinbench_accelerator.frames.cpu.conversion import is_same
from joinbench_accelerator.frames.retyping import Found, found_in
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import SlotLayout
from joinbench_accelerator.plan.p2p_strategy import Forecast, Outline, forecast, is_copied
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.plan.strategy import size_of
from joinbench_accelerator.radix.as_dask import partitions_of
from joinbench_accelerator.radix.result import Tally
from joinbench_accelerator.radix.slot_join import SlotJoin
from joinbench_accelerator.radix.survey import Survey

_SENDING_COPIES = 2
"""A partition is scattered, and then taken in by its slots."""


@dataclass(frozen=True)
class JoinSpec(ExchangeSpec):
    """Its rows are numbered if the result has Dask's own partitions, which are then its buckets."""

    schema: Schema
    outline: Outline
    is_retyped: bool = False
    """Whether `schema` has the types that the partitions were found to have."""

    @classmethod
    def of(cls, schema: Schema, layout: SlotLayout, name: str) -> "JoinSpec":
        outline, cluster = Outline.of(schema.query, layout), layout.cluster
        shape = outline.counts, *layout.p2p_slots_and_buckets, cluster.slot_bytes, layout.is_as_dask
        return cls(name, schema.row_format, *shape, bool(cluster.sharing_hosts), schema, outline)

    def addressed(self, block: Block) -> Block:
        if not self.is_numbered:
            return block
        return [*block, Fixed(partitions_of(self.schema, block, self.outline.partitions))]


def spec_of(peers: Peers) -> JoinSpec:
    """Of the current attempt."""
    return cast(JoinSpec, peers.exchange.spec)


@dataclass(frozen=True)
class Orders:
    """How a side's partitions are to be sent."""

    forecast: Forecast
    bloom: Array | None = None
    """Of the first side's keys, for the other's rows to pass."""
    copied: list[Block] | None = None
    """All of the first side, if it is broadcast."""
    tickets: frozenset[Any] = frozenset()
    """Of the attempts that these two come from."""

    def __sizeof__(self) -> int:
        return bytes_in(self.copied or []) + (0 if self.bloom is None else int(self.bloom.nbytes))


@dataclass
class Receipt:
    """For one partition of an input."""

    ticket: Any
    orders: Hashable
    """Tells those that it was sent by from any others."""
    sender: str
    side: int
    rows: int
    found: Found
    """Its types, unless they are the declared ones."""
    size_bytes: int | None = None
    """None if it was not sent, for being of other types."""
    sent_rows: int = 0
    """To one slot each, after any filter."""
    copied_rows: int = 0
    """To every slot."""
    with_nulls: set[Hashable] = field(default_factory=set)
    inexact: set[Hashable] = field(default_factory=set)
    blank_dtypes: dict[Hashable, Dtype] = field(default_factory=dict)
    words: list[Array] | None = None
    blocks: list[Block] | None = None
    """These two are for `refine`."""
    tally: Tally | None = None
    """Its share of the result, if it stayed with its sender."""

    def __sizeof__(self) -> int:
        return bytes_in(self.blocks or []) + sum(int(part.nbytes) for part in self.words or ())


def decide(spec: JoinSpec, sources: Sequence[list[Survey]]) -> Orders:
    sides = [[source[side].sample for source in sources] for side in SIDES]
    return Orders(forecast(spec.schema.query, spec.outline, sides))


def refine(spec: JoinSpec, orders: Orders, receipts: Sequence[Receipt]) -> Orders:
    """For the later side, now that the first has been measured."""
    schema, later, bloom, copied = spec.schema, orders.forecast.later, None, None
    rows = sum(receipt.rows for receipt in receipts)
    size_bytes = sum(receipt.size_bytes or 0 for receipt in receipts)
    size = size_of(spec.outline.latitude, receipts[0].side, rows, size_bytes)
    with schema.kernels.running("refine", receipts):
        if later and all(receipt.words is not None for receipt in receipts):
            words = [part for receipt in receipts for part in receipt.words or ()]
            bloom = bloom_against(schema.row_format, words, later.words)
        has_all = all(receipt.blocks is not None for receipt in receipts)
        if later and has_all and is_copied(schema.query, spec.outline, size, later):
            columns = zip(*(block for each in receipts for block in each.blocks or ()), strict=True)
            copied = [[concat(parts, schema.kernels.empty) for parts in columns]] if rows else []
    return Orders(orders.forecast, bloom, copied, frozenset(each.ticket for each in receipts))


def send(spec: JoinSpec, orders: Orders, side: int, number: int, frame: Frame) -> Receipt:
    with (
        current_peers(spec) as peers,
        room_for(spec.form.device, _SENDING_COPIES * input_bytes()),
        spec.schema.kernels.running("send", [frame]),
    ):
        spec = spec_of(peers)
        schema = spec.schema
        found = {} if spec.is_retyped else _other_types(schema, side, frame)
        identity = orders.forecast.identity
        receipt = Receipt(peers.ticket, identity, peers.address, side, len(frame), found)
        changed = {name for name in found if not is_same(found[name][0], schema.dtypes[side][name])}
        # Integers that an earlier join has made floats are common, and can go as declared.
        if any((schema.dtypes[side][name].kind, *found[name]) != ("i", float) for name in changed):
            return receipt
        try:
            blocks = schema.tables[side].blocks_of([frame])
        except JoinbenchError:
            if not changed:
                raise
            return receipt
        _describe(schema, blocks, changed, receipt)
        if side == spec.outline.first:
            _give_if_small(peers, orders.forecast, number, blocks, receipt)
        # Otherwise they may be of other types, and the barrier will start again.
        if orders.tickets <= {peers.ticket}:
            _pass_on(peers, orders, number, passing(spec.form, blocks, orders.bloom), receipt)
    return receipt


def _describe(
    schema: Schema, blocks: list[Block], changed: set[Hashable], receipt: Receipt
) -> None:
    side = receipt.side
    for output in schema.outputs:
        if (place := output.fields.get(side)) is not None:
            columns = [block[place] for block in blocks]
            if has_nulls(columns) or schema.tables[side].fields[place].name in changed:
                receipt.with_nulls.add(output.name)
            if not output.fits(columns):
                receipt.inexact.add(output.name)
    receipt.size_bytes = _bytes_of(blocks)
    receipt.blank_dtypes = schema.blank_dtypes(side, blocks)


def _give_if_small(
    peers: Peers, forecast: Forecast, number: int, blocks: list[Block], receipt: Receipt
) -> None:
    spec, side = spec_of(peers), receipt.side
    if forecast.most_words and receipt.rows <= forecast.most_words:
        words = spec.form.kernels.words_of(blocks, spec.form.keys)
        receipt.words = [part.copy() for part in words]
    if forecast.most_rows and receipt.rows <= forecast.most_rows:
        numbered = peers.exchange.numbered(side, number, blocks)
        receipt.blocks = [copy_of(spec.form, block) for block in numbered]


def _pass_on(
    peers: Peers, orders: Orders, number: int, blocks: list[Block], receipt: Receipt
) -> None:
    spec, side, strategy = spec_of(peers), receipt.side, orders.forecast.strategy
    if orders.copied is not None:
        slot = peers.exchange.keep(side, number, blocks, orders.copied)
        sides = (blocks, orders.copied)[:: 1 - 2 * side]
        widths = [max(_bytes_of(rows) // max(rows_in(rows), 1), 1) for rows in sides]
        joined = SlotJoin(spec.schema, slot, widths, widths, peers.check)
        peers.exchange.readers[spec.slots + number], receipt.tally = joined, joined.tally
        return
    shard = Shard(spec.form.device, list(map(spec.addressed, blocks)))
    if len(words := strategy.hot[0]):
        (shard,) = split(Routing(spec.form, [1], hot=(words, strategy.hot[1] ^ side)), 0, blocks)
    receipt.sent_rows = rows_in(shard.hashed + shard.spread)
    receipt.copied_rows = rows_in(shard.copied)
    peers.exchange.send(side, number, shard, strategy.buckets)


def _other_types(schema: Schema, side: int, frame: Frame) -> Found:
    found = found_in(schema, [[frame] * (other == side) for other in SIDES])[side]
    differs = any(not is_same(dtype, schema.dtypes[side][name]) for name, (dtype,) in found.items())
    return found if differs else {}


def _bytes_of(blocks: list[Block]) -> int:
    """However the rows happen to be cut into blocks."""
    return sum(_column_bytes(column) for block in blocks for column in block)


def _column_bytes(column: Column) -> int:
    if isinstance(column, Text):
        return len(column.data) + 8 * len(column)
    return int(column.values.nbytes) if isinstance(column, Fixed) else column.nbytes
