"""The pretend machine behind the stand-in libraries. STANDIN_GPUS=0 takes its driver away.

The stand-ins have only names that were checked against the real libraries. To use a new call, read
it in that library's source, and then add it to its stand-in.
"""

import fcntl
import os
import weakref
from collections import Counter
from functools import cache
from typing import NamedTuple


class Card(NamedTuple):
    uuid: str
    bus_id: str
    total: int
    free: int


MODEL = "Stand-in GPU"
DRIVER = "0.0-standin"
EXCLUSIVE = os.environ.get("STANDIN_EXCLUSIVE")
"""A folder for locks, if each GPU is to take one process."""
CARDS = [
    Card("GPU-aaaa0000-0000-0000-0000-000000000000", "0000:0a:00.0", 8 * 2**30, 7 * 2**30),
    Card("GPU-bbbb0000-0000-0000-0000-000000000000", "0000:0b:00.0", 16 * 2**30, 15 * 2**30),
]
if size_bytes := int(os.environ.get("STANDIN_CARD_BYTES", 0)):
    CARDS = [card._replace(total=size_bytes, free=size_bytes) for card in CARDS]


class CUDARuntimeError(RuntimeError):
    pass


def cards():
    return CARDS[: int(os.environ.get("STANDIN_GPUS", len(CARDS)))]


def current_card():
    """CUDA numbers the fastest GPU first and NVML goes by the bus, so here they disagree."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    for ordinal, card in enumerate(reversed(cards())):
        if first in (str(ordinal), card.uuid):
            return card
    raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")


@cache
def open_context(card):
    if EXCLUSIVE:
        try:
            lock = os.open(f"{EXCLUSIVE}/{card.uuid}", os.O_CREAT | os.O_RDWR)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CUDARuntimeError(
                "cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable"
            ) from None


copied_bytes = Counter()
"""By "to host" and "to device". Those that went through CuPy's pool of host memory are "pinned"."""


class Lease:
    """Memory that counts against a pool for as long as this lives."""

    def __init__(self, change, size_bytes):
        change(size_bytes)
        weakref.finalize(self, change, -size_bytes).atexit = False


class DeviceBytes:
    """What RMM, pylibcudf and UCX hand over: device memory that is not yet a CuPy array."""

    def __init__(self, array):
        self.array, self.size = array.view("u1"), array.nbytes
