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
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array, Block, Column, Opaque, Text, arrays_of, mapped
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.kernels.base import kernels_of
from joinbench_accelerator.kernels.cpu.pool import empty

_PADDING = np.zeros(8, np.uint8)


@dataclass(frozen=True)
class Records:
    forms: list[tuple[type[Column], list[Any]]]
    """Each column's class, and the types of its arrays."""
    starts: Array


@dataclass
class Segment:
    bounds: Array
    """The row at which each bucket starts."""
    rows: Block | tuple[Records, ...]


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

    def write(self, block: Block, bounds: Array) -> Records:
        kernels, began = kernels_of(self._device), perf_counter()
        block = [mapped(column, kernels.to_host) for column in block]
        forms = [(type(column), [array.dtype for array in arrays_of(column)]) for column in block]
        rows = list(pairwise(bounds.tolist()))
        by_array = [
            pieces_of_array for column in block for pieces_of_array in _as_bytes(column, rows)
        ]
        lengths = np.array(
            [list(map(len, pieces_of_array)) for pieces_of_array in by_array], np.int64
        ).T.copy()
        pieces = []
        for header, arrays in zip(lengths.view(np.uint8), zip(*by_array, strict=True), strict=True):
            pieces.append(header)
            for array in arrays:
                pieces += [array, _PADDING[: -len(array) % 8]] if len(array) % 8 else [array]
        starts = np.cumsum([0, *(8 + lengths + -lengths % 8).sum(axis=1)])
        at = self._append(np.concatenate(pieces, out=empty(starts[-1], np.uint8)))
        self._add("spill", perf_counter() - began, "seconds")
        return Records(forms, at + starts)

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

    def expect(self, records: Records, first: int, after: int) -> None:
        """Have the system fetch these buckets. One by one, each read would wait for the disk."""
        if self.size_bytes > self._host_bytes and hasattr(os, "posix_fadvise"):
            start, end = records.starts[first], records.starts[min(after, len(records.starts) - 1)]
            os.posix_fadvise(self._file.fileno(), start, end - start, os.POSIX_FADV_WILLNEED)

    def read(self, records: Records, bucket: int) -> Block:
        began, (start, end) = perf_counter(), records.starts[bucket : bucket + 2].tolist()
        data = empty(end - start, np.uint8)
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
        for kind, dtypes in records.forms:
            arrays = [moved[span].view(dtype) for dtype, span in zip(dtypes, each, strict=False)]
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


def _as_bytes(column: Column, rows: list[tuple[int, int]]) -> list[Sequence[Array]]:
    """For each of its arrays, the bytes of each of these ranges of rows."""
    if isinstance(column, Opaque):
        dumps = (
            pickle.dumps(column[a:b], pickle.HIGHEST_PROTOCOL) if a < b else b"" for a, b in rows
        )
        return [[np.frombuffer(dump, np.uint8) for dump in dumps]]
    if isinstance(column, Text):
        parts = ([array.view(np.uint8) for array in arrays_of(column[a:b])] for a, b in rows)
        return list(zip(*parts, strict=True))
    whole = [(array.view(np.uint8), array.itemsize) for array in arrays_of(column)]
    return [[data[a * width : b * width] for a, b in rows] for data, width in whole]
