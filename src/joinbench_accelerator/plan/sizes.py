"""What a plan is made from: the cluster, and the sizes of the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from joinbench_accelerator.plan.tuning import TUNING

_SLOTS_IN_MEMORY = 16
"""A slot's rows are held several times over as they are sent, matched and built."""
_USUAL_PARTITION_BYTES = 64 * 2**20
"""Of a partition of unknown size. It is `read_csv`'s."""
TINY_BYTES = 2**20
_LONG_TEXT_BYTES = 128
"""A high guess, since too low a one would have a large table copied to every slot."""


@dataclass(frozen=True)
class Cluster:
    device: str
    threads: Mapping[str, int]
    """By worker."""
    thread_bytes: float
    """The memory of the thread that has least."""
    sharing_hosts: tuple[str, ...] = ()
    """Those whose workers should pass rows through shared memory, if they can."""

    @property
    def has_workers(self) -> bool:
        """If not, `threads` are this process's."""
        return any(self.threads)

    @property
    def all_threads(self) -> int:
        return sum(self.threads.values())

    @property
    def memory_bytes(self) -> float:
        return self.all_threads * self.thread_bytes

    @property
    def slot_bytes(self) -> float:
        return min(TUNING[self.device].slot_bytes, self.thread_bytes / _SLOTS_IN_MEMORY)

    @property
    def broadcast_bytes(self) -> float:
        """The most of a side that is copied to every slot."""
        return min(TUNING[self.device].broadcast_bytes, self.thread_bytes / 32)


@dataclass(frozen=True)
class Placement:
    """Where a table's partitions are, or what they will be made from, and about how large.

    Knowing that, one task can take many of them. If they have moved by then, Dask fetches them as
    it would for any task.
    """

    workers: Sequence[str]
    sizes_bytes: Sequence[int]


@dataclass(frozen=True)
class TableSize:
    partitions: int
    size_bytes: int | None = None
    """Roughly, and before any filter."""
    placement: Placement | None = None
    origins: Sequence["TableSize"] = ()
    """If its size is unknown, the tables that it is made from."""
    is_streamed: bool = True
    """Whether its partitions would wait to be made. Those of a shuffle come as fast as they can."""

    @property
    def known_bytes(self) -> int:
        """Of what it is made from."""
        return self.size_bytes or sum(origin.known_bytes for origin in self.origins)

    @property
    def guessed_bytes(self) -> int:
        """Likewise, with a guess for what is not known."""
        if self.origins:
            return sum(origin.guessed_bytes for origin in self.origins)
        unknown = self.size_bytes is None
        return self.partitions * _USUAL_PARTITION_BYTES if unknown else self.known_bytes


class Sizes(Protocol):
    """The cluster and the tables may be slow to ask about, so a plan reads only what it needs."""

    @property
    def has_client(self) -> bool:
        """If not, the tasks run on one of Dask's local schedulers."""

    @property
    def cluster(self) -> Cluster: ...

    @property
    def tables(self) -> Sequence[TableSize]: ...


@dataclass(frozen=True)
class Weight:
    """A side's size by its rows alone, which is the same whichever of its columns are computed."""

    row_bytes: int
    known_bytes: int | None
    """Of the whole side, if some of its columns have no fixed width."""

    @classmethod
    def of(cls, widths_bytes: Sequence[int | None], table: TableSize) -> "Weight":
        row_bytes = sum(width or _LONG_TEXT_BYTES for width in widths_bytes)
        # What is known of a tiny table is mostly Python's own overhead.
        is_telling = None in widths_bytes and (table.size_bytes or 0) > TINY_BYTES
        return cls(row_bytes, table.size_bytes if is_telling else None)

    def size_bytes(self, rows: int) -> int:
        return rows * self.row_bytes if self.known_bytes is None or not rows else self.known_bytes
