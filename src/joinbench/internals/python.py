"""Looking at other threads' stacks without hanging or crashing the process.

Python 3.11 may collect garbage whenever it makes a frame's object, and other threads then run.
`sys._current_frames` holds the lock on the list of threads meanwhile, so if one starts or ends, as
Arrow's do, both wait for ever (CPython's gh-106883). `f_back` goes on to read a frame that its
thread may have left, and crashes.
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
            return _with_callers(_UNGUARDED())
        gc.disable()
        try:
            return _with_callers(_UNGUARDED())
        finally:
            gc.enable()


def _with_callers(frames: dict[int, FrameType]) -> dict[int, FrameType]:
    """A frame keeps its object once it has one, so whoever walks these stacks makes none."""
    frame: FrameType | None
    for frame in frames.values():
        while frame:
            frame = frame.f_back
    return frames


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
