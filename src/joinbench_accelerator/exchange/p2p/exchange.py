"""One worker's part in an exchange: it gathers rows into batches, sends them, and takes others'."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby
from math import ceil
from typing import Any, NoReturn, Protocol

import numpy as np
from dask.typing import Key

from joinbench_accelerator.columns import Array, Block, Column, Fixed, Opaque, bytes_in, cut, mapped
from joinbench_accelerator.exchange.p2p.inbox import MEMORY_SHARE, Inbox, Message
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec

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
        self.inbox = Inbox(
            spec, peers.folder, len(self._slots_of.get(peers.address, ())), peers.add
        )
        self.readers: dict[int, Any] = {}
        """By slot, what later tasks read it through. They go when the exchange does."""
        self._taken: set[tuple[int, int]] = set()
        self._batch = self._no_batch()
        self._batch_bytes = 0
        self._lock = threading.Lock()

    def _no_batch(self) -> list[list[Block]]:
        return [[] for _ in self.spec.counts]

    @property
    def _share_bytes(self) -> float:
        return MEMORY_SHARE * self.spec.form.kernels.allowance()[0]

    def send(self, table: int, partition: int, blocks: list[Block]) -> None:
        """A partition that is sent twice is taken once."""
        form, kind = self.spec.form, np.uint16 if self.spec.counts[table] <= 2**16 else np.uint32
        numbered = []
        for block in blocks:
            (numbers := form.kernels.empty(len(block[0]), kind))[:] = partition
            numbered.append([*block[: form.keys], Fixed(numbers), *block[form.keys :]])
        self._peers.check()
        with self._lock:
            if (table, partition) not in self._taken:
                self._taken.add((table, partition))
                self._batch[table].extend(numbered)
                self._batch_bytes += bytes_in(numbered)
        wanted_bytes = max(_SMALLEST_BATCH_BYTES, _GOOD_MESSAGE_BYTES * len(self._slots_of))
        self.flush(min(wanted_bytes, self._share_bytes / 4))

    def flush(self, least_bytes: float = 0) -> None:
        with self._lock:
            if self._batch_bytes <= least_bytes:
                return
            batch, self._batch, self._batch_bytes = self._batch, self._no_batch(), 0
        form, messages = self.spec.form, {at: list[Message]() for at in self._slots_of}
        with form.kernels.running("send", batch):
            for table in filter(batch.__getitem__, range(len(batch))):
                block, bounds = self.spec.by_slot(batch[table])
                batch[table].clear()
                for at in messages:
                    messages[at] += self._messages(at, table, block, bounds)
        staying = messages.pop(self._peers.address, [])
        self._peers.post({at: theirs for at, theirs in messages.items() if theirs})
        for message in staying:
            self.receive(message)

    def _messages(self, address: str, table: int, block: Block, bounds: Array) -> Iterator[Message]:
        form, slots = self.spec.form, self._slots_of[address]
        bounds = bounds[slots.start : slots.stop + 1]
        rows, length = range(bounds[0], bounds[-1]), len(block[0])
        if address == self._peers.address and 0 < len(rows) < length:
            # A slice would keep the rows that go elsewhere in memory too.
            copies = [self._copied(column[rows.start : rows.stop]) for column in block]
            yield Message(form.device, table, slots.start, copies, bounds - rows.start)
            return
        # A receiver takes in a message from every sender before it can make any of them wait.
        most_bytes = max(self._share_bytes / 2 / len(self._slots_of), _SMALLEST_MESSAGE_BYTES)
        step = ceil(most_bytes * length / bytes_in([block]))
        for start in rows[::step]:
            stop = min(start + step, rows.stop)
            (part,) = cut([block], start, stop)
            yield Message(form.device, table, slots.start, part, bounds.clip(start, stop) - start)

    def _copied(self, column: Column) -> Column:
        kernels = self.spec.form.kernels
        if isinstance(column, Opaque):
            return column.take(np.arange(len(column), like=kernels.empty(0, np.int64)))
        return mapped(
            column,
            lambda array: np.concatenate([array], out=kernels.empty(len(array), array.dtype)),
        )

    def receive(self, message: Message) -> None:
        """Returns once the worker is within its share of memory."""
        with self.spec.form.kernels.running("receive", [message]):
            self.inbox.add(message)
            inboxes = [exchange.inbox for exchange in self._peers.neighbours()] or [self.inbox]
            if sum(inbox.held_bytes for inbox in inboxes) > self._share_bytes:
                fullest = max(inboxes, key=lambda inbox: inbox.held_bytes)
                fullest.spill(self._share_bytes / len(inboxes))

    def gauges(self) -> dict[str, int]:
        held_bytes, spilled_bytes = self.inbox.held_bytes, self.inbox.spilled_bytes
        return {"memory": held_bytes, "written": spilled_bytes, "total": held_bytes + spilled_bytes}

    def close(self) -> None:
        with self._lock:
            self._batch = self._no_batch()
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

    def check(self) -> None:
        """Raise if it has failed or is over."""

    def neighbours(self) -> list[Exchange]:
        """All that share this worker's memory, this one among them."""

    def add(self, label: str, amount: float, unit: str) -> None:
        """To a running total."""

    def post(self, messages: Mapping[str, Sequence[Any]]) -> None:
        """For each worker's `Exchange.receive`, once and in order. Waits if they are behind."""

    def flush(self, senders: Collection[str]) -> None:
        """Returns when every row that these workers were given has reached its slot."""

    def place(self, slots: Mapping[Key, int]) -> None:
        """Have these tasks run where these slots are."""

    def insist_on(self, slot: int) -> None:
        """Have this task moved, unless the slot is here."""

    def make_room(self, idle_bytes: Callable[[], int]) -> None:
        """Have Dask spill results, if the worker is near its limit without these spare bytes."""

    def restart(self, spec: ExchangeSpec) -> NoReturn: ...
