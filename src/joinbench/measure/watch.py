"""What only the scheduler sees: workers coming, going and pausing, and our tasks' times."""

import asyncio
from collections.abc import Iterable
from time import time
from typing import Any, cast

from dask.typing import Key
from dask.utils import key_split
from distributed import Scheduler, SchedulerPlugin

from joinbench.internals import distributed as dask_state
from joinbench.internals.hooks import submitted_tags

_STRAY_TASKS_S = 0.5
_LONGEST_MOVE_S = 600


class Watch(SchedulerPlugin):
    """Keeps a task stream of its own, since Dask's drops records silently past its limit."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.disturbances: list[str] = []
        self.tasks: list[dict[str, Any]] | None = None
        self.client: str | None = None
        """The one whose work is being recorded."""
        self.keys: set[Key] = set()
        """Of the tasks that it has asked for, or that its tasks have, with their inputs."""

    async def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.disturbances.append(f"worker {worker} joined")

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self.disturbances.append(f"worker {worker} died or left")
        scheduler.log_event(self.topic, [worker, "gone"])

    def log_event(self, topic: str, msg: Any) -> None:
        if status := dask_state.new_status(msg):
            self.scheduler.log_event(self.topic, [topic, status])
        if status == "paused":
            self.disturbances.append(f"worker {topic} paused for lack of memory")

    def update_graph(
        self, scheduler: Scheduler, *, client: str, tasks: Iterable[Key], **_: Any
    ) -> None:
        if self.client and (client == self.client or submitted_tags()[1] in self.keys):
            self.keys.update(tasks)

    def transition(self, key: Key, start: str, finish: str, *_: Any, **details: Any) -> None:
        if (
            self.tasks is not None
            and (start, finish) == ("processing", "memory")
            and key in self.keys
        ):
            task = dask_state.finished_task(self.scheduler, key, details)
            self.tasks.append({"name": key_split(key), **task})


def name_of(prefix: str) -> str:
    return f"{prefix}-watch"


def _find(prefix: str, scheduler: Scheduler) -> Watch:
    return cast(Watch, scheduler.plugins[name_of(prefix)])


# The functions below are for `Client.run_on_scheduler`.


def disturbances(prefix: str, dask_scheduler: Scheduler) -> list[str]:
    watch = _find(prefix, dask_scheduler)
    seen, watch.disturbances = watch.disturbances, []
    return list(dict.fromkeys(seen))


def ages_s(dask_scheduler: Scheduler) -> dict[str, float]:
    """How long ago each worker joined. Ages, since the flow's clock may differ from this one."""
    return {worker: time() - at for worker, at in dask_state.joined_at(dask_scheduler).items()}


def time_now() -> float:
    """On the clock of the task stream."""
    return time()


def share_done(dask_scheduler: Scheduler) -> float | None:
    """Of the tasks that it knows of."""
    done, unfinished = dask_state.task_counts(dask_scheduler)
    return done / (done + unfinished) if done else None


async def start_recording(prefix: str, client: str, dask_scheduler: Scheduler) -> int:
    """Give stray tasks a moment to end. Returns how many are still running."""
    for _ in range(50):
        if not dask_state.running_tasks(dask_scheduler):
            break
        await asyncio.sleep(_STRAY_TASKS_S / 50)
    watch = _find(prefix, dask_scheduler)
    watch.tasks, watch.client, watch.keys = [], client, set()
    return dask_state.running_tasks(dask_scheduler)


def stop_recording(
    prefix: str, seen: Iterable[Key], dask_scheduler: Scheduler
) -> tuple[list[dict[str, Any]], list[bool]]:
    """The client's tasks, and whether each key that the workers have `seen` is another's."""
    watch = _find(prefix, dask_scheduler)
    tasks, keys = watch.tasks, watch.keys
    watch.tasks, watch.client, watch.keys = None, None, set()
    return tasks or [], [key not in keys for key in seen]


async def restore_placement(homes: dict[Key, str], dask_scheduler: Scheduler) -> None:
    """Leave each input where it was made, so that no repeat gains from an earlier one's transfers.

    Dask's memory manager keeps one copy of each, which may be another worker's.
    """
    give_up = time() + _LONGEST_MOVE_S
    while away := dask_state.request_placement(dask_scheduler, homes):
        if time() > give_up:
            raise TimeoutError(f"Inputs were not back on {', '.join(away)} in {_LONGEST_MOVE_S} s.")
        await asyncio.sleep(0.05)
