"""Passing rows to a worker of the same machine by saying where they are."""

import pickle
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed.comm import get_address_host
from distributed.protocol.pickle import dumps

from joinbench_accelerator.columns import Array
from joinbench_accelerator.internals.distributed import worker_address
from joinbench_accelerator.kernels.cpu.arena import Origin, Span, arena, borrow, reach

SHARING_SETTING = "joinbench.shared-memory"
"""In Dask's configuration, where the join is written. It is on unless this is false."""
_FEWEST_NEIGHBOURS = 1 / 8
"""As a share of a worker's peers. All that it sends is put in shared memory, whose fresh pages
cost more than private ones."""
_OFFERED_BYTES = Counter[str]()
"""By a worker's port: what Dask has served as offers, and counts as sent."""
_REFUSED_BYTES = Counter[str]()
"""The part of that which was asked for again."""

Seat = tuple[str, str | None]
"""A worker's host, and its `reach`."""


def note_offer(address: str, offered_bytes: int, refused_bytes: int) -> None:
    _OFFERED_BYTES[port := address.rpartition(":")[2]] += offered_bytes
    _REFUSED_BYTES[port] += refused_bytes


def offers_of(address: str) -> tuple[int, int]:
    """The bytes that the worker has offered through Dask, and those of them that were taken."""
    port = address.rpartition(":")[2]
    return _OFFERED_BYTES[port], _OFFERED_BYTES[port] - _REFUSED_BYTES[port]


def sharing_hosts(addresses: Collection[str]) -> tuple[str, ...]:
    """Those that have enough of these workers."""
    hosts = Counter(map(host_of, addresses))
    fewest = max(_FEWEST_NEIGHBOURS * (len(addresses) - 1), 1)
    return tuple(sorted(host for host, workers in hosts.items() if host and workers - 1 >= fewest))


def host_of(address: str) -> str:
    """Empty for workers in one process, which copy nothing as it is."""
    return "" if not address or address.startswith("inproc") else get_address_host(address)


def seat(hosts: Collection[str]) -> Seat:
    """Of the worker that runs this task, which has no reach unless it is on one of these."""
    host = host_of(worker_address())
    return host, reach() if host in hosts else None


def agreed(seats: Iterable[Seat]) -> dict[str, str]:
    """By host, the reach that all of its workers have. Containers may share only an address."""
    distinct = set(seats)
    kinds = Counter(host for host, _ in distinct)
    return {host: found for host, found in distinct if found and kinds[host] == 1}


def is_seated_in(reaches: Mapping[str, str]) -> bool:
    return seat(reaches) in reaches.items()


@dataclass(frozen=True)
class Offer:
    """A value, but for those of its buffers that are in the sender's arena."""

    origin: Origin
    pickled: bytes
    buffers: list[Span | Array]

    @classmethod
    def of(cls, value: Any) -> "Offer | None":
        """None if it has no such buffer. Keep the value until the offer has been taken."""
        found: list[Any] = []
        pickled = dumps(value, buffer_callback=found.append, protocol=pickle.HIGHEST_PROTOCOL)
        buffers = [np.frombuffer(buffer.raw(), np.uint8) for buffer in found]
        if not (shared := arena()) or not any(spans := shared.spans_of(buffers)):
            return None
        pairs = zip(spans, buffers, strict=True)
        return cls(shared.origin, pickled, [span or buffer for span, buffer in pairs])

    @property
    def _spans(self) -> list[Span]:
        return [buffer for buffer in self.buffers if isinstance(buffer, Span)]

    @property
    def shared_bytes(self) -> int:
        return sum(span.size_bytes for span in self._spans)

    def taken(self) -> Any:
        """The value, which outlives its sender. Raises `OSError` if that is out of reach."""
        mapped = iter(borrow(self.origin, self._spans))
        buffers = [next(mapped) if isinstance(each, Span) else each for each in self.buffers]
        return pickle.loads(self.pickled, buffers=buffers)
