"""Rows that are sorted into buckets, in memory or in a file.

In a file each bucket's rows are one record, which one read fetches: the lengths of its arrays in
bytes, and then the arrays, each padded to 8 bytes. Keys come first, so they can be read alone.
"""

import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from joinbench.common.errors import JoinbenchError
from joinbench.radix.backend import kernels_of
from joinbench.radix.columns import Array, Block, Column, Opaque, arrays_of, cut, mapped
from joinbench.radix.cpu.pool import empty

_PADDING = np.zeros(8, np.uint8)


@dataclass(frozen=True)
class Records:
    forms: list[tuple[type[Column], list[Any]]]
    """Each column's class, and the types of its arrays."""
    starts: Array
    key_ends: Array


@dataclass
class Segment:
    bounds: Array
    """The row at which each bucket starts."""
    rows: Block | Records


class SpillFile:
    """It has no name, so the system removes it even if the worker is killed.

    For a GPU its first `host_bytes` stay in the host's memory.
    """

    def __init__(
        self,
        device: str,
        folder: str | None,
        host_bytes: int,
        add: Callable[[str, float, str], None],
    ) -> None:
        self._device, self._folder, self._host_bytes, self._add = device, folder, host_bytes, add
        self._file = tempfile.SpooledTemporaryFile(host_bytes, dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size_bytes = 0

    def write(self, block: Block, bounds: Array, keys: int) -> Records:
        kernels, began = kernels_of(self._device), perf_counter()
        block = [mapped(column, kernels.to_host) for column in block]
        forms = [(type(own), [array.dtype for array in arrays_of(own)]) for own in block]
        key_arrays = sum(len(dtypes) or 1 for _, dtypes in forms[:keys])
        pieces, starts, key_ends = [], [0], []
        for start, stop in pairwise(bounds.tolist()):
            arrays = [part for own in cut([block], start, stop) for part in _as_bytes(own)]
            lengths = np.array(list(map(len, arrays)), np.int64)
            pieces.append(lengths.view(np.uint8))
            for array in arrays:
                pieces += [array, _PADDING[: -len(array) % 8]] if len(array) % 8 else [array]
            padded, first = _padded(lengths), starts[-1] + lengths.nbytes
            key_ends.append(first + sum(padded[:key_arrays]))
            starts.append(first + sum(padded))
        at = self._append(np.concatenate(pieces, out=empty(starts[-1], np.uint8)))
        self._add("spill", perf_counter() - began, "seconds")
        return Records(forms, at + np.array(starts), at + np.array(key_ends))

    def _append(self, data: Array) -> int:
        with self._lock, self._explained():
            at, end = self.size_bytes, self.size_bytes + len(data)
            if end > self._host_bytes:
                self._file.rollover()
                self._add("spill", end if at <= self._host_bytes else len(data), "bytes")
            self._file.seek(at)
            self._file.write(data.data)
            self._file.flush()
            self.size_bytes = end
        if self._device != "cpu":
            self._add("device-spill", len(data), "bytes")
        return at

    def read(self, records: Records, bucket: int, keys: int | None) -> Block:
        """Only the first `keys` columns, if that is given."""
        began, start = perf_counter(), int(records.starts[bucket])
        data = empty(
            (records.key_ends[bucket] if keys else records.starts[bucket + 1]) - start, "B"
        )
        with self._lock, self._explained():
            self._file.seek(start)
            if self._file.readinto(data.data) != len(data):
                raise OSError("a spill file is shorter than what was written to it")
        at = 8 * sum(len(dtypes) or 1 for _, dtypes in records.forms)
        spans = []
        for length in data[:at].view(np.int64).tolist():
            spans.append(slice(at, at + length))
            at += length + -length % 8
        block, each, moved = [], iter(spans), kernels_of(self._device).to_device(data)
        for kind, dtypes in records.forms[:keys]:
            arrays = [moved[span].view(own) for own, span in zip(dtypes, each, strict=False)]
            block.append(kind(*arrays) if dtypes else pickle.loads(data[next(each)].data))
        self._add("spill", len(data) * (self.size_bytes > self._host_bytes), "bytes")
        self._add("spill", perf_counter() - began, "seconds")
        return block

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JoinbenchError(
                f"The join could not spill to {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror or error}. The workers' disks must hold both tables, "
                "uncompressed. Add workers, or give them a folder with more room: Dask's "
                "--local-directory."
            ) from None

    def close(self) -> None:
        # After a failed write, closing tries it again.
        with self._lock, suppress(OSError):
            self._file.close()


def _as_bytes(block: Block) -> Iterator[Array]:
    for column in block:
        if isinstance(column, Opaque):
            yield np.frombuffer(pickle.dumps(column, pickle.HIGHEST_PROTOCOL), np.uint8)
        for array in arrays_of(column):
            yield array.view(np.uint8)


def _padded(lengths: Array) -> list[int]:
    return [length + -length % 8 for length in lengths.tolist()]
