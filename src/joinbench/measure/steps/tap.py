"""Put the feed and the probe on a cluster, and fetch what they have seen.

Its coroutines are for the client's own event loop.
"""

import asyncio
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import cloudpickle
from distributed import Client

from joinbench.measure.steps.feed import Feed
from joinbench.measure.steps.probe import Probe
from joinbench.measure.steps.timeline import Update

_BY_VALUE = (
    *("internals.distributed", "internals.hooks", "internals.python"),
    *("measure.cpu", "measure.environment", "measure.hardware", "measure.readers"),
    *(f"measure.steps.{name}" for name in ("feed", "frames", "origins", "probe")),
)


class Tap:
    def __init__(self, name: str, client: Client) -> None:
        self.name, self.client_id = name, client.id
        scheduler: Any = client.scheduler
        self._scheduler, self.address = scheduler, str(scheduler.address)
        self.is_open, self._turn = False, asyncio.Lock()

    async def open(
        self, probe: Probe, *, takes_all: bool = False, has_source: bool = False
    ) -> None:
        """The cluster needs only Dask, unless it `has_source`, as a benchmark's does."""
        with nullcontext() if has_source else _by_value():
            feed = Feed(self.name, self.client_id, cloudpickle.dumps(probe), takes_all)
            pickled = cloudpickle.dumps(feed)
        await self._scheduler.register_scheduler_plugin(
            plugin=pickled, name=self.name, idempotent=False
        )
        self.is_open = True

    async def take(self, *, is_last: bool = False) -> Update | None:
        """The last also leaves the cluster as it was. None after that."""
        async with self._turn:
            if not self.is_open:
                return None
            self.is_open, asked_at = not is_last, time.time()
            taken: Update = pickle.loads(await getattr(self._scheduler, self.name)(is_last=is_last))
        # The scheduler's clock may differ from this one.
        ahead_s = taken["at"] - asked_at
        is_same_clock = 0 <= ahead_s <= time.time() - asked_at
        ahead_s = 0 if is_same_clock else ahead_s
        return taken | {"cluster": self.address, "ahead_s": ahead_s, "is_last": is_last}


@contextmanager
def _by_value() -> Iterator[None]:
    names = {f"joinbench.{name}" for name in _BY_VALUE} & sys.modules.keys()
    added = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
