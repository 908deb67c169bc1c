"""The bodies of the tasks of a join that goes by P2P, from its barrier on."""

import heapq
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from joinbench_accelerator.dask.budget import room_for
from joinbench_accelerator.dask.p2p_sending import JoinSpec, Orders, Receipt, spec_of
from joinbench_accelerator.dask.peers import peers_of
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.spec import Stream
from joinbench_accelerator.frames.base import Dtype, Frame
from joinbench_accelerator.frames.retyping import retyped
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.plan.strategy import size_of
from joinbench_accelerator.radix import result
from joinbench_accelerator.radix.result import Ruling, Tally
from joinbench_accelerator.radix.slot_join import SlotJoin, joined_as_dask


@dataclass(frozen=True)
class Shares:
    """Of the result, one to a slot."""

    first_slot: int
    addresses: list[str]
    rows: list[int]
    total: Tally


@dataclass(frozen=True)
class Sent:
    """All of both inputs."""

    name: str
    ticket: Any
    rows: list[int]
    row_bytes: list[int]
    sent_rows: list[int]
    copied_rows: list[int]
    kept: Shares | None
    """After a broadcast, those of the partitions that stayed with their senders."""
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
    first_slot: int
    addresses: list[str]
    partition_bytes: float
    """About what it takes to build one."""


@dataclass(frozen=True)
class Count:
    """Of one slot."""

    rows: list[int]
    copied_rows: list[int]
    share: Tally | None
    """None if its buckets are the result's partitions."""


def barrier(name: str, counting: str, receipts: Sequence[Receipt], orders: Orders) -> Sent:
    """`counting` is the name of the tasks that come next."""
    tickets = {receipt.ticket for receipt in receipts} | orders.tickets
    sides = [[receipt for receipt in receipts if receipt.side == side] for side in SIDES]
    # Inputs whose rows come in any order may be sampled differently when they are made again.
    are_alike = len({receipt.orders for receipt in receipts}) == 1 and all(
        len({receipt.tally is None for receipt in side}) == 1 for side in sides
    )
    with peers_of(name, max(tickets) if len(tickets) > 1 else receipts[0].ticket) as peers:
        spec = spec_of(peers)
        if len(tickets) > 1:
            peers.restart(spec)
        if any(receipt.size_bytes is None for receipt in receipts):
            true = _true_schema(spec.schema, receipts)
            peers.restart(replace(spec, schema=true, form=true.row_format, is_retyped=True))
        if not are_alike:
            peers.restart(spec)
        peers.flush({receipt.sender for receipt in receipts})
        peers.place({(counting, slot): owner for slot, owner in enumerate(peers.owners)})

    def sums(figure: str) -> list[int]:
        return [sum(getattr(receipt, figure) for receipt in side) for side in sides]

    kept, rows = None, sums("rows")
    if tallies := [receipt.tally for receipt in receipts if receipt.tally]:
        senders = [receipt.sender for receipt in receipts if receipt.tally]
        kept = Shares(spec.slots, senders, [each.rows for each in tallies], result.total(tallies))
    return Sent(
        name,
        receipts[0].ticket,
        rows,
        [max(round(size / max(rows[side], 1)), 1) for side, size in enumerate(sums("size_bytes"))],
        sums("sent_rows"),
        sums("copied_rows"),
        kept,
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


def count(sent: Sent, number: int) -> Count | None:
    """None after a broadcast, which leaves the slots nothing to do."""
    if sent.kept:
        return None
    with peers_of(sent.name, sent.ticket) as peers:
        peers.insist_on(peers.owners[number])
        exchange, spec, share = peers.exchange, spec_of(peers), None
        latitude, split_by = spec.outline.latitude, []
        for side, rows in enumerate(sent.rows):
            size_bytes = size_of(latitude, side, rows, rows * sent.row_bytes[side])
            split_by.append(max(int(size_bytes) // max(rows, 1), 1))
        with room_for(spec.form.device, spec.bucket_bytes), spec.form.kernels.running("count", ()):
            exchange.readers[number] = slot = exchange.sealed(number)
            if not spec.is_numbered:
                joined = SlotJoin(spec.schema, slot, sent.row_bytes, split_by, peers.check)
                exchange.readers[number], share = joined, joined.tally
        taken = [slot.rows(Stream(side)) + slot.rows(Stream(side, "spread")) for side in SIDES]
        peers.add("matched", int(np.dot(taken, sent.row_bytes)), "bytes")
        return Count(taken, [slot.rows(Stream(side, "copied")) for side in SIDES], share)


def tally(sent: Sent, name: str, counted: Sequence[Count | None]) -> Cuts:
    """Shares the result's partitions, which have this name, among the slots."""
    with peers_of(sent.name, sent.ticket) as peers:
        spec, shares, counts = spec_of(peers), sent.kept, list(filter(None, counted))
        # Dask has run a task that sends on two workers.
        if counts and _has_surplus(sent, counts):
            peers.restart(spec)
        if tallies := [count.share for count in counts if count.share]:
            shares = Shares(0, peers.owners, [each.rows for each in tallies], result.total(tallies))
        partitions, addresses = (
            spec.outline.partitions,
            (shares.addresses if shares else peers.owners),
        )
        if shares:
            cuts = _shares(shares.rows, partitions)
            ruling, size_bytes = _ruling(spec, sent, shares, cuts)
        else:
            cuts, ruling = np.bincount(np.arange(partitions) // spec.buckets).tolist(), None
            size_bytes = 2 * int(np.dot(sent.sent_rows, sent.row_bytes)) / partitions
        slots = np.repeat(range(len(cuts)), cuts).tolist()
        peers.place({(name, number): addresses[slot] for number, slot in enumerate(slots)})
    firsts, first_slot = list(accumulate(cuts, initial=0)), shares.first_slot if shares else 0
    return Cuts(ruling, firsts, first_slot, addresses, size_bytes + spec.bucket_bytes)


def _has_surplus(sent: Sent, counts: Sequence[Count]) -> bool:
    surplus = np.concatenate(
        [
            np.sum([count.rows for count in counts], axis=0) - sent.sent_rows,
            np.subtract([count.copied_rows for count in counts], sent.copied_rows).ravel(),
        ]
    )
    if surplus.min() < 0:
        raise JoinbenchError(f"The join lost {-surplus.min():,} rows between its workers.")
    return bool(surplus.any())


def _ruling(
    spec: JoinSpec, sent: Sent, shares: Shares, cuts: Sequence[int]
) -> tuple[Ruling, float]:
    """And the size of the largest partition, as it is built."""
    whole = shares.total
    largest_rows = max(rows / count for rows, count in zip(shares.rows, cuts, strict=True))
    waiting_bytes = largest_rows * (whole.size_bytes / max(whole.rows, 1) + result.ID_BYTES)
    whole = replace(sent.typed(whole), waiting_bytes=waiting_bytes)
    # Its parts are put together at the end.
    return result.judge(spec.schema, spec.outline.partitions, [whole]), 2 * waiting_bytes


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
        peers.insist_on(cuts.addresses[slot])
        schema, reader = spec_of(peers).schema, peers.exchange.readers[cuts.first_slot + slot]
        with room_for(schema.device, cuts.partition_bytes), schema.kernels.running("partition", ()):
            if cuts.ruling is None:
                joined = joined_as_dask(schema, reader, number - first)
                return joined.frame(
                    schema, result.judge(schema, None, [sent.typed(joined.slot.tally)])
                )
            frames = list(reader.frames(number - first, after - first))
            if number == cuts.firsts[-1] - 1:
                frames += reader.lone_copies(cuts.ruling.unseen)
            return result.finished(schema, frames, cuts.ruling)
