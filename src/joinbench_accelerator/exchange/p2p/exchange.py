"""One worker's part in an exchange: it gathers rows into batches, sends them, and takes others'."""

import threading
from collections.abc import Iterator
from itertools import groupby
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from joinbench_accelerator.columns import Array, Block, Column, Fixed, Opaque, bytes_in, cut, mapped
from joinbench_accelerator.exchange.p2p.inbox import MEMORY_SHARE, Inbox, Message
from joinbench_accelerator.exchange.p2p.spec import Job
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.radix import as_dask

if TYPE_CHECKING:
    from joinbench_accelerator.dask.peers import Peers

_SMALLEST_BATCH_BYTES = 8 * 2**20
_GOOD_MESSAGE_BYTES = 2**18
_SMALLEST_MESSAGE_BYTES = 2**16


class Exchange:
    def __init__(self, job: Job, peers: "Peers") -> None:
        """This runs in the worker's event loop, so it must not load the kernels."""
        self.job, self._peers = job, peers
        runs = [(at, list(own)) for at, own in groupby(range(job.slots), peers.owners.__getitem__)]
        # Each worker starts with its neighbour, so that none is sent to by all at once.
        runs.sort(key=lambda run: (run[0] <= peers.address, run[0]))
        self._slots_of = {at: range(own[0], own[-1] + 1) for at, own in runs}
        self.inbox = Inbox(job, peers.folder, len(self._slots_of.get(peers.address, ())), peers.add)
        self.counted: dict[int, Any] = {}
        """By slot."""
        self._taken: set[tuple[int, int]] = set()
        self._batch: tuple[list[Block], ...] = [], []
        self._batch_bytes = 0
        self._lock = threading.Lock()

    @property
    def _share_bytes(self) -> float:
        return MEMORY_SHARE * self.job.schema.kernels.allowance()[0]

    def send(self, side: int, partition: int, blocks: list[Block]) -> None:
        schema, kind = self.job.schema, np.uint16 if self.job.counts[side] <= 2**16 else np.uint32
        numbered = []
        for block in blocks:
            (numbers := schema.kernels.empty(len(block[0]), kind))[:] = partition
            numbered.append([*block[: schema.keys], Fixed(numbers), *block[schema.keys :]])
            if self.job.is_as_dask:
                numbered[-1].append(
                    Fixed(as_dask.partitions_of(schema, block, self.job.partitions))
                )
        self._peers.check()
        with self._lock:
            if (side, partition) not in self._taken:
                self._taken.add((side, partition))
                self._batch[side].extend(numbered)
                self._batch_bytes += bytes_in(numbered)
        wanted_bytes = max(_SMALLEST_BATCH_BYTES, _GOOD_MESSAGE_BYTES * len(self._slots_of))
        self.flush(min(wanted_bytes, self._share_bytes / 4))

    def flush(self, least_bytes: float = 0) -> None:
        with self._lock:
            if self._batch_bytes <= least_bytes:
                return
            batch, self._batch, self._batch_bytes = self._batch, ([], []), 0
        schema, messages = self.job.schema, {at: list[Message]() for at in self._slots_of}
        with schema.kernels.running("send", batch):
            for side in filter(batch.__getitem__, SIDES):
                block, bounds = self.job.by_slot(batch[side])
                batch[side].clear()
                for at in messages:
                    messages[at] += self._messages(at, side, block, bounds)
        own = messages.pop(self._peers.address, [])
        self._peers.post({at: theirs for at, theirs in messages.items() if theirs})
        for message in own:
            self.receive(message)

    def _messages(self, address: str, side: int, block: Block, bounds: Array) -> Iterator[Message]:
        schema, slots = self.job.schema, self._slots_of[address]
        bounds = bounds[slots.start : slots.stop + 1]
        rows, length = range(bounds[0], bounds[-1]), len(block[0])
        if address == self._peers.address and 0 < len(rows) < length:
            # A slice would keep the rows that go elsewhere in memory too.
            own = [self._copied(column[rows.start : rows.stop]) for column in block]
            yield Message(schema.device, side, slots.start, own, bounds - rows.start)
            return
        # A receiver takes in a message from every sender before it can make any of them wait.
        most_bytes = max(self._share_bytes / 2 / len(self._slots_of), _SMALLEST_MESSAGE_BYTES)
        step = ceil(most_bytes * length / bytes_in([block]))
        for start in rows[::step]:
            stop = min(start + step, rows.stop)
            (part,) = cut([block], start, stop)
            yield Message(schema.device, side, slots.start, part, bounds.clip(start, stop) - start)

    def _copied(self, column: Column) -> Column:
        kernels = self.job.schema.kernels
        if isinstance(column, Opaque):
            return column.take(np.arange(len(column), like=kernels.empty(0, np.int64)))
        return mapped(
            column, lambda own: np.concatenate([own], out=kernels.empty(len(own), own.dtype))
        )

    def receive(self, message: Message) -> None:
        """Returns once the worker is within its share of memory."""
        with self.job.schema.kernels.running("receive", [message]):
            self.inbox.add(message)
            inboxes = [own.inbox for own in self._peers.neighbours()] or [self.inbox]
            if sum(own.held_bytes for own in inboxes) > self._share_bytes:
                fullest = max(inboxes, key=lambda own: own.held_bytes)
                fullest.spill(self._share_bytes / len(inboxes))

    def gauges(self) -> dict[str, int]:
        held_bytes, spilled_bytes = self.inbox.held_bytes, self.inbox.spilled_bytes
        return {"memory": held_bytes, "written": spilled_bytes, "total": held_bytes + spilled_bytes}

    def close(self) -> None:
        with self._lock:
            self._batch = [], []
        self.counted.clear()
        self.inbox.close()
