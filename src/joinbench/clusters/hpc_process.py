"""The process that holds the scheduler of a batch or MPI cluster, and clears up after a kill."""

import asyncio
import os
import sys
from contextlib import suppress

import dask
from distributed import Scheduler

from joinbench.clusters.base import Owner, get_provider
from joinbench.clusters.comms import NO_PAGES, listen_for_client, tls_security
from joinbench.common.child import GRACE_S, Parent
from joinbench.common.errors import JoinbenchError
from joinbench.spec import ClusterSpec


def main() -> None:
    parent = Parent()
    settings = parent.settings
    spec = ClusterSpec.model_validate(settings["spec"])
    provider = get_provider(spec.provider)(spec, Owner(settings["run_id"]))
    provider.place = settings["place"]
    if settings["scheduler"]:
        # Not asyncio.run, which would wait for the thread that watches the parent.
        asyncio.new_event_loop().run_until_complete(_serve(parent))
    else:
        parent.gone.wait()
    # A parent that said stop clears up itself.
    if parent.was_killed or not parent.gone.is_set():
        for leftover in provider.leftovers():
            try:
                leftover.remove()
            except (JoinbenchError, OSError) as error:
                print(f"Could not remove {leftover.what}: {error}", file=sys.stderr, flush=True)
    os._exit(0)


async def _serve(parent: Parent) -> None:
    """Until the parent goes, or the scheduler has been idle for too long."""
    credentials = parent.settings["credentials"]
    security = tls_security(*credentials) if credentials else None
    dask.config.set(NO_PAGES)
    scheduler = await Scheduler(**parent.settings["scheduler"] | {"security": security})
    parent.announce(f"{scheduler.address} {await listen_for_client(scheduler)}")
    ends = [
        asyncio.create_task(scheduler.finished()),
        asyncio.create_task(asyncio.to_thread(parent.gone.wait)),
    ]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    with suppress(TimeoutError):
        await asyncio.wait_for(scheduler.close(), GRACE_S / 5)


if __name__ == "__main__":
    main()
