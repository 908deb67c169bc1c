"""One worker's part in an exchange: it gathers rows into batches, sends them, and takes others'.

A receiver answers a message only once it has room, and a thread has at most one batch on its way.
Messages are so small that one from every worker at once fits in the receiver's buffer. Dask's
settings `distributed.p2p.comm.concurrency` and `retry` apply.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import ceil
from typing import Any, NoReturn, Protocol

import numpy as np
from dask.typing import Key

from joinbench_accelerator.columns import Array, Block, Fixed, bytes_in, cut
from joinbench_accelerator.exchange.p2p.inbox import Inbox, Message, Slot
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec, Stream
from joinbench_accelerator.exchange.p2p.spill import Segment
from joinbench_accelerator.exchange.shards import ROLES, Shard, copy_of
from joinbench_accelerator.kernels.cpu.pool import POOL, sharing

MEMORY_SHARE = 0.1
"""Of a worker's limit: what all its exchanges may hold however full it is."""
KEEPING_SHARE = 0.5
"""They keep more in memory while the worker would then use less than this."""
_SMALLEST_BATCH_BYTES = 8 * 2**20
_GOOD_MESSAGE_BYTES = 2**18
_SMALLEST_MESSAGE_BYTES = 2**16


class Exchange:
    def __init__(self, spec: ExchangeSpec, peers: "Peers") -> None:
        """This runs in the worker's event loop, so it must not load the kernels."""
        self.spec, self._peers = spec, peers
        runs = [
            (at, list(slots)) for at, slots in groupby(range(spec.slots), peers.owners.__getitem__)
        ]
        # Each worker starts with its neighbour, so that none is sent to by all at once.
        runs.sort(key=lambda run: (run[0] <= peers.address, run[0]))
        self._slots_of = {at: range(slots[0], slots[-1] + 1) for at, slots in runs}
        self.inbox = Inbox(spec, peers.folder, peers.add)
        self.readers: dict[int, Any] = {}
        """By slot, what later tasks read it through. They go when the exchange does."""
        self._taken: set[tuple[int, int]] = set()
        self._batch: dict[Stream, list[Block]] = defaultdict(list)
        self._batch_bytes, self._buckets = 0, spec.buckets
        self._lock = threading.Lock()

    @property
    def _share_bytes(self) -> float:
        return MEMORY_SHARE * self.spec.form.kernels.allowance()[0]

    def numbered(self, table: int, partition: int, blocks: list[Block]) -> list[Block]:
        """As a `Message` has them."""
        form, kind = self.spec.form, np.uint16 if self.spec.counts[table] <= 2**16 else np.uint32
        numbered = []
        for block in blocks:
            (numbers := form.kernels.empty(len(block[0]), kind))[:] = partition
            numbered.append([*block[: form.keys], Fixed(numbers), *block[form.keys :]])
        return numbered

    def send(self, table: int, partition: int, shard: Shard, buckets: int) -> None:
        """A partition that is sent twice is taken once. All must ask for the same `buckets`."""
        numbered = {role: self.numbered(table, partition, getattr(shard, role)) for role in ROLES}
        self._peers.check()
        with self._lock:
            if (table, partition) not in self._taken:
                self._taken.add((table, partition))
                self._buckets = buckets
                for role in filter(numbered.get, ROLES):
                    self._batch[Stream(table, role)] += numbered[role]
                    self._batch_bytes += bytes_in(numbered[role])
        wanted_bytes = max(_SMALLEST_BATCH_BYTES, _GOOD_MESSAGE_BYTES * len(self._slots_of))
        self.flush(min(wanted_bytes, self._share_bytes / 4))

    def keep(self, table: int, partition: int, blocks: list[Block], copied: list[Block]) -> Slot:
        """Instead of sending it, make the partition a slot of its own here, after the spec's.

        `copied` has the whole of the other table, numbered.
        """
        number, stream = self.spec.slots + partition, Stream(table, "spread")
        # If this is run again, the slot is sealed, and takes no more.
        for block in self.numbered(table, partition, blocks):
            slots = range(number, number + 1)
            self.inbox.add(Message(self.spec.form.device, stream, slots, 1, block, None))
        slot = self.sealed(number)
        whole = [Segment(np.array([0, len(block[0])]), block) for block in copied]
        slot.segments[Stream(1 - table, "copied")] = whole
        return slot

    def flush(self, least_bytes: float = 0) -> None:
        with self._lock:
            if self._batch_bytes <= least_bytes:
                return
            batch, self._batch, self._batch_bytes = self._batch, defaultdict(list), 0
        form, messages = self.spec.form, {at: list[Message]() for at in self._slots_of}
        with form.kernels.running("send", list(batch.values())):
            for stream in list(batch):
                with sharing(self._peers.is_sharing):
                    block, bounds = self.spec.by_slot(stream.role, batch.pop(stream))
                for at in messages:
                    messages[at] += self._messages(at, stream, block, bounds)
        staying = messages.pop(self._peers.address, [])
        self._peers.post({at: theirs for at, theirs in messages.items() if theirs})
        for message in staying:
            self.receive(message, is_lent=True)
        if self._is_full():
            self._peers.wait_for_posts()

    def _messages(
        self, address: str, stream: Stream, block: Block, bounds: Array
    ) -> Iterator[Message]:
        slots, length = self._slots_of[address], len(block[0])
        is_copied = stream.role == "copied"
        bounds = bounds if is_copied else bounds[slots.start : slots.stop + 1]
        rows = range(bounds[0], bounds[-1])
        # A receiver takes in a message from every sender before it can make any of them wait.
        senders = len(self._slots_of) * len(self._inboxes())
        most_bytes = max(self._share_bytes / 2 / senders, _SMALLEST_MESSAGE_BYTES)
        step = ceil(most_bytes * length / bytes_in([block]))
        for start in rows[::step]:
            stop = min(start + step, rows.stop)
            (part,) = cut([block], start, stop)
            starts = None if is_copied else bounds.clip(start, stop) - start
            yield Message(self.spec.form.device, stream, slots, self._buckets, part, starts)

    def receive(self, message: Message, is_lent: bool = False) -> None:
        """Returns once the worker is within its share of memory.

        Rows that are a slice of a sender's batch are copied, or they would keep all of it alive.
        """
        form = self.spec.form
        with form.kernels.running("receive", [message]):
            self.inbox.add(
                replace(message, block=copy_of(form, message.block)) if is_lent else message
            )
            inboxes = self._inboxes()
            share_bytes = self._share_bytes / (4 if self._is_full() else 1)
            if sum(inbox.loose_bytes for inbox in inboxes) > share_bytes:
                fullest = max(inboxes, key=lambda inbox: inbox.loose_bytes)
                fullest.sort(not self._has_room(), share_bytes / len(inboxes))

    def sealed(self, number: int) -> Slot:
        held_bytes = sum(inbox.held_bytes for inbox in self._inboxes())
        return self.inbox.sealed(number, held_bytes > self._share_bytes and not self._has_room())

    def make_way(self, coming_bytes: float = 0) -> None:
        """Spill what is held, as far as the worker is too full with so much more."""
        if self.inbox.kept_bytes and self.spec.form.device == "cpu":
            self.inbox.spill(POOL.excess_bytes() + coming_bytes)
        if self.inbox.loose_bytes and self._is_full():
            self.inbox.sort(True, self._share_bytes / 4 / len(self._inboxes()))

    def _is_full(self) -> bool:
        """It then holds as little as it can. That is before Dask spills anything."""
        return self.spec.form.device == "cpu" and POOL.excess_bytes() > 0

    def _inboxes(self) -> list[Inbox]:
        return [exchange.inbox for exchange in self._peers.neighbours()] or [self.inbox]

    def _has_room(self) -> bool:
        """For a further share. Nothing says how full a GPU's pools are."""
        limit_bytes, _ = self.spec.form.kernels.allowance()
        room_bytes = KEEPING_SHARE * limit_bytes - POOL.used_bytes()
        return self.spec.form.device == "cpu" and room_bytes > self._share_bytes

    def gauges(self) -> dict[str, int]:
        held_bytes = self.inbox.held_bytes
        spilled_bytes = self.inbox.file.size_bytes
        return {"memory": held_bytes, "written": spilled_bytes, "total": held_bytes + spilled_bytes}

    def close(self) -> None:
        with self._lock:
            self._batch.clear()
        self.readers.clear()
        self.inbox.close()


class Peers(Protocol):
    """One worker's view of one attempt at an exchange."""

    address: str
    owners: list[str]
    """Each slot's worker. A worker's slots are consecutive."""
    folder: str | None
    exchange: Exchange

    @property
    def ticket(self) -> Any:
        """By which later tasks find this attempt."""

    @property
    def is_sharing(self) -> bool:
        """Whether some workers take rows from this one's shared memory."""

    def check(self) -> None:
        """Raise if it has failed or is over."""

    def neighbours(self) -> list[Exchange]:
        """All that share this worker's memory, this one among them."""

    def add(self, label: str, amount: float, unit: str) -> None:
        """To a running total."""

    def post(self, messages: Mapping[str, Sequence[Any]]) -> None:
        """For each worker's `Exchange.receive`, once and in order. Waits if they are behind."""

    def wait_for_posts(self) -> None: ...

    def flush(self, senders: Collection[str]) -> None:
        """Returns when every row that these workers were given has reached its slot."""

    def place(self, addresses: Mapping[Key, str]) -> None:
        """Have these tasks run on these workers."""

    def insist_on(self, address: str) -> None:
        """Have this task moved, unless it is on that worker."""

    def restart(self, spec: ExchangeSpec) -> NoReturn: ...
