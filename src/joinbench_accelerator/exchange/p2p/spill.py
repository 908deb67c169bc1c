"""Rows that are sorted into buckets, in memory or in a file.

In a file, the records of all the buckets' keys come first, and then those of their other columns.
A record is the lengths of its arrays in bytes, and then the arrays, each padded to 8 bytes.
"""

import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from time import perf_counter
from typing import IO, Any

import numpy as np

from joinbench_accelerator.columns import Array, Block, Column, Opaque, Text, arrays_of, mapped
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.packing import Packing, packed, unpacked
from joinbench_accelerator.internals.distributed import allowance
from joinbench_accelerator.kernels.base import kernels_of
from joinbench_accelerator.kernels.cpu.pool import empty

_HOST_SHARE = 0.1
"""Of a GPU worker's limit on the host."""
_AS_BYTES = Packing(np.dtype(np.uint8), np.dtype(np.uint8))
_PADDING = np.zeros(8, np.uint8)


@dataclass(frozen=True)
class Records:
    forms: list[tuple[type[Column], list[Packing]]]
    """Each column's class, and how its arrays are packed."""
    starts: Array
    on_host: Array | None
    """Their bytes, unless those are in the file."""


@dataclass
class Segment:
    bounds: Array
    """The row at which each bucket starts."""
    rows: Block | tuple[Records, ...]


class SpillFile:
    """It has no name, so the system removes it even if the worker is killed.

    The first rows from a GPU stay in the host's memory.
    """

    def __init__(
        self, device: str, folder: str | None, add: Callable[[str, float, str], None]
    ) -> None:
        self._device, self._folder, self._add = device, folder, add
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        self.size_bytes = self._host_bytes = 0

    def write(self, block: Block, bounds: Array) -> Records:
        kernels, began = kernels_of(self._device), perf_counter()
        forms, by_array, rows = [], [], list(pairwise(bounds.tolist()))
        for column in block:
            packings, pieces_by_array = _as_bytes(mapped(column, kernels.to_host), rows)
            forms.append((type(column), packings))
            by_array += pieces_by_array
        lengths = np.array([list(map(len, of_array)) for of_array in by_array], np.int64).T.copy()
        pieces = []
        for header, arrays in zip(lengths.view(np.uint8), zip(*by_array, strict=True), strict=True):
            pieces.append(header)
            for array in arrays:
                pieces += [array, _PADDING[: -len(array) % 8]] if len(array) % 8 else [array]
        starts = np.cumsum([0, *(8 + lengths + -lengths % 8).sum(axis=1)])
        data = np.concatenate(pieces, out=empty(starts[-1], np.uint8))
        at = self._append(data)
        self._add("spill", perf_counter() - began, "seconds")
        return Records(forms, starts, data) if at is None else Records(forms, at + starts, None)

    def _append(self, data: Array) -> int | None:
        """Gives its place, or None if it is to stay in memory."""
        with self._opened() as file:
            if self._device != "cpu":
                self._add("device-spill", len(data), "bytes")
                if self._host_bytes + len(data) <= _HOST_SHARE * allowance()[0]:
                    self._host_bytes += len(data)
                    return None
            file.seek(at := self.size_bytes)
            file.write(data.data)
            file.flush()
            self.size_bytes += len(data)
        self._add("spill", len(data), "bytes")
        return at

    def expect(self, records: Records, first: int, after: int) -> None:
        """Have the system fetch these buckets. One by one, each read would wait for the disk."""
        if records.on_host is None and hasattr(os, "posix_fadvise"):
            start, end = records.starts[first], records.starts[min(after, len(records.starts) - 1)]
            with self._opened() as file:
                os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_WILLNEED)

    def read(self, records: Records, bucket: int) -> Block:
        began, (start, end) = perf_counter(), records.starts[bucket : bucket + 2].tolist()
        data = self._read(start, end) if records.on_host is None else records.on_host[start:end]
        at = 8 * sum(len(packings) or 1 for _, packings in records.forms)
        spans = []
        for length in data[:at].view(np.int64).tolist():
            spans.append(slice(at, at + length))
            at += length + -length % 8
        # A pickled column's bytes are one array, as they are.
        packings = [each for _, of_column in records.forms for each in of_column or [_AS_BYTES]]
        arrays = iter(unpacked(packings, [data[span] for span in spans]))
        to_device = kernels_of(self._device).to_device
        block = [
            kind(*map(to_device, islice(arrays, len(of_column))))
            if of_column
            else pickle.loads(next(arrays).data)
            for kind, of_column in records.forms
        ]
        self._add("spill", perf_counter() - began, "seconds")
        return block

    def _read(self, start: int, end: int) -> Array:
        data = empty(end - start, np.uint8)
        with self._opened() as file:
            file.seek(start)
            if file.readinto(data.data) != len(data):  # type: ignore[attr-defined]
                raise OSError("a spill file is shorter than what was written to it")
        self._add("spill", len(data), "bytes")
        return data

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        """For one thread at a time."""
        try:
            with self._lock:
                if self._is_closed:
                    raise JoinbenchError("The join was stopped.")
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                yield self._file
        except OSError as error:
            raise JoinbenchError(
                f"The join could not spill to {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror or error}. The workers' disks must hold both tables. "
                "Add workers, or give them a folder with more room: Dask's --local-directory."
            ) from None

    def close(self) -> None:
        # After a failed write, closing tries it again.
        with self._lock, suppress(OSError):
            self._is_closed = True
            if self._file:
                self._file.close()


def _as_bytes(
    column: Column, rows: list[tuple[int, int]]
) -> tuple[list[Packing], list[Sequence[Array]]]:
    """For each of its arrays, how it is packed, and the bytes of each of these ranges of rows."""
    if isinstance(column, Opaque):
        dumps = (
            pickle.dumps(column[a:b], pickle.HIGHEST_PROTOCOL) if a < b else b"" for a, b in rows
        )
        return [], [[np.frombuffer(dump, np.uint8) for dump in dumps]]
    ranges: list[Any] = [rows] * len(arrays := arrays_of(column))
    if isinstance(column, Text):
        ends = (column.offsets[np.array(rows)] - column.offsets[0]).tolist()
        ranges[:2] = [(a, b + 1) for a, b in rows], ends
    packings, narrow = zip(*map(packed, arrays), strict=True)
    return list(packings), [
        [array[a:b].view(np.uint8) for a, b in of_array]
        for array, of_array in zip(narrow, ranges, strict=True)
    ]
