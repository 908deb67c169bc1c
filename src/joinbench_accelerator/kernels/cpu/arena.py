"""Memory that the same user's other processes on this machine can map. Only Linux has it.

It is one file in memory that has no name, so it needs no /dev/shm, and goes when the last process
that maps it does. Others open it through /proc, which the kernel allows only to those that could
read this process's memory anyway. A reader locks the blocks that it maps, and the kernel holds
those locks for exactly as long as the mappings last. So an owner can tell when a block is free.
"""

import ctypes
import mmap
import os
import struct
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from joinbench_accelerator.columns import Array

_STAMP_BYTES = 16
_HEADER_BYTES = 64
"""A block starts with a stamp, which is new each time that the block is used."""


@dataclass(frozen=True)
class Span:
    """Some bytes of a block. Both places are in the file."""

    block_at: int
    stamp: bytes
    start: int
    size_bytes: int


@dataclass(frozen=True)
class Origin:
    """How to open an arena."""

    path: str
    name: str


class Arena:
    def __init__(self) -> None:
        name = f"joinbench-{uuid4().hex}"
        self._file = os.memfd_create(name)
        weakref.finalize(self, os.close, self._file).atexit = False
        os.fchmod(self._file, 0o600)
        self._pid = os.getpid()
        self.origin = Origin(f"/proc/{self._pid}/fd/{self._file}", name)
        self._blocks: dict[int, tuple[int, int]] = {}
        """By its address, each one's place in the file, and its size."""
        self._end = 0
        self._lock = threading.Lock()

    def allocate(self, size_bytes: int) -> Array:
        """Drop it only once it has been reclaimed."""
        length = -(-(size_bytes + _HEADER_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
        with self._lock:
            at, self._end = self._end, self._end + length
        # A lack of memory is then an error here, and not a signal on the first write.
        os.posix_fallocate(self._file, at, length)
        address = _map(self._file, at, length, mmap.PROT_READ | mmap.PROT_WRITE)
        self._blocks[address] = at, length
        memory: Any = (ctypes.c_char * length).from_address(address)
        weakref.finalize(memory, self._free, address).atexit = False
        memory[:_STAMP_BYTES] = os.urandom(_STAMP_BYTES)
        return np.frombuffer(memory, np.uint8, size_bytes, _HEADER_BYTES)

    def _free(self, address: int) -> None:
        _, length = self._blocks.pop(address)
        # A child of a fork has the parent's pages.
        if os.getpid() == self._pid:
            _libc().madvise(address, length, mmap.MADV_REMOVE)
        _libc().munmap(address, length)

    def reclaim(self, block: Array) -> bool:
        """Unless another process has it mapped. From then on its old spans cannot be borrowed."""
        address = block.ctypes.data - _HEADER_BYTES
        at, _ = self._blocks[address]
        try:
            _lock(self._file, at, "F_WRLCK")
        except OSError:
            return False
        ctypes.memmove(address, os.urandom(_STAMP_BYTES), _STAMP_BYTES)
        _lock(self._file, at, "F_UNLCK")
        return True

    def spans_of(self, buffers: Sequence[Array]) -> list[Span | None]:
        """None for a buffer that is elsewhere."""
        blocks = self._blocks.copy()
        addresses, spans = sorted(blocks), list[Span | None]()
        for buffer in buffers:
            first = buffer.ctypes.data
            base = addresses[bisect_right(addresses, first) - 1] if addresses else 0
            at, length = blocks.get(base, (0, 0))
            if buffer.nbytes and base <= first < base + length:
                stamp = ctypes.string_at(base, _STAMP_BYTES)
                spans.append(Span(at, stamp, at + first - base, buffer.nbytes))
            else:
                spans.append(None)
        return spans


class Borrowed:
    """The pages of other processes that this one maps. The system counts them against both."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.listeners = weakref.WeakSet[Callable[[], None]]()
        """Called just before `size_bytes` changes, while it is no less than what is mapped."""
        # A finaliser can run in a thread that holds it.
        self._lock = threading.RLock()

    def add(self, size_bytes: int) -> None:
        with self._lock:
            for listener in tuple(self.listeners):
                listener()
            self.size_bytes += size_bytes


BORROWED = Borrowed()


class _Lease:
    """The mappings that were made together. Every array of them refers to it."""

    def __init__(self, size_bytes: int) -> None:
        self.mappings: list[tuple[int, int]] = []
        BORROWED.add(size_bytes)
        weakref.finalize(self, self._end, self.mappings, size_bytes).atexit = False

    @staticmethod
    def _end(mappings: list[tuple[int, int]], size_bytes: int) -> None:
        for mapping in mappings:
            _libc().munmap(*mapping)
        BORROWED.add(-size_bytes)


def borrow(origin: Origin, spans: Sequence[Span]) -> list[Array]:
    """As bytes that cannot be written. Raises `OSError` if they are out of reach, or are gone."""
    # In another container the same path is of another process.
    if origin.name not in Path(origin.path).readlink().name:
        raise FileNotFoundError(f"{origin.path} is not the memory that was offered")
    lease, arrays = _Lease(sum(span.size_bytes for span in spans)), []
    with Path(origin.path).open("rb", buffering=0) as file:
        for span in spans:
            _lock(file.fileno(), span.block_at, "F_RDLCK")
            if os.pread(file.fileno(), _STAMP_BYTES, span.block_at) != span.stamp:
                raise FileNotFoundError("the memory that was offered has been used again")
            skipped = span.start % mmap.PAGESIZE
            length = skipped + span.size_bytes
            address = _map(file.fileno(), span.start - skipped, length, mmap.PROT_READ)
            lease.mappings.append((address, length))
            memory: Any = (ctypes.c_char * span.size_bytes).from_address(address + skipped)
            memory.lease = lease
            arrays.append(np.frombuffer(memoryview(memory).toreadonly(), np.uint8))
    return arrays


def arena() -> Arena | None:
    """This process's, if it can have one."""
    return _arena_of(os.getpid())


@cache
def _arena_of(_pid: int) -> Arena | None:
    """It is tried out, since a sandbox may lack a call, or let a lock go too early."""
    with suppress(AttributeError, ImportError, OSError):
        block = (made := Arena()).allocate(1)
        lent = borrow(made.origin, list(filter(None, made.spans_of([block]))))
        is_held = not made.reclaim(block)
        del lent
        return made if is_held and made.reclaim(block) else None
    return None


@cache
def reach() -> str | None:
    """Processes that have the same one can borrow from each other."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        spaces = [Path("/proc/self/ns", kind).readlink().name for kind in ("pid", "user")]
        return f"{boot} {spaces} {os.geteuid()} {os.getegid()}" if arena() else None
    return None


def _lock(file: int, at: int, kind: str) -> None:
    """One byte, for this opening of the file. Raises `OSError` rather than wait."""
    import fcntl

    request = struct.pack("hhqqi4x", getattr(fcntl, kind), os.SEEK_SET, at, 1, 0)
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, request)


def _map(file: int, at: int, length: int, protection: int) -> int:
    """Python's own `mmap` keeps a descriptor open for each mapping, and a join has thousands."""
    address = _libc().mmap(None, length, protection, mmap.MAP_SHARED | mmap.MAP_POPULATE, file, at)
    if address == -1:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return int(address)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    region: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.argtypes = [*region, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mmap.restype = ctypes.c_ssize_t
    libc.munmap.argtypes, libc.madvise.argtypes = region, [*region, ctypes.c_int]
    return libc
