"""Looking at other threads' stacks without hanging the process.

Python 3.11 may collect garbage within `sys._current_frames`, while it holds the lock on its list of
threads. If a thread starts or ends meanwhile, as Arrow's do, both wait for ever (CPython's
gh-106883).
"""

import gc
import sys
from collections.abc import Collection
from types import FrameType

from dask.utils import SerializableLock

_UNGUARDED = sys._current_frames
_LOCK = SerializableLock()
"""Since `current_frames` is pickled by value, for workers that have only Dask."""


def current_frames() -> dict[int, FrameType]:
    with _LOCK:
        if not gc.isenabled():
            return _UNGUARDED()
        gc.disable()
        try:
            return _UNGUARDED()
        finally:
            gc.enable()


def frames_of(threads: Collection[int]) -> dict[int, FrameType]:
    """Of other threads. A variable that held this one's own frame would make a cycle, which keeps
    all of their data until it is collected, and crashes Python if that has a memoryview in it.
    """
    return {thread: frame for thread, frame in current_frames().items() if thread in threads}


def guard_profilers() -> None:
    """Dask's own call it as often as ours does."""
    if sys.version_info < (3, 12):
        sys._current_frames = current_frames


def unguard_profilers() -> None:
    if sys._current_frames is current_frames:
        sys._current_frames = _UNGUARDED
