"""The rows that a worker's slots have been sent. It keeps what fits, and spills the rest."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise

from joinbench_accelerator.columns import Array, Block, batches, bytes_in, cut
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec, Stream
from joinbench_accelerator.exchange.p2p.spill import Records, Segment, SpillFile
from joinbench_accelerator.kernels.gpu.sending import HoldsBuffers

_KEYS_READ_TOGETHER = 8


@dataclass(frozen=True)
class Message(HoldsBuffers):
    """Rows of one table. After its keys, each has the number of the partition that it came from."""

    device: str
    stream: Stream
    slots: range
    buckets: int
    block: Block
    bounds: Array | None
    """The row at which each slot starts. None if each is given them all."""

    def __sizeof__(self) -> int:
        return bytes_in([self.block])


@dataclass
class Slot:
    spec: ExchangeSpec
    file: SpillFile
    loose: dict[Stream, list[Block]] = field(default_factory=lambda: defaultdict(list))
    """Rows as they came."""
    segments: dict[Stream, list[Segment]] = field(default_factory=lambda: defaultdict(list))
    is_sealed: bool = False

    def rows(self, stream: Stream) -> int:
        return sum(int(segment.bounds[-1]) for segment in self.segments[stream])

    def spilled(self, block: Block, bounds: Array) -> tuple[Records, ...]:
        keys = self.spec.form.keys + 1
        return tuple(
            self.file.write(columns, bounds) for columns in (block[:keys], block[keys:]) if columns
        )

    def expect(self, segment: Segment, bucket: int, only_keys: bool) -> None:
        """It is about to be read, and then very likely the next buckets."""
        if isinstance(rows := segment.rows, tuple):
            step = _KEYS_READ_TOGETHER if only_keys else 1
            for records in rows[: 1 if only_keys else None]:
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
        self, spec: ExchangeSpec, folder: str | None, add: Callable[[str, float, str], None]
    ) -> None:
        self._spec, self.file = spec, SpillFile(spec.form.device, folder, add)
        self._slots: dict[int, Slot] = {}
        self._kept: list[tuple[Slot, Segment]] = []
        self._lock = threading.RLock()
        self._is_closed = False
        self.loose_bytes = self.kept_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self.loose_bytes + self.kept_bytes

    def add(self, message: Message) -> None:
        """Waits while the inbox is being sorted or spilled."""
        if message.bounds is None:
            shares = [[message.block]] * len(message.slots)
        else:
            shares = [cut([message.block], *rows) for rows in pairwise(message.bounds.tolist())]
        with self._lock:
            for number, blocks in zip(message.slots, shares, strict=True):
                # Only a task that Dask has given up on sends to a slot that is being read.
                if not (slot := self._slot(number, message.buckets)).is_sealed:
                    slot.loose[message.stream] += blocks
                    self.loose_bytes += bytes_in(blocks)

    def sort(self, spills: bool, least_bytes: float = 0) -> None:
        """All loose rows, since a message is freed only when all its slots are done with it."""
        with self._lock:
            if self.loose_bytes > least_bytes:
                for slot in self._slots.values():
                    self._sort(slot, spills)

    def _sort(self, slot: Slot, spills: bool) -> None:
        """A part at a time, since one slot may have most rows."""
        for stream, loose in slot.loose.items():
            for blocks in list(batches(loose, slot.spec.bucket_bytes / 4)):
                block, bounds = slot.spec.by_bucket(stream.role, blocks)
                segment = Segment(bounds, slot.spilled(block, bounds) if spills else block)
                slot.segments[stream].append(segment)
                if not spills:
                    self._kept.append((slot, segment))
                    self.kept_bytes += bytes_in([block])
                self.loose_bytes -= bytes_in(blocks)
                del loose[: len(blocks)]

    def spill(self, size_bytes: float) -> None:
        """About so much of what it has kept."""
        with self._lock:
            left_bytes = self.kept_bytes - size_bytes
            while self._kept and self.kept_bytes > left_bytes:
                slot, segment = self._kept[-1]
                if isinstance(block := segment.rows, list):
                    segment.rows = slot.spilled(block, segment.bounds)
                    self.kept_bytes -= bytes_in([block])
                self._kept.pop()

    def sealed(self, number: int, spills: bool) -> Slot:
        """The slot, with all its rows in segments."""
        with self._lock:
            (slot := self._slot(number, self._spec.buckets)).is_sealed = True
            self._sort(slot, spills)
        return slot

    def _slot(self, number: int, buckets: int) -> Slot:
        if self._is_closed:
            raise JoinbenchError("The join was stopped.")
        if number not in self._slots:
            self._slots[number] = Slot(replace(self._spec, buckets=buckets), self.file)
        return self._slots[number]

    def close(self) -> None:
        with self._lock:
            self._slots, self._kept, self._is_closed = {}, [], True
            self.loose_bytes = self.kept_bytes = 0
        self.file.close()
