"""What only the scheduler sees: workers coming, going and pausing, and every task's times."""

import asyncio
from typing import Any

from dask.typing import Key
from dask.utils import key_split
from distributed import Scheduler, SchedulerPlugin
from distributed.metrics import time

SETTLE_S = 0.5
_LONGEST_MOVE_S = 600


class Watch(SchedulerPlugin):
    """Keeps a task stream of its own, since Dask's drops records silently past its limit."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.disturbances: list[str] = []
        self.tasks: list[dict[str, Any]] | None = None

    async def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.disturbances.append(f"worker {worker} joined")

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self.disturbances.append(f"worker {worker} died or left")
        scheduler.log_event(self.topic, [worker, "gone"])

    def log_event(self, topic: str, msg: Any) -> None:
        if not isinstance(msg, dict) or msg.get("action") != "worker-status-change":
            return
        self.scheduler.log_event(self.topic, [topic, msg["status"]])
        if msg["status"] == "paused":
            self.disturbances.append(f"worker {topic} paused for lack of memory")

    def transition(self, key: Key, start: str, finish: str, *_: Any, **details: Any) -> None:
        if self.tasks is None or (start, finish) != ("processing", "memory"):
            return
        task = self.scheduler.tasks[key]
        self.tasks.append(
            {
                "name": key_split(key),
                "group": task.group_key,
                "worker": details["worker"],
                "input_bytes": sum(each.get_nbytes() for each in task.dependencies),
                "output_bytes": details.get("nbytes"),
                "spans": [
                    [span["action"], span["start"], span["stop"]]
                    for span in details.get("startstops") or ()
                ],
            }
        )


def name_of(prefix: str) -> str:
    return f"{prefix}-watch"


def _find(prefix: str, scheduler: Scheduler) -> Watch:
    watch = scheduler.plugins[name_of(prefix)]
    assert isinstance(watch, Watch)
    return watch


# The functions below are for `Client.run_on_scheduler`.


def disturbances(prefix: str, dask_scheduler: Scheduler) -> list[str]:
    watch = _find(prefix, dask_scheduler)
    seen, watch.disturbances = watch.disturbances, []
    return list(dict.fromkeys(seen))


def ages_s(dask_scheduler: Scheduler) -> dict[str, float]:
    """How long ago each worker joined. Ages, since the flow's clock may differ from this one."""
    return {
        worker: time() - at
        for worker in dask_scheduler.workers
        for at, event in dask_scheduler.get_events(worker)
        if isinstance(event, dict) and event.get("action") == "add-worker"
    }


async def start_recording(prefix: str, dask_scheduler: Scheduler) -> int:
    """Give stray tasks a moment to end. Returns how many are still running."""

    def running() -> int:
        workers = dask_scheduler.workers.values()
        return sum(len(worker.processing) - len(worker.long_running) for worker in workers)

    for _ in range(50):
        if not running():
            break
        await asyncio.sleep(SETTLE_S / 50)
    _find(prefix, dask_scheduler).tasks = []
    return running()


def stop_recording(prefix: str, dask_scheduler: Scheduler) -> list[dict[str, Any]]:
    watch = _find(prefix, dask_scheduler)
    tasks, watch.tasks = watch.tasks, None
    return tasks or []


async def restore_placement(homes: dict[Key, str], dask_scheduler: Scheduler) -> None:
    """Leave each input where it was made, so that no repeat gains from an earlier one's transfers.

    Dask's memory manager keeps one copy of each, which may be another worker's.
    """
    give_up = time() + _LONGEST_MOVE_S
    while True:
        away: dict[str, list[Key]] = {}
        for key, home in homes.items():
            holders = {worker.address for worker in dask_scheduler.tasks[key].who_has or ()}
            for address in holders - {home} if home in holders else ():
                dask_scheduler.request_remove_replicas(address, [key], stimulus_id="joinbench")
            if holders and home not in holders and home in dask_scheduler.workers:
                away.setdefault(home, []).append(key)
        if not away:
            return
        if time() > give_up:
            raise TimeoutError(f"Inputs were not back on {', '.join(away)} in {_LONGEST_MOVE_S} s.")
        for home, keys in away.items():
            dask_scheduler.request_acquire_replicas(home, keys, stimulus_id="joinbench")
        await asyncio.sleep(0.05)
