"""Running clusters to attach to, started as users start them."""

import os
import sys
from contextlib import ExitStack, contextmanager
from importlib import metadata

import pytest
from distributed import Client
from packaging.requirements import Requirement

from tests.support.servers import free_port, running


@contextmanager
def dask_cluster(folder, env=None, python=(sys.executable,), worker_flags=(), workers=2):
    """`dask scheduler` and `dask worker` in processes of their own. Gives a client."""
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    options = {
        "cwd": folder,
        "env": os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)} | (env or {}),
    }
    options["env"].pop("JOINBENCH_HOME", None)
    scheduler = [*python, "-m", "distributed.cli.dask_scheduler", f"--port={port}", *loopback]
    worker = [*python, "-m", "distributed.cli.dask_worker", address, "--nthreads=1", "--no-nanny"]
    with ExitStack() as stack:
        stack.enter_context(running(scheduler, folder / "scheduler.log", **options))
        for number in range(workers):
            command = [*worker, *loopback, *worker_flags]
            stack.enter_context(running(command, folder / f"worker-{number}.log", **options))
        client = stack.enter_context(Client(address, set_as_default=False, timeout=120))
        client.wait_for_workers(workers, timeout=120)
        yield client


def python_with_only(folder, *requirements):
    """The command and environment of a Python that can import these packages and nothing else."""
    folder.mkdir()
    waiting, seen = [Requirement(text) for text in requirements], set()
    while waiting:
        wanted = waiting.pop()
        if str(wanted) in seen:
            continue
        seen.add(str(wanted))
        package = metadata.distribution(wanted.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(package.locate_file(top))
        for need in map(Requirement, package.requires or ()):
            if not need.marker or any(
                need.marker.evaluate({"extra": e}) for e in wanted.extras | {""}
            ):
                waiting.append(need)
    return {"python": (sys.executable, "-S"), "env": {"PYTHONPATH": str(folder)}}


def traces_of_joinbench(client):
    """Whatever a run may have put on a cluster."""

    def on_scheduler(dask_scheduler):
        plugins = [*dask_scheduler.plugins, *dask_scheduler.worker_plugins]
        return [*map(str, dask_scheduler.tasks), *(p for p in plugins if "joinbench" in p)]

    def on_worker(dask_worker):
        return [*map(str, dask_worker.data), *(p for p in dask_worker.plugins if "joinbench" in p)]

    on_workers = [trace for traces in client.run(on_worker).values() for trace in traces]
    return [*client.list_datasets(), *client.run_on_scheduler(on_scheduler), *on_workers]


@contextmanager
def on_workers(client, change, workers=None):
    """`change` is given a pytest `MonkeyPatch` on each worker."""

    def start(dask_worker):
        change(vars(dask_worker).setdefault("patch", pytest.MonkeyPatch()))

    client.run(start, workers=workers)
    try:
        yield
    finally:
        client.run(lambda dask_worker: vars(dask_worker).pop("patch", pytest.MonkeyPatch()).undo())
