"""Run tasks on a `DaskTaskRunner`: on the measured cluster, or on a worker in this process."""

import logging
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from socket import gethostname
from tempfile import TemporaryDirectory
from threading import Event
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from uuid import UUID

import dask
from distributed import Client, LocalCluster
from prefect import Task
from prefect.settings import get_current_settings
from prefect_dask import DaskTaskRunner

from joinbench.clusters.comms import LOOPBACK_PORT, NO_PAGES
from joinbench.clusters.local import scratch_root
from joinbench.common import signals
from joinbench.common.errors import BadInput, WorkerLost
from joinbench.measure.environment import missing_modules
from joinbench.measure.hosting import Host, credentials
from joinbench.orchestration import run_states

if TYPE_CHECKING:
    from joinbench.clusters.base import Provider
    from joinbench.clusters.connection import Connection
    from joinbench.common.deadline import Deadline

POLL_S = 0.1
STUCK_S = 30.0
"""A worker that has been paused for this long has nothing left to spill."""
_FLOW_MODULES = ["prefect", "prefect_dask", "joinbench.flows"]


class Runner:
    """Submits tasks and waits for them.

    Deadlines are kept here, in the flow: a task's own would die with the worker that it runs on.
    """

    def __init__(self, cluster: "Connection", asked: str | None) -> None:
        provider = cluster.provider
        reaches_prefect = provider.on_this_machine or not _api_is_on_loopback()
        self.name = asked or (
            "cluster" if provider.starts_workers and reaches_prefect else "driver"
        )
        self.abandoned: set[UUID] = set()
        """Task runs that were given up on, which may never report their end to Prefect."""
        self._cluster, self._on_cluster = cluster, self.name == "cluster"
        self._hosts: set[str] = set()
        self._stack = ExitStack()

    def open(self) -> None:
        client = self._cluster.client
        if self._on_cluster:
            _check_cluster_can_run_tasks(client, self._cluster.provider)
        else:
            with signals.held():
                client = self._stack.enter_context(Client(self._driver(), set_as_default=False))
            self._stack.enter_context(
                credentials(self._cluster.address, self._cluster.client.security)
            )
        address = client.scheduler.address  # type: ignore[union-attr]
        runner = DaskTaskRunner(address=address, client_kwargs={"security": client.security})
        self._runner = self._stack.enter_context(runner)
        # The runner prefers any client that is open, such as the caller's, to its address.
        with client.as_current():
            self._runner.client  # noqa: B018 (connects)

    def call(self, task: Task[..., Any], deadline: "Deadline", **parameters: Any) -> Any:
        cluster = self._cluster
        departed = len(cluster.departures)
        cluster.wait_for_workers(1, deadline)
        worker = self._choose_host()
        host = Host(worker, None if self._on_cluster else cluster.address)
        # Pinned: if its worker died, Dask would run the task again, unknown to Prefect.
        with dask.annotate(**({"workers": [worker]} if self._on_cluster else {})):
            future = self._runner.submit(task, {"host": host, **parameters})
        done = Event()
        future.wrapped_future.add_done_callback(lambda _: done.set())
        try:
            while not done.wait(POLL_S):
                cluster.check_alive()
                if lost := cluster.departures[departed:]:
                    raise WorkerLost(f"worker {lost[0]} died or left")
                if stuck := cluster.pauses(STUCK_S):
                    raise WorkerLost(stuck[0])
                if not deadline.remaining_s:
                    raise deadline.passed(f"The task '{task.task_run_name}' had not finished")
            cluster.check_alive()
            future.wrapped_future.result()
        except BaseException:
            self.abandoned.add(future.task_run_id)
            with suppress(Exception):
                future.wrapped_future.cancel()
            raise
        return future.result()

    def close(self) -> None:
        """Teardown would end the workers with Prefect's events and logs still in their queues."""
        with self._stack, suppress(Exception):
            if self._on_cluster:
                client, hosts = (
                    self._cluster.client,
                    self._hosts & set(self._cluster.running_workers()),
                )
                for sent in [
                    client.submit(run_states.send_queued, workers=[h], pure=False) for h in hosts
                ]:
                    sent.result(timeout=run_states.PATIENCE_S)

    def _choose_host(self) -> str:
        """The same worker while it lasts, so that no other has to load Prefect."""
        running = self._cluster.running_workers() or list(self._cluster.workers())
        worker = next((worker for worker in running if worker in self._hosts), running[0])
        self._hosts.add(worker)
        return worker

    def _driver(self) -> LocalCluster:
        # Dask would poll this machine's GPUs, and fails to start if their driver is broken.
        self._stack.enter_context(dask.config.set({"distributed.diagnostics.nvml": False}))
        scratch = TemporaryDirectory(
            prefix="joinbench-", dir=scratch_root(), ignore_cleanup_errors=True
        )
        folder = self._stack.enter_context(scratch)
        with dask.config.set({**NO_PAGES, "temporary-directory": folder}):
            driver = LocalCluster(
                n_workers=1,
                threads_per_worker=1,
                processes=False,
                memory_limit=0,
                dashboard_address=LOOPBACK_PORT,
                worker_dashboard_address=LOOPBACK_PORT,
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.ERROR,
            )
        self._stack.enter_context(driver)
        # They talk within this process. Dask cannot be told to open no HTTP port.
        for server in (driver.scheduler, *driver.workers.values()):
            driver.sync(_close_http_port, server)
        return driver


async def _close_http_port(server: Any) -> None:
    server.http_server.stop()


def _api_is_on_loopback() -> bool:
    host = urlsplit(get_current_settings().api.url or "").hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _check_cluster_can_run_tasks(client: Client, provider: "Provider") -> None:
    if provider.on_this_machine:
        return
    missing = {"the scheduler": client.run_on_scheduler(missing_modules, _FLOW_MODULES)}
    missing |= {
        f"worker {at}": modules
        for at, modules in client.run(missing_modules, _FLOW_MODULES).items()
    }
    for where, modules in missing.items():
        if modules:
            raise BadInput(
                f"runner: cluster runs Prefect's tasks there, but {where} cannot import "
                f"{', '.join(modules)}. Install joinbench on the cluster, or set runner to driver."
            )
    api_url = get_current_settings().api.url or ""
    if _api_is_on_loopback() and set(client.run(gethostname).values()) != {gethostname()}:
        raise BadInput(
            f"runner: cluster needs a Prefect server that the workers can reach, not "
            f"{urlsplit(api_url).hostname}. Set PREFECT_API_URL to one, or set runner to driver."
        )
