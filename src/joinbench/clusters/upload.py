"""Upload joinbench's source to a cluster that lacks it, and remove all that a run put there.

All that a run puts on a cluster has a name that starts with its prefix. It is removed when the
run's client disconnects, so also after ``kill -9``. This module is pickled by value, for a cluster
that has never heard of joinbench, and so imports no other part of it.
"""

import asyncio
import importlib
import shutil
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
from dask.utils import stringify
from distributed import Client, Scheduler, SchedulerPlugin, Worker, WorkerPlugin

WORKER_CODE = (
    "__init__.py",
    "common",
    "devices",
    "engines",
    "internals",
    "measure",
    "radix",
    "workloads",
)
_RUNS = "runs"
"""A folder beside an uploaded copy, with a file for each run's scheduler or worker using it."""


def upload_source(client: Client, prefix: str) -> None:
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    source = _read_source(Path(__file__).parents[1])
    client.register_plugin(_SchedulerSource(prefix, client.id, source), name=prefix)
    client.register_plugin(_WorkerSource(prefix, source), name=prefix)


async def remove_source(prefix: str, dask_scheduler: Scheduler) -> None:
    """For `run_on_scheduler`. Disconnecting does the same, but does not wait for it."""
    if isinstance(plugin := dask_scheduler.plugins.get(prefix), _SchedulerSource):
        await plugin.remove_run(dask_scheduler)


class _SchedulerSource(SchedulerPlugin):
    """Also removes the run's datasets and plugins when its client goes."""

    def __init__(self, prefix: str, client: str, source: dict[str, bytes]) -> None:
        self.prefix, self.client, self.source = prefix, client, source

    async def start(self, scheduler: Scheduler) -> None:
        self.folder = _install(self.source, self.prefix, None)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            self.removal = asyncio.create_task(self.remove_run(scheduler))

    async def close(self) -> None:
        _uninstall(self.folder, self.prefix)

    async def remove_run(self, scheduler: Scheduler) -> None:
        def ours(names: Iterable[str]) -> list[str]:
            return [name for name in names if str(name).startswith(self.prefix)][::-1]

        datasets = scheduler.extensions["publish"].datasets
        for name in ours(datasets):
            keys = datasets.pop(name)["keys"]
            scheduler.client_releases_keys(keys, f"published-{stringify(name)}")
        for name in ours(scheduler.plugins):
            plugin = scheduler.plugins[name]
            scheduler.remove_plugin(name)
            if plugin is not self:
                await plugin.close()
        for name in ours(scheduler.worker_plugins):
            await scheduler.unregister_worker_plugin(None, name)
        await self.close()


class _WorkerSource(WorkerPlugin):
    """A plugin, so that it also reaches a worker that is restarted."""

    def __init__(self, prefix: str, source: dict[str, bytes]) -> None:
        self.prefix, self.source = prefix, source

    def setup(self, worker: Worker) -> None:
        # Workers that are threads of one process share a copy, which must outlast any one of them.
        self.user = f"{self.prefix}-{worker.id}"
        self.folder = _install(self.source, self.user, worker.local_directory)

    def teardown(self, worker: Worker) -> None:
        _uninstall(self.folder, self.user)


def _read_source(package: Path) -> dict[str, bytes]:
    files = [
        file
        for part in WORKER_CODE
        for file in package.glob(part if part.endswith(".py") else f"{part}/**/*")
        if file.suffix in (".py", ".cu", ".cuh", ".sql")
    ]
    return {file.relative_to(package).as_posix(): file.read_bytes() for file in files}


def _install(source: dict[str, bytes], user: str, scratch: str | None) -> Path | None:
    """Make this very source importable. Gives its folder, unless it was properly installed."""
    found = find_spec("joinbench")
    if found and found.origin and _read_source(package := Path(found.origin).parent) == source:
        folder = package.parent
        if not (folder / _RUNS).is_dir() or not folder.name.startswith("joinbench-source-"):
            return None
    else:
        # Real files, not an archive: Numba caches kernels beside their source.
        folder = Path(tempfile.mkdtemp(prefix="joinbench-source-", dir=scratch))
        for name, text in source.items():
            (folder / "joinbench" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "joinbench" / name).write_bytes(text)
        (folder / _RUNS).mkdir()
        sys.path.insert(0, str(folder))
        _forget_imports()
    (folder / _RUNS / user).touch()
    return folder


def _uninstall(folder: Path | None, user: str) -> None:
    """Runs that overlap share one copy, which the last of them removes."""
    if folder is None or not folder.exists():
        return
    (folder / _RUNS / user).unlink(missing_ok=True)
    if not any((folder / _RUNS).iterdir()):
        sys.path.remove(str(folder))
        _forget_imports()
        shutil.rmtree(folder)


def _forget_imports() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == "joinbench"]:
        del sys.modules[name]
    importlib.invalidate_caches()
