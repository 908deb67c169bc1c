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

_WORKER_PARTS = ("common", "devices", "engines", "internals", "measure", "workloads")
WORKER_CODE = {
    "joinbench_accelerator": ["**/*"],
    "joinbench": ["__init__.py", *(f"{part}/**/*" for part in _WORKER_PARTS)],
}
"""Each is uploaded only if it differs, so an installed accelerator keeps its compiled kernels."""
_RUNS = "runs"
"""A folder beside an uploaded copy, with a file for each run's scheduler or worker using it."""
Sources = dict[str, dict[str, bytes]]
"""By package, and by path within it."""


def upload_source(client: Client, prefix: str) -> None:
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    sources = {name: _read_source(Path(__file__).parents[2] / name) for name in WORKER_CODE}
    client.register_plugin(_SchedulerSource(prefix, client.id, sources), name=prefix)
    client.register_plugin(_WorkerSource(prefix, sources), name=prefix)


async def remove_source(prefix: str, dask_scheduler: Scheduler) -> None:
    """For `run_on_scheduler`. Disconnecting does the same, but does not wait for it."""
    if isinstance(plugin := dask_scheduler.plugins.get(prefix), _SchedulerSource):
        await plugin.remove_run(dask_scheduler)


class _SchedulerSource(SchedulerPlugin):
    """Also removes the run's datasets and plugins when its client goes."""

    def __init__(self, prefix: str, client: str, sources: Sources) -> None:
        self.prefix, self.client, self.sources = prefix, client, sources

    async def start(self, scheduler: Scheduler) -> None:
        self.folders = _install(self.sources, self.prefix, None)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            self.removal = asyncio.create_task(self.remove_run(scheduler))

    async def close(self) -> None:
        _uninstall(self.folders, self.prefix)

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

    def __init__(self, prefix: str, sources: Sources) -> None:
        self.prefix, self.sources = prefix, sources

    def setup(self, worker: Worker) -> None:
        # Workers that are threads of one process share a copy, which must outlast any one of them.
        self.user = f"{self.prefix}-{worker.id}"
        self.folders = _install(self.sources, self.user, worker.local_directory)

    def teardown(self, worker: Worker) -> None:
        _uninstall(self.folders, self.user)


def _read_source(package: Path) -> dict[str, bytes]:
    return {
        file.relative_to(package).as_posix(): file.read_bytes()
        for pattern in WORKER_CODE[package.name]
        for file in package.glob(pattern)
        if file.suffix in (".py", ".cu", ".cuh", ".sql")
    }


def _install(sources: Sources, user: str, scratch: str | None) -> dict[str, Path]:
    """Make this very source importable. Gives the folders of packages that had to be uploaded."""
    uploaded = {}
    for package, source in sources.items():
        found = find_spec(package)
        if found and found.origin and _read_source(Path(found.origin).parent) == source:
            folder = Path(found.origin).parents[1]
            if not (folder / _RUNS).is_dir() or not folder.name.startswith("joinbench-source-"):
                continue
        else:
            # Real files, not an archive: Numba caches kernels beside their source.
            folder = Path(tempfile.mkdtemp(prefix="joinbench-source-", dir=scratch))
            for name, text in source.items():
                (folder / package / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / package / name).write_bytes(text)
            (folder / _RUNS).mkdir()
            sys.path.insert(0, str(folder))
            _forget_imports(package)
        (folder / _RUNS / user).touch()
        uploaded[package] = folder
    return uploaded


def _uninstall(folders: dict[str, Path], user: str) -> None:
    """Runs that overlap share one copy, which the last of them removes."""
    for package, folder in folders.items():
        (folder / _RUNS / user).unlink(missing_ok=True)
        if folder.exists() and not any((folder / _RUNS).iterdir()):
            sys.path.remove(str(folder))
            _forget_imports(package)
            shutil.rmtree(folder)


def _forget_imports(package: str) -> None:
    """Also joinbench's, which hold on to the accelerator that they imported."""
    for name in [name for name in sys.modules if name.partition(".")[0] in (package, "joinbench")]:
        del sys.modules[name]
    importlib.invalidate_caches()
