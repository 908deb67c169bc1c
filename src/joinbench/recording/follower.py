"""In the job's own process: follow each of its clients, and pass on what their clusters do.

Nothing here may fail the job, or hold it up for long. It imports Dask's parts only once the job
has, so that whatever the job sets first still takes effect.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from joinbench.internals.hooks import Hooks, on_clients, on_queries, running_clients
from joinbench.measure.steps.frames import UserFiles
from joinbench.measure.steps.origins import Origins
from joinbench.measure.steps.script import ScriptSampler
from joinbench.recording.acceleration import Explainer
from joinbench.single_run.causes import warning_on_error

if TYPE_CHECKING:
    from joinbench.measure.steps.tap import Tap
    from joinbench.measure.steps.timeline import Update

PERIOD_S, PATIENCE_S = 1.0, 10.0
_WORKERS_A_SECOND = 50
"""A larger cluster is asked less often."""


class Follower:
    def __init__(
        self, users: UserFiles, thread: int | None, deliver: "Callable[[Update], object]"
    ) -> None:
        """With no `thread` that runs the job, every client's tasks count.

        `deliver` is called in a thread of its own.
        """
        self._name, self._users = f"joinbench-recording-{uuid4().hex[:8]}", users
        self._hooks, self._origins = Hooks(), Origins(self._name, users)
        self._explainer = Explainer(self._origins.origin_of)
        self._sampler = ScriptSampler(users, thread) if thread else None
        self._taps: dict[str, tuple[Tap, Any, asyncio.Future[None]]] = {}
        self._updates = SimpleQueue["Update | None"]()
        self._warning = partial(warning_on_error, lambda text: self._updates.put({"warning": text}))
        self._delivery = threading.Thread(target=self._deliver, args=[deliver], daemon=True)
        self._delivery.start()

    def follow_collections(self) -> None:
        with self._warning("Its steps could not be tied to its lines"):
            self._origins.follow_building(self._hooks)

    def follow_clients(self) -> None:
        """Those that there are, and those to come."""
        with self._warning("Its clients could not be followed"):
            self._origins.follow_submitting(self._hooks)
            on_queries(self._hooks, self._explainer.explain)
            on_clients(self._hooks, self._attach, self._ending)
        for client in running_clients():
            self.follow(client)

    def follow(self, client: Any) -> None:
        with self._warning("A cluster could not be recorded"):
            _wait(self._attach(client), client.loop.asyncio_loop)

    def stop(self) -> None:
        self._hooks.remove()
        for address, (_, loop, _) in list(self._taps.items()):
            with self._warning("The last seconds could not be fetched from the cluster"):
                _wait(self._detach(address), loop)
        if self._sampler:
            self._sampler.stop()
        self._updates.put(None)
        self._delivery.join()

    async def _attach(self, client: Any) -> None:
        with self._warning("A cluster could not be recorded"):
            from joinbench.measure.steps.tap import Tap
            from joinbench.recording.readings import probe_for

            if (tap := Tap(self._name, client)).address in self._taps:
                return
            polling = asyncio.create_task(self._poll(tap, weakref.ref(client)))
            self._taps[tap.address] = tap, asyncio.get_running_loop(), polling
            opening = tap.open(probe_for(self._name, self._users), takes_all=not self._sampler)
            await asyncio.wait_for(opening, PATIENCE_S)
            await self._take(tap)

    async def _poll(self, tap: "Tap", client: Callable[[], Any]) -> None:
        workers = 0
        while True:
            await asyncio.sleep(PERIOD_S * max(workers / _WORKERS_A_SECOND, 1))
            if getattr(client(), "status", None) == "running":
                with self._warning("Some of it could not be fetched from the cluster"):
                    # If it were cancelled half way, what it has taken would be lost.
                    workers = await asyncio.shield(self._take(tap))

    async def _take(self, tap: "Tap", *, is_last: bool = False) -> int:
        """Gives the number of workers."""
        if not (update := await tap.take(is_last=is_last)):
            return 0
        script = self._sampler.take() if self._sampler else []
        seen = {"script": script, "accelerated": self._explainer.take()}
        self._updates.put(update | self._origins.take() | seen)
        return len(update["workers"])

    async def _detach(self, address: str) -> None:
        if found := self._taps.pop(address, None):
            found[2].cancel()
            await asyncio.wait_for(self._take(found[0], is_last=True), PATIENCE_S)

    async def _ending(self, closing: Any) -> None:
        """A client, or a cluster's address."""
        for address, (tap, loop, polling) in list(self._taps.items()):
            if closing != address and getattr(closing, "id", None) != tap.client_id:
                continue
            with self._warning("The last seconds could not be fetched from the cluster"):
                if closing != address and closing.scheduler_comm.closed():
                    polling.cancel()
                    del self._taps[address]
                    raise ConnectionError("the scheduler has gone")
                await _on(loop, self._detach(address))
            others = (each for each in running_clients() if each.scheduler.address == address)
            if closing != address and (other := next((c for c in others if c != closing), None)):
                await _on(other.loop.asyncio_loop, self._attach(other))

    def _deliver(self, deliver: "Callable[[Update], object]") -> None:
        while (update := self._updates.get()) is not None:
            with suppress(Exception):
                deliver(update)


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, None]) -> None:
    asked = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
    await asyncio.wait_for(asked, PATIENCE_S)


def _wait(work: Coroutine[Any, Any, None], loop: asyncio.AbstractEventLoop) -> None:
    """An asynchronous client's own loop cannot be waited for, so there it is done later."""
    asked = asyncio.run_coroutine_threadsafe(work, loop)
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is loop:
            return
    asked.result(2 * PATIENCE_S)
