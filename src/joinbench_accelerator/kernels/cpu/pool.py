"""A bounded pool of the large buffers that a join fills and soon drops.

The first write to fresh memory costs several times what the join does with it, and the allocator
gives large buffers back to the system at once. Only memory is kept here, never a result.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable
from itertools import chain

import numpy as np
import psutil
from numpy.typing import DTypeLike

from joinbench_accelerator.columns import Array
from joinbench_accelerator.internals.distributed import allowance

_SMALLEST_BYTES = 2**16
_LARGE_BYTES = 2**20
_MOST_PARKED_BYTES = 256 * 2**20
_IDLE_S = 300.0
_TRIM_EVERY_S = 0.1
_IDLE_SHARE = 0.25
# Dask spills when the process has 70% of its limit, and expects memory back when it does.
_PRESSURE_SHARE = 0.65


class Pool:
    def __init__(self) -> None:
        self._idle: dict[int, list[tuple[float, Array]]] = {}
        # A finaliser can run in a thread that holds the lock, so it only appends to this.
        self._returned: deque[tuple[float, Array]] = deque()
        self._parked: list[tuple[float, Array]] = []
        self._lock = threading.Lock()
        self._limit_bytes = self._lent = 0
        self._is_trimming = False
        self._is_pressed = False

    def lend(self, size_bytes: int) -> Array:
        """Bytes that come back to the pool when the last view of them is dropped."""
        step = 1 << max(size_bytes.bit_length() - 4, 0)
        wanted = -(-size_bytes // step) * step
        with self._lock:
            self._collect_returned()
            fits = [size for size, kept in self._idle.items() if kept and 1 <= size / wanted <= 1.3]
            block = self._idle[min(fits)].pop()[1] if fits else np.empty(wanted, np.uint8)
            self._lent += 1
            self._start_trimming()
            if not fits and wanted >= _LARGE_BYTES:
                self._trim(wanted)
        # Through a memoryview, so that NumPy makes `lease` the base of every later view.
        lease = np.frombuffer(block.data, np.uint8, size_bytes)
        weakref.finalize(lease, self._take_back, block).atexit = False
        return lease

    def park(self, buffers: Iterable[Array]) -> None:
        """Hold on to buffers that Dask received rows into, until `make_way`. They are never read.

        Dask receives into fresh memory, which a pool cannot supply. On a virtual machine that
        hands idle pages back to its host, that took three times as long as receiving into pages
        that had only just been freed.
        """
        large = [buffer for buffer in buffers if buffer.nbytes >= _LARGE_BYTES]
        if large and not self._is_pressed:
            with self._lock:
                self._parked += [(time.monotonic(), buffer) for buffer in large]
                self._start_trimming()

    def make_way(self, size_bytes: int) -> None:
        """Free about as much parked memory as is about to be received."""
        with self._lock:
            while self._parked and size_bytes > 0:
                size_bytes -= self._parked.pop()[1].nbytes

    def idle_bytes(self) -> int:
        with self._lock:
            self._collect_returned()
            return self._idle_bytes()

    def _idle_bytes(self) -> int:
        return sum(buffer.nbytes for _, buffer in chain(self._parked, *self._idle.values()))

    def _take_back(self, block: Array) -> None:
        self._returned.append((time.monotonic(), block[:0].copy() if self._is_pressed else block))

    def _collect_returned(self) -> None:
        while self._returned:
            since, block = self._returned.popleft()
            self._idle.setdefault(len(block), []).append((since, block))
            self._lent -= 1

    def _start_trimming(self) -> None:
        self._limit_bytes, _ = allowance()
        if not self._is_trimming:
            self._is_trimming = True
            threading.Thread(target=self._keep_trimming, name="radix-pool", daemon=True).start()

    def _keep_trimming(self) -> None:
        while True:
            time.sleep(_TRIM_EVERY_S)
            with self._lock:
                self._collect_returned()
                self._trim()
                if not (self._lent or self._idle or self._parked):
                    self._is_trimming = self._is_pressed = False
                    return

    def _trim(self, coming_bytes: int = 0) -> None:
        """Keep the most recently used blocks that fit, and then likewise the parked buffers."""
        used_bytes = psutil.Process().memory_info().rss + coming_bytes - self._idle_bytes()
        spare_bytes = _PRESSURE_SHARE * self._limit_bytes - used_bytes
        self._is_pressed = spare_bytes <= 0
        room_bytes = min(spare_bytes, _IDLE_SHARE * self._limit_bytes)
        blocks, room_bytes = _newest(chain(*self._idle.values()), room_bytes)
        self._parked, _ = _newest(self._parked, min(room_bytes, _MOST_PARKED_BYTES))
        self._idle = {}
        for entry in blocks:
            self._idle.setdefault(len(entry[1]), []).append(entry)


def _newest(
    entries: Iterable[tuple[float, Array]], room_bytes: float
) -> tuple[list[tuple[float, Array]], float]:
    """Those to keep, oldest first, and the room that is left."""
    kept = []
    for since, buffer in sorted(entries, key=lambda entry: -entry[0]):
        if not 0 < buffer.nbytes <= room_bytes or time.monotonic() - since > _IDLE_S:
            break
        kept.append((since, buffer))
        room_bytes -= buffer.nbytes
    return kept[::-1], room_bytes


POOL = Pool()


def empty(length: int, dtype: DTypeLike = np.int64) -> Array:
    """Like ``numpy.empty``."""
    size_bytes = int(length) * np.dtype(dtype).itemsize
    if size_bytes < _SMALLEST_BYTES:
        return np.empty(length, dtype)
    return POOL.lend(size_bytes).view(dtype)


def address(array: Array | None) -> int:
    return 0 if array is None else int(array.ctypes.data)
