"""The state of Dask's workers and scheduler, and the calls that they make to each other.

The link test pickles this by value, so it imports no other part of joinbench. Commands import it
for the metrics' sake, so it imports Dask only where that is used.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dask.typing import Key
    from distributed import Client, Future, Scheduler, Worker


def machine_bytes() -> int:
    """The memory that Dask takes this machine to have, within any cgroup's limit."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def usual_layout(cores: int) -> tuple[int, int]:
    """The processes, and the threads of each, that Dask makes of so many cores."""
    from distributed.deploy.utils import nprocesses_nthreads

    processes, threads = nprocesses_nthreads(cores)
    return processes, threads


def allowance() -> tuple[int, int]:
    """The memory limit in bytes of the worker that runs this task, and its threads."""
    from distributed import get_worker

    try:
        worker = get_worker()
    except ValueError:
        return machine_bytes(), 1
    return worker.memory_manager.memory_limit or machine_bytes(), threads_of(worker)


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


def mark_profile(worker: "Worker") -> object:
    worker.cycle_profile()
    return worker.profile_keys_history[-1]


def profile_since(worker: "Worker", mark: object) -> dict[str, int]:
    """Samples by call stack. Tasks that have left the thread pool only wait, and are left out."""
    from dask.utils import key_split

    worker.cycle_profile()
    waiting = {key_split(task.key) for task in worker.state.long_running}
    stacks: Counter[str] = Counter()
    for cycle in reversed(worker.profile_keys_history):
        if cycle is mark:
            break
        for task, tree in cycle[1].items():
            if task not in waiting:
                stacks.update(dict(_fold(tree, task)))
    return dict(stacks)


def _fold(tree: dict[str, Any], stack: str) -> Iterator[tuple[str, int]]:
    """Dask's profile tree as call stacks, each with the samples that ended in it.

    Dask does not count a sample's innermost frame, so each stack ends at that frame's caller.
    """
    children = tree["children"].values()
    if own := tree["count"] - sum(child["count"] for child in children):
        yield stack, own
    for child in children:
        where = child["description"]
        file = "/".join(Path(where["filename"]).parts[-2:])
        line = child["identifier"].rpartition(";")[2]
        yield from _fold(child, f"{stack};{where['name']} ({file}:{line})")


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
    return sum(len(own.processing) - len(own.long_running) for own in scheduler.workers.values())


def task_counts(scheduler: "Scheduler") -> tuple[int, int]:
    """Those that are done, and those that are not, but for any that have left their pools."""
    done = sum(task.state == "memory" for task in scheduler.tasks.values())
    hosts = sum(len(own.long_running) for own in scheduler.workers.values())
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
