"""The process that holds a local cluster's scheduler and nannies, while its parent lives."""

import asyncio
import json
import multiprocessing
import os
import traceback
from importlib import import_module
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from joinbench.common.child import GRACE_S, Parent
from joinbench.common.importing import without_collecting

if TYPE_CHECKING:
    from distributed import Worker

_IMPORTS = "JOINBENCH_IMPORTS"


def main() -> None:
    parent = Parent()
    with TemporaryDirectory(prefix="joinbench-", dir=parent.settings["scratch"]) as scratch:
        os.environ["DASK_TEMPORARY_DIRECTORY"] = scratch
        os.environ[_IMPORTS] = json.dumps(parent.settings["imports"])
        try:
            # Not asyncio.run: once the loop has stopped, no nanny may restart its worker.
            asyncio.new_event_loop().run_until_complete(_serve(parent))
        except Exception:
            # Now, so that it ends the log: Python's exit would add Dask's complaints.
            traceback.print_exc()
        finally:
            # Their data is of no more use. An orderly close is slow, and a stuck worker stalls it.
            for worker in (workers := multiprocessing.active_children()):
                worker.kill()
            for worker in workers:
                worker.join(GRACE_S / 2)
    # Python's own exit would run Dask's orderly close.
    os._exit(0)


async def _serve(parent: Parent) -> None:
    options = parent.settings["options"]
    with without_collecting():
        import dask

        from joinbench.clusters.comms import listen_for_client, tls_security

        if credentials := parent.settings["credentials"]:
            options["security"] = tls_security(*credentials)
        # By default the cluster closes a nanny whose worker is not back 15 s after it died.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1d"})
        preload = [*dask.config.get("distributed.worker.preload", []), __spec__.name]
        loading = asyncio.create_task(
            _import_while_workers_boot(options["n_workers"], parent.settings["imports"])
        )
        cluster_class = resolve_name(parent.settings["class"])
        cluster = await cluster_class(asynchronous=True, preload=preload, **options)
        loading.cancel()
    parent.announce(await listen_for_client(cluster.scheduler))
    await asyncio.to_thread(parent.gone.wait)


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
