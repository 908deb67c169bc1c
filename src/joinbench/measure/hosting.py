"""Run a stage's body on a worker of the measured cluster, so that the clock is there too.

A body is a plain function of a client and plain values. It stops when the Dask task that hosts it
is cancelled, which also happens when whoever submitted that task dies.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client, Security, get_worker, secede

from joinbench.common.background import in_background
from joinbench.common.errors import JoinbenchError
from joinbench.internals.distributed import is_cancelled

T = TypeVar("T")
POLL_S = 0.2
_this_thread = threading.local()
_credentials: dict[str, Security] = {}


@contextmanager
def credentials(scheduler: str, security: Security) -> Iterator[None]:
    """Let tasks in this process connect to a scheduler. A secret is never a task's parameter."""
    _credentials[scheduler] = security
    try:
        yield
    finally:
        _credentials.pop(scheduler, None)


@dataclass(frozen=True)
class Host:
    worker: str
    scheduler: str | None
    """None if the calling task is on that worker already."""


def call_on(host: Host, body: Callable[..., T], args: tuple[Any, ...]) -> T:
    if host.scheduler is None:
        return _host(body, args)
    _leave_thread_pool()
    security = _credentials.get(host.scheduler)
    with Client(host.scheduler, set_as_default=False, security=security) as client:
        # Pinned, or Dask would quietly run it again elsewhere if the worker died.
        future = client.submit(_host, body, args, workers=[host.worker], pure=False)
        result: T = _unless_cancelled(future.result)
        return result


def _host(body: Callable[..., T], args: tuple[Any, ...]) -> T:
    _leave_thread_pool()
    worker = get_worker()
    security = _as_client(worker.security)
    address = worker.scheduler.address
    # Each event loop that speaks UCX polls without rest, and a second would starve the tasks.
    loop = worker.loop if address.startswith("ucx") else None
    # A client of its own: closing it drops all that the body submitted, however the body ends.
    with Client(address, loop=loop, set_as_default=False, security=security) as client:

        def call() -> T:
            with client.as_current():
                return body(client, *args)

        return _unless_cancelled(call)


def _as_client(security: Any) -> Any:
    """A worker's TLS flags give it no certificate for the role of a client."""
    if not security.tls_client_cert:
        security = copy(security)
        security.tls_client_cert = security.tls_worker_cert
        security.tls_client_key = security.tls_worker_key
    return security


def _leave_thread_pool() -> None:
    """Waiting in the pool would hang a one-thread worker. A retry finds that it has left."""
    if not getattr(_this_thread, "has_left", False):
        secede()
        _this_thread.has_left = True


def _unless_cancelled(work: Callable[[], T]) -> T:
    outcome = in_background(work, "joinbench-stage")
    worker = get_worker()
    while not wait([outcome], POLL_S).done:
        if is_cancelled(worker, worker.get_current_task()):
            raise JoinbenchError("The stage was called off.")
    return outcome.result()
