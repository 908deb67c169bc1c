"""A bounded pool of the large buffers that a join fills and soon drops.

The first write to fresh memory costs several times what the join does with it, and the allocator
gives large buffers back to the system at once. Only memory is kept here, never a result.
"""

import ctypes
import os
import platform
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
import psutil
from numpy.typing import DTypeLike

from joinbench_accelerator.columns import Array
from joinbench_accelerator.internals.distributed import allowance
from joinbench_accelerator.kernels.cpu.arena import Arena, arena

_SMALLEST_BYTES = 2**16
_LARGE_BYTES = 2**20
_IDLE_S = 300.0
_TRIM_EVERY_S = 0.1
_IDLE_SHARE = 0.25
_FULL_SHARE = 0.65
"""Dask spills when the process has 70% of its limit, and expects memory back when it does."""
_WORKING_SHARE = 0.02
"""However full it is, so much is kept for a moment. A loop then fills the same few buffers."""
_IS_SHARING = ContextVar("is_sharing", default=False)


class _Idle(NamedTuple):
    since: float
    block: Array
    arena: Arena | None


class Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: dict[tuple[int, Arena | None], list[_Idle]] = {}
        # A finaliser can run in a thread that holds the lock, so it only appends to this.
        self._returned: deque[_Idle] = deque()
        self._lock = threading.Lock()
        self._limit_bytes = self._lent = 0
        self._is_trimming = False
        # For finalisers: how far too full the process was at the last trim, and what came back.
        self._excess_bytes, self._recent_bytes = 0.0, 0

    def lend(self, size_bytes: int, shared: Arena | None = None) -> Array:
        """Bytes that come back to the pool when the last view of them, in any process, is gone."""
        step = 1 << max(size_bytes.bit_length() - 4, 0)
        wanted = -(-size_bytes // step) * step
        with self._lock:
            self._collect_returned()
            fits = [
                size
                for (size, home), kept in self._idle.items()
                if kept and home is shared and 1 <= size / wanted <= 1.3
            ]
            block = self._idle[min(fits), shared].pop().block if fits else None
            self._limit_bytes, _ = allowance()
            if block is not None:
                self._recent_bytes -= len(block)
            elif wanted >= _LARGE_BYTES:
                self._trim(wanted)
        if block is None and shared:
            with suppress(OSError):
                block = shared.allocate(wanted)
        if block is None:
            block, shared = np.empty(wanted, np.uint8), None
        # Through a memoryview, so that NumPy makes `lease` the base of every later view.
        lease = np.frombuffer(block.data, np.uint8, size_bytes)
        with self._lock:
            self._lent += 1
            self._start_trimming()
        weakref.finalize(lease, self._take_back, self._returned, block, shared).atexit = False
        return lease

    def idle_bytes(self) -> int:
        with self._lock:
            self._collect_returned()
            return self._idle_bytes()

    def used_bytes(self) -> int:
        """By the whole process, but for what the pool would give back."""
        return int(psutil.Process().memory_info().rss) - self.idle_bytes()

    def excess_bytes(self) -> float:
        """What the process uses beyond the point where it is full. Negative if it has room."""
        return self.used_bytes() - _FULL_SHARE * allowance()[0]

    def _idle_bytes(self) -> int:
        return sum(size * len(kept) for (size, _), kept in self._idle.items())

    def _take_back(self, returned: deque[_Idle], block: Array, shared: Arena | None) -> None:
        is_spare = self._recent_bytes + len(block) > _WORKING_SHARE * self._limit_bytes
        if self._excess_bytes > 0 and is_spare and not shared:
            self._excess_bytes -= len(block)
            block = block[:0].copy()
        self._recent_bytes += len(block)
        returned.append(_Idle(time.monotonic(), block, shared))

    def _collect_returned(self) -> None:
        for _ in range(len(self._returned)):
            idle = self._returned.popleft()
            if idle.arena and not idle.arena.reclaim(idle.block):
                self._returned.append(idle)
                continue
            self._idle.setdefault((len(idle.block), idle.arena), []).append(idle)
            self._lent -= 1

    def _start_trimming(self) -> None:
        if not self._is_trimming:
            self._is_trimming = True
            threading.Thread(target=self._keep_trimming, name="radix-pool", daemon=True).start()

    def _keep_trimming(self) -> None:
        while True:
            time.sleep(_TRIM_EVERY_S)
            with self._lock:
                self._collect_returned()
                self._trim()
                if not (self._lent or self._idle):
                    self._is_trimming, self._excess_bytes = False, 0
                    return
            if self._excess_bytes > 0 and platform.libc_ver()[0] == "glibc":
                # Small buffers leave holes in each thread's heap, which count as used.
                ctypes.CDLL(None).malloc_trim(0)

    def _trim(self, coming_bytes: int = 0) -> None:
        """Keep the most recently used blocks that fit."""
        used_bytes = psutil.Process().memory_info().rss + coming_bytes - self._idle_bytes()
        spare_bytes = _FULL_SHARE * self._limit_bytes - used_bytes
        idle_bytes = _IDLE_SHARE * self._limit_bytes
        room_bytes = min(spare_bytes, idle_bytes)
        working_bytes = min(max(spare_bytes, _WORKING_SHARE * self._limit_bytes), idle_bytes)
        entries = [idle for kept in self._idle.values() for idle in kept if len(idle.block)]
        self._idle, kept_bytes, now = {}, 0, time.monotonic()
        for idle in sorted(entries, key=lambda idle: -idle.since):
            most_bytes = working_bytes if now - idle.since < _TRIM_EVERY_S else room_bytes
            if kept_bytes + len(idle.block) > most_bytes or now - idle.since > _IDLE_S:
                break
            self._idle.setdefault((len(idle.block), idle.arena), []).insert(0, idle)
            kept_bytes += len(idle.block)
        self._excess_bytes, self._recent_bytes = kept_bytes - spare_bytes, 0


POOL = Pool()
if hasattr(os, "register_at_fork"):
    # The child would write to the shared blocks that its parent is using.
    os.register_at_fork(after_in_child=POOL.reset)


def empty(length: int, dtype: DTypeLike = np.int64, may_leave: bool = False) -> Array:
    """Like ``numpy.empty``. Within `sharing`, one that `may_leave` is in shared memory."""
    size_bytes = int(length) * np.dtype(dtype).itemsize
    if size_bytes < _SMALLEST_BYTES:
        return np.empty(length, dtype)
    return POOL.lend(size_bytes, arena() if may_leave and _IS_SHARING.get() else None).view(dtype)


@contextmanager
def sharing(is_on: bool) -> Iterator[None]:
    """For this thread."""
    before = _IS_SHARING.set(is_on)
    try:
        yield
    finally:
        _IS_SHARING.reset(before)


def address(array: Array | None) -> int:
    return 0 if array is None else int(array.ctypes.data)
