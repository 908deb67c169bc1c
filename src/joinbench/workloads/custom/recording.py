"""Record, on the whole cluster, what each execution of a job writes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar, cast
from uuid import uuid4
from weakref import WeakSet

from distributed import Client, Scheduler, SchedulerPlugin, Worker, WorkerPlugin

from joinbench.workloads.custom.recorder import ANNOTATION, Recorder
from joinbench.workloads.custom.writers import tapping

T = TypeVar("T")
_plugins: "WeakSet[_Recorders]" = WeakSet()
"""Of the workers in this process."""


def install(client: Client, prefix: str) -> None:
    """Before the job's code is imported, which may bind a writer to a name of its own."""
    name = _name(prefix)
    if name not in client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.plugins)):
        client.register_plugin(_Recorders(name), name=name)
        client.register_plugin(_Annotator(name), name=name)


def _name(prefix: str) -> str:
    return f"{prefix}-writes"


class Recording:
    """Of one execution."""

    def __init__(self, client: Client, prefix: str) -> None:
        self.client, self._name, self._execution = client, _name(prefix), uuid4().hex

    @contextmanager
    def running(self) -> Iterator[None]:
        client, name = self.client, self._name
        client.run_on_scheduler(_annotate, name, client.id, self._execution)
        client.run(_start, name, self._execution)
        try:
            yield
        finally:
            client.run(_stop, name, self._execution, on_error="ignore")

    def in_entry_point(self) -> AbstractContextManager[None]:
        """It runs on a worker, though not as a task."""
        recorders = (plugin.recorder for plugin in _plugins)
        found = (each for each in recorders if each and each.execution == self._execution)
        return recorder.in_entry_point() if (recorder := next(found, None)) else nullcontext()

    def ask(self, question: Callable[..., T], *arguments: Any) -> list[T]:
        """``question(recorder, *arguments)`` on every worker."""
        return list(self.client.run(_ask, self._name, question, arguments).values())

    def remember(self, files: list[str]) -> None:
        """For the next execution."""
        self.client.run(_remember, self._name, files)


class _Annotator(SchedulerPlugin):
    """Dask's planner drops the annotations that a client gives."""

    def __init__(self, name: str) -> None:
        self.name, self.client, self.execution = name, "", ""

    def update_graph(self, scheduler: Scheduler, *, client: str, tasks: Any, **_: Any) -> None:
        for task in map(scheduler.tasks.__getitem__, tasks if client == self.client else ()):
            task.annotations = (task.annotations or {}) | {ANNOTATION: (self.name, self.execution)}


class _Recorders(WorkerPlugin):
    recorder: Recorder | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.earlier: list[str] = []

    def setup(self, worker: Worker) -> None:
        self._undo = ExitStack()
        self._undo.enter_context(tapping())
        worker.handlers[self.name] = self._made
        _plugins.add(self)

    def teardown(self, worker: Worker) -> None:
        self.stop()
        with suppress(KeyError):
            del worker.handlers[self.name]
        self._undo.close()

    def stop(self) -> None:
        if self.recorder:
            self.recorder.close()
        self.recorder = None

    def _made(self, places: list[str]) -> list[str]:
        return [place for place in places if self.recorder and place in self.recorder.made]


def _plugin(worker: Worker, name: str) -> _Recorders:
    return cast(_Recorders, worker.plugins[name])


def _annotate(name: str, client: str, execution: str, dask_scheduler: Scheduler) -> None:
    plugin = cast(_Annotator, dask_scheduler.plugins[name])
    plugin.client, plugin.execution = client, execution


def _start(name: str, execution: str, dask_worker: Worker) -> None:
    plugin = _plugin(dask_worker, name)
    plugin.stop()
    plugin.recorder = Recorder(dask_worker, name, execution, plugin.earlier)


def _stop(name: str, execution: str, dask_worker: Worker) -> None:
    """An execution that was called off may end after the next has begun."""
    plugin = _plugin(dask_worker, name)
    if plugin.recorder and plugin.recorder.execution == execution:
        plugin.stop()


def _remember(name: str, files: list[str], dask_worker: Worker) -> None:
    _plugin(dask_worker, name).earlier = files


async def _ask(name: str, question: Callable[..., T], arguments: Any, dask_worker: Worker) -> T:
    return await asyncio.to_thread(question, _plugin(dask_worker, name).recorder, *arguments)
