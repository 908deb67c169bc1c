"""One budget of memory for all of a worker's threads and joins.

Dask looks at a worker's memory ten times a second, and a few steps can fill it faster than that.
So a step says what it will need, and starts when there is room or when no other is running.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from dask.context import thread_state
from distributed import get_worker

from joinbench_accelerator.dask.shuffle import exchanges_on, is_on_worker
from joinbench_accelerator.kernels.cpu.pool import POOL

_BUDGET_SHARE = 0.7
"""Of the worker's limit. By default Dask spills from there on, and pauses at 0.8."""
_LOOK_EVERY_S = 0.02
_MOST_UNMANAGED = 0.75
"""Of Dask's target. Some room is left, or every result would go through the disk."""
_COUNTED_S = 2.0
_endings = WeakKeyDictionary[Any, asyncio.TimerHandle]()
_TURNS = threading.Condition()
_claims: list[float] = []


@contextmanager
def room_for(device: str, size_bytes: float) -> Iterator[None]:
    """Around a step that will take about so much. A GPU runs one step at a time as it is."""
    worker: Any = get_worker() if is_on_worker() and device == "cpu" and size_bytes else None
    if not worker or not (limit_bytes := worker.memory_manager.memory_limit):
        yield
        return

    def is_short(claimed_bytes: float = 0) -> bool:
        coming_bytes = size_bytes + claimed_bytes + worker.state.transfer_incoming_bytes
        return bool(POOL.used_bytes() + coming_bytes > _BUDGET_SHARE * limit_bytes)

    worker.loop.add_callback(_count_unmanaged, worker, POOL.used_bytes())
    with _TURNS:
        # What a running step has taken so far counts twice, which errs on the safe side.
        while _claims and is_short(sum(_claims)):
            _TURNS.wait(_LOOK_EVERY_S)
        _claims.append(size_bytes)
    try:
        for exchange in exchanges_on(worker):
            exchange.make_way(size_bytes)
        if is_short() and worker.memory_manager.memory_spill_fraction:
            asyncio.run_coroutine_threadsafe(
                _evict(worker, is_short), worker.loop.asyncio_loop
            ).result()
        yield
    finally:
        with _TURNS:
            _claims.remove(size_bytes)
            _TURNS.notify_all()


def _count_unmanaged(worker: Any, used_bytes: int) -> None:
    """For a while, have Dask count all of the worker's memory towards its target.

    By itself it counts only results. Tasks that load partitions, which cannot be made to wait,
    could then fill a small worker between two of its looks at the process.
    """
    results: Any = getattr(worker.data, "fast", None)
    if hasattr(results, "offset"):
        results.offset = min(max(used_bytes - results.total_weight, 0), _MOST_UNMANAGED * results.n)
        if earlier := _endings.get(worker):
            earlier.cancel()
        loop = asyncio.get_running_loop()
        _endings[worker] = loop.call_later(_COUNTED_S, setattr, results, "offset", 0)


async def _evict(worker: Any, is_short: Any) -> None:
    """Have Dask spill its results."""
    while getattr(worker.data, "fast", None) and is_short() and worker.data.evict() >= 0:
        await asyncio.sleep(0)


def input_bytes() -> int:
    """Of the task that this thread runs, as Dask has them. It does not without a worker."""
    task = get_worker().state.tasks.get(thread_state.key) if is_on_worker() else None
    return sum(each.nbytes or 0 for each in tuple(task.dependencies)) if task else 0
