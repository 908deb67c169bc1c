"""The flow's connection to the measured cluster: start it, watch its workers, and stop it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from distributed import Client

from joinbench.analysis.choices import version_mismatches
from joinbench.clusters import upload
from joinbench.clusters.base import Provider
from joinbench.clusters.comms import connect
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, JoinbenchError, WrongAnswer
from joinbench.measure import watch
from joinbench.measure.meter import Meter

CONNECT_S = 10.0
REPLY_S = 60.0
_LAST_REPLY_S = 2.0
"""From a cluster that is about to be removed whole."""


class Connection:
    def __init__(self, provider: Provider, logs: Path) -> None:
        self.provider = provider
        self.prefix = f"joinbench-{provider.owner.run_id}"
        self.address = ""
        self.departures: list[str] = []
        """Workers that have left, added as the scheduler reports them."""
        self.mismatches: list[str] = []
        self._paused_at: dict[str, float] = {}
        self._logs = logs
        self._asked_at = 0.0
        self._client: Client | None = None

    @property
    def client(self) -> Client:
        assert self._client, "not connected"
        return self._client

    def open(self, deadline: Deadline, imports: list[str]) -> None:
        if self._asked_at:
            # A retry must not leave a second cluster.
            self.close(deadline)
        self._asked_at = self._asked_at or self.provider.asked_at or time.monotonic()
        self.address = self.provider.start(deadline, self._logs, imports)
        timeout_s = max(min(deadline.remaining_s, CONNECT_S), 0.1)
        try:
            self._client = connect(self.address, self.provider.security, timeout_s)
        except OSError as error:
            raise ConnectionError(
                f"No Dask scheduler answered at {self.address}. "
                "Check the address, and that this machine can reach it."
            ) from error
        self.wait_for_workers(self.provider.workers or 1, deadline)
        found = self._ask(self.client.get_versions)
        # With packages of its own, the cluster is meant to differ.
        self.mismatches = [] if self.provider.spec.packages else version_mismatches(found)
        upload.upload_source(self.client, self.prefix)
        self.client.register_plugin(watch.Watch(self.prefix), name=watch.name_of(self.prefix))
        self.client.register_plugin(Meter(), name=Meter.name_of(self.prefix))
        self.client.subscribe_topic(self.prefix, lambda event: self._note(*event[1]))

    def wait_for_workers(self, count: int, deadline: Deadline) -> None:
        def are_there() -> bool:
            if len(self.running_workers()) >= count:
                return True
            self.provider.check()
            return False

        def state() -> str:
            why = "".join(f" ({pause})" for pause in self.pauses())
            if self.provider.spec.protocol == "ucx" and self.provider.starts_workers:
                why += f" (they join the scheduler at {self._ucx_address()} over UCX)"
            return f"Only {len(self.running_workers())} of {count} workers were running{why}"

        deadline.wait_until(are_there, state)

    def _ucx_address(self) -> str:
        """This client may have come in over TCP."""
        addresses = self._ask(
            self.client.run_on_scheduler,
            lambda dask_scheduler: [each.contact_address for each in dask_scheduler.listeners],
        )
        return next((at for at in addresses if at.startswith("ucx")), self.address)

    @contextmanager
    def diagnosing(self) -> Iterator[None]:
        """Add to an error what the back end knows, before teardown removes the evidence."""
        try:
            yield
        except (BadInput, WrongAnswer):
            raise
        except Exception as error:
            with suppress(Exception):
                for cause in self.provider.diagnose():
                    if cause not in str(error):
                        error.add_note(cause)
            raise

    def workers(self) -> dict[str, str]:
        """Each worker's status by its address, in the order of their names."""
        identity = self._ask(self.client.scheduler.identity, n_workers=-1)  # type: ignore[union-attr]
        by_name = sorted(identity["workers"].items(), key=lambda item: str(item[1]["name"]))
        return {address: info["status"] for address, info in by_name}

    def ready_s(self) -> dict[str, float]:
        """How long after the cluster was asked for each worker came, less any time in a queue."""
        if not self.provider.starts_workers:
            return {}
        ages_s = self._ask(self.client.run_on_scheduler, watch.ages_s)
        since_s = time.monotonic() - self._asked_at - (self.provider.queue_s or 0)
        return {worker: max(since_s - age_s, 0) for worker, age_s in ages_s.items()}

    def share_done(self) -> float | None:
        share: float | None = self._ask(self.client.run_on_scheduler, watch.share_done)
        return share

    def running_workers(self) -> list[str]:
        return [address for address, status in self.workers().items() if status == "running"]

    def disturbances(self) -> list[str]:
        """What has happened to the workers since this was last called."""
        events: list[str] = self._ask(self.client.run_on_scheduler, watch.disturbances, self.prefix)
        return events

    def pauses(self, longer_than_s: float = 0.0) -> list[str]:
        before = time.monotonic() - longer_than_s
        paused = [worker for worker, at in list(self._paused_at.items()) if at <= before]
        return [f"worker {worker} stayed paused for lack of memory" for worker in paused]

    def _note(self, worker: str, status: str) -> None:
        self._paused_at.pop(worker, None)
        if status == "paused":
            self._paused_at[worker] = time.monotonic()
        if status == "gone":
            self.departures.append(worker)

    def check_alive(self) -> None:
        if self.client.status != "running":
            raise JoinbenchError(f"The scheduler at {self.address} stopped answering.")

    def close(self, deadline: Deadline) -> None:
        client, self._client = self._client, None
        try:
            if client and client.status == "running":
                self._remove_source(client, deadline)
        finally:
            try:
                if client:
                    client.close(timeout=2)
            finally:
                self.provider.stop(deadline)

    def _remove_source(self, client: Client, deadline: Deadline) -> None:
        """Left to the client's leaving, this would race the closing of the workers."""
        is_ours = self.provider.starts_workers
        timeout_s = min(deadline.remaining_s, _LAST_REPLY_S if is_ours else CONNECT_S)
        with suppress(Exception) if is_ours else nullcontext():
            call = client.run_on_scheduler
            client.sync(call, upload.remove_source, self.prefix, callback_timeout=timeout_s)

    def _ask(self, call: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self.check_alive()
        try:
            return self.client.sync(call, *args, **options, callback_timeout=REPLY_S)
        except (OSError, asyncio.CancelledError) as error:
            raise JoinbenchError(f"The scheduler at {self.address} stopped answering.") from error
