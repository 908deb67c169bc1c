"""Looking at other threads' stacks without hanging the process.

Python 3.11 may collect garbage within `sys._current_frames`, while it holds the lock on its list of
threads. If a thread starts or ends meanwhile, as Arrow's do, both wait for ever (CPython's
gh-106883).
"""

import gc
import sys
import threading
from types import FrameType

_UNGUARDED = sys._current_frames
_LOCK = threading.RLock()


def current_frames() -> dict[int, FrameType]:
    with _LOCK:
        if not gc.isenabled():
            return _UNGUARDED()
        gc.disable()
        try:
            return _UNGUARDED()
        finally:
            gc.enable()


def guard_profilers() -> None:
    """Dask's own call it as often as ours does."""
    if sys.version_info < (3, 12):
        sys._current_frames = current_frames


def unguard_profilers() -> None:
    if sys._current_frames is current_frames:
        sys._current_frames = _UNGUARDED
