"""Look at a worker's threads a hundred times a second, and note what each task is doing.

Dask's own profile would not do. It does not count a stack's innermost frame, and it merges the
tasks of one name, whichever client they are of.

A stack ends at the innermost Python function, so time in C code goes to its caller. A look that
comes late, because a function kept the GIL, counts for all the time since the last one.
"""

import asyncio
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache

from dask.typing import Key
from dask.utils import key_split
from distributed import Worker

from joinbench.internals.distributed import allows_profiling, busy_threads, frames_in_task
from joinbench.internals.python import frames_of
from joinbench.measure.cpu import thread_cpu_s
from joinbench.measure.records import PROFILE_PERIOD_S
from joinbench.measure.steps.frames import Stack, UserFiles, folded


@dataclass
class TaskProfile:
    """What was seen of one task while the clock ran, whether or not it ended."""

    seconds: float = 0.0
    cpu_s: float = 0.0
    stacks: dict[str, int] = field(default_factory=dict)
    """As in `Trace.profile`."""


class Profiler:
    """It lives on the worker's event loop."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._wants_stacks = worker, allows_profiling(worker)
        self._tasks: defaultdict[Key, TaskProfile] = defaultdict(TaskProfile)
        self._stacks: Counter[tuple[Key, Stack]] = Counter()
        self._users = UserFiles()
        self._cpu_s: dict[int, float] = {}
        self._looked_at = time.perf_counter()
        self._look()

    def stop(self) -> None:
        self._next.cancel()

    def tasks(self) -> dict[Key, TaskProfile]:
        """Once, after it has stopped."""
        text_of = cache(folded)
        shared: dict[str, str] = {}
        for (key, stack), seen in self._stacks.items():
            # Many tasks have the same stack, which is then pickled once.
            text = shared.setdefault(text := key_split(key) + text_of(stack), text)
            stacks = self._tasks[key].stacks
            stacks[text] = stacks.get(text, 0) + seen
        return dict(self._tasks)

    def _look(self) -> None:
        self._next = asyncio.get_running_loop().call_later(PROFILE_PERIOD_S, self._look)
        with busy_threads(self._worker) as keys:
            frames = frames_of(keys) if keys and self._wants_stacks else {}
            stacks = {
                thread: self._users.stack_of(frames_in_task(frame))
                for thread, frame in frames.items()
            }
            cpu_s = {thread: thread_cpu_s(thread) for thread in keys}
        before, self._looked_at = self._looked_at, time.perf_counter()
        elapsed_s = self._looked_at - before
        for thread, key in keys.items():
            task = self._tasks[key]
            task.seconds += elapsed_s
            task.cpu_s += max(cpu_s[thread] - self._cpu_s.get(thread, cpu_s[thread]), 0)
        self._cpu_s |= cpu_s
        # A function that keeps the GIL is seen only once, however long it takes.
        periods = max(round(elapsed_s / PROFILE_PERIOD_S), 1)
        self._stacks.update({(keys[thread], stack): periods for thread, stack in stacks.items()})
