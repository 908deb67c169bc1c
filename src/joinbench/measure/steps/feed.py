"""On the scheduler: pass on each of a job's tasks as it ends, and when the cluster falls idle."""

import asyncio
import pickle
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin
from distributed.metrics import time

from joinbench.internals.distributed import finished_task
from joinbench.internals.hooks import name_in, submitted_tags
from joinbench.measure.steps.timeline import MOST_TRACED

_UNFINISHED = {"waiting", "queued", "no-worker", "processing"}
_FARTHEST, _PATIENCE_S = 6, 3


class Feed(SchedulerPlugin):
    """It removes itself and the workers' probe when its client goes, so also after ``kill -9``."""

    def __init__(self, name: str, client: str, probe: bytes, takes_all: bool) -> None:
        """Unless it `takes_all`, it leaves out graphs that are not tagged with its name."""
        self.name, self._client, self._probe, self._takes_all = name, client, probe, takes_all
        self._graphs: dict[Key, dict[str, Any]] = {}
        self._unfinished: set[Key] = set()
        self._events: list[dict[str, Any]] = []
        self._submitted = self._ended = 0

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        scheduler.handlers[self.name] = self._take
        try:
            await scheduler.register_worker_plugin(None, self._probe, self.name, idempotent=False)
        except BaseException:
            # Or every worker that joins later would fail on it too.
            await self._remove()
            raise
        for task in list(scheduler.tasks.values()) if self._takes_all else ():
            if task.state in _UNFINISHED:
                self._add([task.key], None, "an earlier client")
                self.transition(task.key, "released", task.state)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            self._removal = asyncio.create_task(self._remove())

    async def close(self) -> None:
        self._scheduler.handlers.pop(self.name, None)

    async def _remove(self) -> None:
        await self.close()
        with suppress(Exception):
            self._scheduler.remove_plugin(self.name)
        with suppress(Exception):
            await self._scheduler.unregister_worker_plugin(None, self.name)

    def update_graph(
        self, scheduler: Scheduler, *, client: str, tasks: Iterable[Key], **_: Any
    ) -> None:
        tags, submitter = submitted_tags()
        if self._takes_all or self.name in tags or submitter in self._graphs:
            self._add(tasks, tags.get(self.name), _short(client) if self._takes_all else None)

    def _add(self, keys: Iterable[Key], origin: Any, client: str | None) -> None:
        self._submitted += 1
        graph = {"number": self._submitted, "at": time(), "origin": origin, "client": client}
        for task in map(self._scheduler.tasks.__getitem__, keys):
            if task.key not in self._unfinished:
                self._graphs[task.key] = graph
                # A dict of its own, since P2P writes to it.
                task.annotations = (task.annotations or {}) | {self.name: 1}

    def transition(self, key: Key, start: str, finish: str, *_: Any, **details: Any) -> None:
        if key not in self._graphs:
            return
        if finish in _UNFINISHED:
            if not self._unfinished:
                self._events.append({"at": time(), "is_busy": True})
            self._unfinished.add(key)
        elif key in self._unfinished:
            if start == "processing" and details.get("startstops"):
                notes = (self._scheduler.tasks[key].metadata or {}).pop(self.name, None)
                self._events.append(self._task(key, details, notes))
            self._unfinished.remove(key)
            if not self._unfinished:
                self._events.append({"at": time(), "is_busy": False})
        if finish == "forgotten":
            del self._graphs[key]

    def _task(self, key: Key, details: dict[str, Any], notes: Any) -> dict[str, Any]:
        task = after = self._scheduler.tasks[key]
        feeds: list[str] = []
        while after.dependents and len(feeds) < _FARTHEST:
            after = next(iter(after.dependents))
            feeds.append(name_in(after.key))
        self._ended += 1
        return finished_task(self._scheduler, key, details) | {
            "at": time(),
            "key": key,
            "graph": self._graphs[key],
            "notes": notes,
            "feeds": feeds,
            "is_root": not task.dependencies,
            "needs": [each.key for each in task.dependencies if self._ended <= MOST_TRACED],
            "threads": self._scheduler.total_nthreads,
        }

    async def _take(self, is_last: bool) -> bytes:
        """What is new. The workers are asked second, so they name all that the events need."""
        scheduler, events, self._events, at = self._scheduler, self._events, [], time()
        replies: dict[str, Any] = {}
        with suppress(TimeoutError):
            asking = scheduler.broadcast(msg={"op": self.name}, on_error="ignore")
            replies = await asyncio.wait_for(asking, _PATIENCE_S)
        workers = {address: pickle.loads(reply) for address, reply in replies.items()}
        running = [
            self._task(key, {"worker": address, "startstops": [span]}, notes)
            for address, readout in workers.items()
            for key, seconds, notes in readout.pop("running")
            if key in self._unfinished
            for span in [{"action": "compute", "start": at - seconds, "stop": at}]
        ]
        self._ended -= len(running)
        if is_last:
            await self._remove()
        taken = {"events": events, "running": running, "workers": workers, "at": at}
        return pickle.dumps(taken | {"threads": scheduler.total_nthreads})


def _short(client: str) -> str:
    """Its name, if it has one, and enough of its id to tell it from others."""
    return re.sub(r"(?<=[0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "", client)
