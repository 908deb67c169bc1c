"""The process that holds a local cluster's scheduler and nannies, while its parent lives."""

import asyncio
import json
import multiprocessing
import os
import shutil
import signal
import threading
import traceback
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NoReturn

from joinbench.common.background import in_background
from joinbench.common.child import GRACE_S, Parent
from joinbench.common.importing import without_collecting

if TYPE_CHECKING:
    from distributed import Worker

_IMPORTS = "JOINBENCH_IMPORTS"


def main() -> None:
    parent = Parent()
    os.environ["DASK_TEMPORARY_DIRECTORY"] = scratch = parent.settings["scratch"]
    os.environ[_IMPORTS] = json.dumps(parent.settings["imports"])
    # By a signal, so that the main thread stops making workers and folders even while it boots.
    signal.signal(signal.SIGTERM, lambda *_: _leave(scratch))
    in_background(lambda: _signal_when_gone(parent))
    try:
        asyncio.new_event_loop().run_until_complete(_serve(parent))
    except Exception:
        traceback.print_exc()
    finally:
        _leave(scratch)


def _signal_when_gone(parent: Parent) -> None:
    parent.gone.wait()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _leave(scratch: str) -> NoReturn:
    """The workers' data is of no more use. Dask's orderly close is slow, and one may stall it."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        for worker in (workers := multiprocessing.active_children()):
            worker.kill()
        for worker in workers:
            worker.join(GRACE_S / 2)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


async def _serve(parent: Parent) -> None:
    options = parent.settings["options"]
    with without_collecting():
        import dask

        from joinbench.clusters.comms import NO_PAGES, listen_for_client, tls_security

        if credentials := parent.settings["credentials"]:
            options["security"] = tls_security(*credentials)
        # By default the cluster closes a nanny whose worker is not back 15 s after it died.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1d", **NO_PAGES})
        preload = [*dask.config.get("distributed.worker.preload", []), __spec__.name]
        if parent.settings["screens_peers"]:
            preload.append(import_module("joinbench.clusters.owner_only").__name__)
        loading = asyncio.create_task(
            _import_while_workers_boot(options["n_workers"], parent.settings["imports"])
        )
        cluster_class = resolve_name(parent.settings["class"])
        cluster = await cluster_class(
            asynchronous=True, preload=preload, scheduler_kwargs={"dashboard": False}, **options
        )
        loading.cancel()
    parent.announce(await listen_for_client(cluster.scheduler))
    await asyncio.Event().wait()


async def _import_while_workers_boot(workers: int, modules: list[str]) -> None:
    """The scheduler unpickles task graphs, and so needs what they import.

    Not in a thread: two that import the same package at once can each get half of it.
    """
    while len(multiprocessing.active_children()) < workers:
        await asyncio.sleep(0.01)
    _import_all(modules)


def dask_setup(worker: "Worker") -> None:
    """Dask calls this on each worker as it starts. Only the first will host Prefect's tasks."""
    modules = json.loads(os.environ[_IMPORTS])
    with without_collecting():
        _import_all([name for name in modules if str(worker.name) == "0" or "flows" not in name])


def _import_all(modules: list[str]) -> None:
    for module in modules:
        import_module(module)


if __name__ == "__main__":
    main()
