"""The rows that a worker's slots have been sent. It holds the newest, and spills the rest."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, pairwise

from joinbench_accelerator.columns import Array, Block, batches, bytes_in, cut
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec
from joinbench_accelerator.exchange.p2p.spill import Records, Segment, SpillFile
from joinbench_accelerator.internals.distributed import allowance
from joinbench_accelerator.kernels.gpu.sending import HoldsBuffers

MEMORY_SHARE = 0.1
"""Of a worker's limit, for the inboxes of all its exchanges."""
_KEYS_READ_TOGETHER = 8


@dataclass(frozen=True)
class Message(HoldsBuffers):
    """Rows of one table. After its keys, each has the number of the partition that it came from."""

    device: str
    table: int
    first_slot: int
    block: Block
    bounds: Array
    """The row at which each slot starts."""

    def __sizeof__(self) -> int:
        return bytes_in([self.block])


@dataclass
class Slot:
    spec: ExchangeSpec
    file: SpillFile
    loose: list[list[Block]]
    """For each table, rows as they came."""
    segments: list[list[Segment]]
    is_sealed: bool = False
    lock: threading.RLock = field(default_factory=threading.RLock)

    def sort(self, spills: bool = False) -> None:
        """Make segments of the loose rows, a part at a time: a hot key gives one slot most rows."""
        spec = self.spec
        with self.lock:
            for loose, segments in zip(self.loose, self.segments, strict=True):
                for blocks in list(batches(loose, spec.bucket_bytes / 4)):
                    block, bounds = spec.by_bucket(blocks)
                    rows = self.spilled(block, bounds) if spills else block
                    segments.append(Segment(bounds, rows))
                    del loose[: len(blocks)]

    def spill(self) -> None:
        with self.lock:
            self.sort(spills=True)
            # Only a sealed slot has segments in memory.
            for segment in chain(*self.segments) if self.is_sealed else ():
                if isinstance(segment.rows, list):
                    segment.rows = self.spilled(segment.rows, segment.bounds)

    def spilled(self, block: Block, bounds: Array) -> tuple[Records, ...]:
        keys = self.spec.form.keys + 1
        return tuple(
            self.file.write(columns, bounds) for columns in (block[:keys], block[keys:]) if columns
        )

    def expect(self, segment: Segment, bucket: int, only_keys: bool) -> None:
        """It is about to be read, and then very likely the next buckets."""
        if isinstance(segment.rows, tuple):
            step = _KEYS_READ_TOGETHER if only_keys else 1
            for records in segment.rows[: 1 if only_keys else None]:
                self.file.expect(records, bucket, (bucket // step + 2) * step)

    def read(self, segment: Segment, bucket: int, only_keys: bool) -> Block:
        """The keys come with the rows' partitions."""
        if isinstance(rows := segment.rows, tuple):
            wanted = rows[: 1 if only_keys else None]
            return [column for records in wanted for column in self.file.read(records, bucket)]
        columns = rows[: self.spec.form.keys + 1 if only_keys else None]
        return cut([columns], *segment.bounds[bucket : bucket + 2])[0]


class Inbox:
    def __init__(
        self,
        spec: ExchangeSpec,
        folder: str | None,
        own_slots: int,
        add: Callable[[str, float, str], None],
    ) -> None:
        self._spec, self._folder, self._own_slots, self._add = spec, folder, own_slots, add
        self._slots: dict[int, Slot] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self.held_bytes = 0

    @property
    def spilled_bytes(self) -> int:
        return sum(slot.file.size_bytes for slot in tuple(self._slots.values()))

    def add(self, message: Message) -> None:
        """Waits while the inbox is being spilled."""
        with self._lock:
            for number, rows in enumerate(pairwise(message.bounds.tolist()), message.first_slot):
                # Only a task that Dask has given up on sends to a slot that is being read.
                if not (slot := self._slot(number)).is_sealed:
                    slot.loose[message.table].extend(cut([message.block], *rows))
            self.held_bytes += bytes_in([message.block])

    def spill(self, least_bytes: float = 0) -> None:
        """All of it, since a message's memory is freed only when all its slots are done with it."""
        with self._lock:
            if self.held_bytes > least_bytes:
                for slot in self._slots.values():
                    slot.spill()
                self.held_bytes = 0

    def sealed(self, number: int) -> Slot:
        """The slot, with all its rows in segments."""
        if self.spilled_bytes:
            self.spill()
        with self._lock:
            (slot := self._slot(number)).is_sealed = True
        slot.sort()
        return slot

    def _slot(self, number: int) -> Slot:
        if self._is_closed:
            raise JoinbenchError("The join was stopped.")
        if number not in self._slots:
            device = self._spec.form.device
            host_bytes = 0 if device == "cpu" else MEMORY_SHARE * allowance()[0] / self._own_slots
            file = SpillFile(device, self._folder, int(host_bytes), self._add)
            tables = self._spec.counts
            self._slots[number] = Slot(self._spec, file, [[] for _ in tables], [[] for _ in tables])
        return self._slots[number]

    def close(self) -> None:
        with self._lock:
            slots, self._slots, self._is_closed, self.held_bytes = self._slots, {}, True, 0
        for slot in slots.values():
            slot.file.close()
