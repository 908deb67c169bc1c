"""The bodies of the tasks of a join that goes by P2P."""

import heapq
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, cast

import numpy as np

from joinbench_accelerator.columns import Block, Column, Fixed, Text, has_nulls
from joinbench_accelerator.dask.peers import current_peers, peers_of
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.exchange import Peers
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec
from joinbench_accelerator.frames.base import Dtype, Frame
from joinbench_accelerator.frames.cpu.conversion import is_same
from joinbench_accelerator.frames.retyping import Found, found_in, retyped
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.kernels.cpu.pool import POOL
from joinbench_accelerator.plan.layout import SlotLayout
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.plan.sizes import Weight
from joinbench_accelerator.radix import result
from joinbench_accelerator.radix.as_dask import partitions_of
from joinbench_accelerator.radix.result import Ruling, Tally
from joinbench_accelerator.radix.slot_join import SlotJoin, joined_as_dask


@dataclass(frozen=True)
class JoinSpec(ExchangeSpec):
    """Its rows are numbered if the result has Dask's own partitions, which are then its buckets."""

    schema: Schema
    partitions: int
    weights: Sequence[Weight] | None
    is_retyped: bool = False
    """Whether `schema` has the types that the partitions were found to have."""

    @classmethod
    def of(cls, schema: Schema, layout: SlotLayout, name: str) -> "JoinSpec":
        counts = tuple(table.partitions for table in layout.tables)
        shape = counts, *layout.p2p_slots_and_buckets, layout.cluster.slot_bytes, layout.is_as_dask
        return cls(name, schema.row_format, *shape, schema, layout.partitions, layout.weights)

    def addressed(self, block: Block) -> Block:
        if not self.is_numbered:
            return block
        return [*block, Fixed(partitions_of(self.schema, block, self.partitions))]


def _spec_of(peers: Peers) -> JoinSpec:
    """Of the current attempt."""
    return cast(JoinSpec, peers.exchange.spec)


@dataclass(frozen=True)
class Receipt:
    """For one partition of an input."""

    ticket: Any
    sender: str
    side: int
    rows: int
    size_bytes: int | None = None
    """None if it was not sent, for being of other types."""
    found: Found = field(default_factory=dict)
    """Its types, unless they are the declared ones."""
    with_nulls: set[Hashable] = field(default_factory=set)
    inexact: set[Hashable] = field(default_factory=set)
    blank_dtypes: dict[Hashable, Dtype] = field(default_factory=dict)


@dataclass(frozen=True)
class Sent:
    """All of both inputs."""

    name: str
    ticket: Any
    rows: list[int]
    row_bytes: list[int]
    with_nulls: set[Hashable]
    inexact: set[Hashable]
    blank_dtypes: dict[Hashable, Dtype]

    def typed(self, tally: Tally) -> Tally:
        """With what only the senders have seen of the columns' values."""
        with_nulls = tally.with_nulls | self.with_nulls
        return replace(
            tally, with_nulls=with_nulls, inexact=self.inexact, blank_dtypes=self.blank_dtypes
        )


@dataclass(frozen=True)
class Cuts:
    ruling: Ruling | None
    """None if each partition is judged alone, as Dask's own are."""
    firsts: list[int]
    """The number of each slot's first partition of the result, and of the one after the last."""


def send(spec: JoinSpec, side: int, number: int, frame: Frame) -> Receipt:
    with current_peers(spec) as peers, spec.schema.kernels.running("send", [frame]):
        spec = _spec_of(peers)
        schema, found = (
            spec.schema,
            {} if spec.is_retyped else _other_types(spec.schema, side, frame),
        )
        receipt = Receipt(peers.ticket, peers.address, side, len(frame), found=found)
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
        peers.exchange.send(side, number, list(map(spec.addressed, blocks)))
        with_nulls, inexact = set(), set()
        for output in schema.outputs:
            if (place := output.fields.get(side)) is not None:
                columns = [block[place] for block in blocks]
                if has_nulls(columns) or schema.tables[side].fields[place].name in changed:
                    with_nulls.add(output.name)
                if not output.fits(columns):
                    inexact.add(output.name)
    size_bytes = sum(_bytes_of(column) for block in blocks for column in block)
    return replace(
        receipt,
        size_bytes=size_bytes,
        with_nulls=with_nulls,
        inexact=inexact,
        blank_dtypes=schema.blank_dtypes(side, blocks),
    )


def _other_types(schema: Schema, side: int, frame: Frame) -> Found:
    found = found_in(schema, [[frame] * (other == side) for other in SIDES])[side]
    differs = any(not is_same(dtype, schema.dtypes[side][name]) for name, (dtype,) in found.items())
    return found if differs else {}


def _bytes_of(column: Column) -> int:
    """However the rows happen to be cut into blocks."""
    if isinstance(column, Text):
        return len(column.data) + 8 * len(column)
    return int(column.values.nbytes) if isinstance(column, Fixed) else column.nbytes


def barrier(name: str, counting: str, receipts: Sequence[Receipt]) -> Sent:
    """`counting` is the name of the tasks that come next."""
    tickets = {receipt.ticket for receipt in receipts}
    with peers_of(name, max(tickets) if len(tickets) > 1 else receipts[0].ticket) as peers:
        spec = _spec_of(peers)
        if len(tickets) > 1:
            peers.restart(spec)
        if any(receipt.size_bytes is None for receipt in receipts):
            true = _true_schema(spec.schema, receipts)
            peers.restart(replace(spec, schema=true, form=true.row_format, is_retyped=True))
        peers.flush({receipt.sender for receipt in receipts})
        peers.place({(counting, slot): slot for slot in range(spec.slots)})
    sides = [[receipt for receipt in receipts if receipt.side == side] for side in SIDES]
    rows = [sum(receipt.rows for receipt in side) for side in sides]
    sizes = [sum(receipt.size_bytes or 0 for receipt in side) for side in sides]
    return Sent(
        name,
        receipts[0].ticket,
        rows,
        [max(round(sizes[side] / max(rows[side], 1)), 1) for side in SIDES],
        {name for receipt in receipts for name in receipt.with_nulls},
        {name for receipt in receipts for name in receipt.inexact},
        {name: dtype for receipt in receipts for name, dtype in receipt.blank_dtypes.items()},
    )


def _true_schema(schema: Schema, receipts: Sequence[Receipt]) -> Schema:
    declared = [{name: [dtype] for name, dtype in side.items()} for side in schema.dtypes]
    return retyped(
        schema,
        [
            [(receipt.found or declared[side]) if side == receipt.side else {} for side in SIDES]
            for receipt in receipts
            if receipt.rows
        ],
    )


def count(sent: Sent, number: int) -> tuple[list[int], Tally | None]:
    """The rows that the slot has of each side, and its share of the result if that is to be cut."""
    with peers_of(sent.name, sent.ticket) as peers:
        peers.insist_on(number)
        exchange, spec, share = peers.exchange, _spec_of(peers), None
        split_by = list(sent.row_bytes)
        for side, weight in enumerate(spec.weights or ()):
            split_by[side] = max(weight.size_bytes(sent.rows[side]) // max(sent.rows[side], 1), 1)
        with spec.schema.kernels.running("count", ()):
            exchange.readers[number] = slot = exchange.inbox.sealed(number)
            if not spec.is_numbered:
                exchange.readers[number] = SlotJoin(
                    spec.schema, slot, sent.row_bytes, split_by, peers.check
                )
                share = exchange.readers[number].tally
        rows = [sum(int(segment.bounds[-1]) for segment in side) for side in slot.segments]
        peers.add("matched", int(np.dot(rows, sent.row_bytes)), "bytes")
        return rows, share


def tally(sent: Sent, name: str, counts: Sequence[tuple[list[int], Tally | None]]) -> Cuts:
    """Shares the result's partitions, which have this name, among the slots."""
    with peers_of(sent.name, sent.ticket) as peers:
        spec, (received, tallies) = _spec_of(peers), zip(*counts, strict=True)
        if (surplus := np.sum(received, axis=0) - sent.rows).min() < 0:
            raise JoinbenchError(f"The join lost {-surplus.min():,} rows between its workers.")
        # Dask has run a task that sends on two workers.
        if surplus.any():
            peers.restart(spec)
        if spec.is_numbered:
            shares, ruling = np.bincount(np.arange(spec.partitions) // spec.buckets).tolist(), None
        else:
            shares = _shares([tally.rows for tally in tallies], spec.partitions)
            ruling = _ruling(spec, sent, tallies, shares)
        slots = np.repeat(range(spec.slots), shares).tolist()
        peers.place({(name, number): slot for number, slot in enumerate(slots)})
    return Cuts(ruling, list(accumulate(shares, initial=0)))


def _ruling(spec: JoinSpec, sent: Sent, tallies: Sequence[Tally], shares: Sequence[int]) -> Ruling:
    whole = result.total(tallies)
    largest_rows = max(tally.rows / share for tally, share in zip(tallies, shares, strict=True))
    waiting_bytes = largest_rows * (whole.size_bytes / max(whole.rows, 1) + result.ID_BYTES)
    whole = replace(sent.typed(whole), waiting_bytes=waiting_bytes)
    return result.judge(spec.schema, spec.partitions, [whole])


def _shares(rows: Sequence[int], partitions: int) -> list[int]:
    """At least one to each slot, and such that the largest partition is as small as can be."""
    shares, largest = (
        [1] * len(rows),
        [(-float(slot_rows), slot) for slot, slot_rows in enumerate(rows)],
    )
    heapq.heapify(largest)
    for _ in range(partitions - len(rows)):
        _, slot = largest[0]
        shares[slot] += 1
        heapq.heapreplace(largest, (-rows[slot] / shares[slot], slot))
    return shares


def partition(sent: Sent, cuts: Cuts, number: int) -> Frame:
    slot = bisect_right(cuts.firsts, number) - 1
    first, after = cuts.firsts[slot : slot + 2]
    with peers_of(sent.name, sent.ticket) as peers:
        peers.insist_on(slot)
        peers.make_room(POOL.idle_bytes)
        schema = _spec_of(peers).schema
        with schema.kernels.running("partition", ()):
            if cuts.ruling is None:
                joined = joined_as_dask(schema, peers.exchange.readers[slot], number - first)
                return joined.frame(
                    schema, result.judge(schema, None, [sent.typed(joined.slot.tally)])
                )
            frames = list(peers.exchange.readers[slot].frames(number - first, after - first))
            return result.finished(schema, frames, cuts.ruling)
