"""The state of Dask's workers and scheduler, and the calls that they make to each other.

The link test pickles this by value, so it imports no other part of joinbench. Commands import it
for the metrics' sake, so it imports Dask only where that is used.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dask.typing import Key
    from distributed import Client, Future, Scheduler, Worker

PROFILER_THREAD = "Profile"
"""The name of each thread in which Dask samples an event loop."""


def machine_bytes() -> int:
    """The memory that Dask takes this machine to have, within any cgroup's limit."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def usual_layout(cores: int) -> tuple[int, int]:
    """The processes, and the threads of each, that Dask makes of so many cores."""
    from distributed.deploy.utils import nprocesses_nthreads

    processes, threads = nprocesses_nthreads(cores)
    return processes, threads


def threads_of(worker: "Worker") -> int:
    return worker.state.nthreads


def is_cancelled(worker: "Worker", key: "Key") -> bool:
    """Dask lets a cancelled task's thread run on, and does not tell it."""
    task = worker.state.tasks.get(key)
    return task is None or task.state == "cancelled"


def activity_total(
    worker: "Worker", activities: Collection[str], labels: Collection[str], unit: str
) -> float:
    """Of Dask's fine performance metrics, since the worker started."""
    return sum(
        value
        for name, value in worker.digests_total.items()
        if isinstance(name, tuple) and name[0] in activities
        if name[-2] in labels and name[-1] == unit
    )


def served_bytes(worker: "Worker") -> int:
    """What other workers have fetched from this one."""
    return worker.transfer_outgoing_bytes_total


def spill_total(worker: "Worker", unit: str, label_start: str = "") -> float | None:
    from distributed.spill import SpillBuffer

    if not isinstance(worker.data, SpillBuffer):
        # A plain dict never spills. Another store, such as dask-cuda's, keeps no totals.
        return 0 if isinstance(worker.data, dict) else None
    totals = dict(worker.data.cumulative_metrics).items()
    return sum(n for name, n in totals if str(name[0]).startswith(label_start) and name[-1] == unit)


def unspilled(worker: "Worker") -> dict["Key", Any]:
    """The results in memory, read without restoring or reordering any."""
    data: Any = worker.data
    return dict(data.fast.d if hasattr(data, "fast") else data)


@contextmanager
def busy_threads(worker: "Worker") -> Iterator[dict[int, "Key"]]:
    """The task that each thread is in. None of them can leave it within the block.

    Tasks that have left the thread pool only wait, and are left out.
    """
    waiting = {task.key for task in worker.state.long_running}
    with worker.active_threads_lock:
        yield {thread: key for thread, key in worker.active_threads.items() if key not in waiting}


def frames_in_task(frame: FrameType | None) -> Iterator[FrameType]:
    """Of a thread that is in a task: those below the worker's own, from the innermost out."""
    while frame and not frame.f_code.co_filename.endswith("distributed/worker.py"):
        yield frame
        frame = frame.f_back


def allows_profiling(worker: "Worker") -> bool:
    return "profile" in worker.periodic_callbacks


def transfers_since(worker: "Worker", since: float) -> dict["Key", tuple[int, float]]:
    """By result: the bytes of it that were served, and the time that went on fetching it.

    `since` is on the worker's clock. Its logs hold only the last 1,000 transfers each way.
    """
    found: dict[Key, tuple[int, float]] = {}
    for log in (worker.transfer_outgoing_log, worker.transfer_incoming_log):
        for entry in (each for each in log if each["stop"] - worker.scheduler_delay > since):
            for key, size_bytes in entry["keys"].items():
                sent_bytes, fetch_s = found.get(key, (0, 0.0))
                if log is worker.transfer_outgoing_log:
                    sent_bytes += size_bytes
                else:
                    fetch_s += entry["duration"] * (size_bytes or 0) / (entry["total"] or 1)
                found[key] = sent_bytes, fetch_s
    return found


async def fetch(worker: "Worker", key: "Key", source: str) -> dict["Key", Any] | None:
    """Through the worker's own pool, so that later work finds the connection open. None: busy."""
    from distributed.worker import get_data_from_worker

    reply = await get_data_from_worker(worker.rpc, [key], source, who=worker.address)
    return dict(reply["data"]) if reply["status"] == "OK" else None


def idle_connection(worker: "Worker", peer: str) -> Any:
    """One that earlier work has left open, or None."""
    return next(iter(worker.rpc.available.get(peer, ())), None)


def drop(client: "Client", futures: Sequence["Future[Any]"]) -> None:
    """Cancel them and, as `Client.cancel` does not, wait until no worker holds any."""
    client.cancel(futures)
    client.run(_until_freed, [future.key for future in futures], on_error="ignore")


async def _until_freed(keys: list["Key"], dask_worker: "Worker") -> None:
    while any(key in dask_worker.data for key in keys):
        await asyncio.sleep(0.005)


def new_status(event: Any) -> str | None:
    """If the scheduler logged this because a worker's status changed."""
    is_change = isinstance(event, dict) and event.get("action") == "worker-status-change"
    return str(event["status"]) if is_change else None


def joined_at(scheduler: "Scheduler") -> dict[str, float]:
    """By worker, on the scheduler's clock."""
    return {
        worker: at
        for worker in scheduler.workers
        for at, event in scheduler.get_events(worker)
        if isinstance(event, dict) and event.get("action") == "add-worker"
    }


def running_tasks(scheduler: "Scheduler") -> int:
    """But for those that have left their thread pools."""
    return sum(
        len(worker.processing) - len(worker.long_running) for worker in scheduler.workers.values()
    )


def task_counts(scheduler: "Scheduler") -> tuple[int, int]:
    """Those that are done, and those that are not, but for any that have left their pools."""
    done = sum(task.state == "memory" for task in scheduler.tasks.values())
    hosts = sum(len(worker.long_running) for worker in scheduler.workers.values())
    return done, len(scheduler.tasks) - done - hosts


def finished_task(scheduler: "Scheduler", key: "Key", details: Mapping[str, Any]) -> dict[str, Any]:
    """Given what a plugin is told as the task goes from `processing` to `memory`."""
    task, spans = scheduler.tasks[key], details.get("startstops") or ()
    return {
        "group": task.group_key,
        "worker": details["worker"],
        "input_bytes": sum(each.get_nbytes() for each in task.dependencies),
        "output_bytes": details.get("nbytes"),
        "spans": [[span["action"], span["start"], span["stop"]] for span in spans],
    }


def request_placement(scheduler: "Scheduler", homes: Mapping["Key", str]) -> list[str]:
    """Ask that each result be on its home and nowhere else. Gives the homes that still lack any."""
    away: dict[str, list[Key]] = {}
    for key, home in homes.items():
        holders = {worker.address for worker in scheduler.tasks[key].who_has or ()}
        for address in holders - {home} if home in holders else ():
            scheduler.request_remove_replicas(address, [key], stimulus_id="joinbench")
        if holders and home not in holders and home in scheduler.workers:
            away.setdefault(home, []).append(key)
    for home, keys in away.items():
        scheduler.request_acquire_replicas(home, keys, stimulus_id="joinbench")
    return list(away)
