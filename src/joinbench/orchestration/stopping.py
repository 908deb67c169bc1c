"""Join Prefect's ways of stopping a flow to `common.signals`: its SIGTERM, and a run's page.

A measurement cannot be taken up again half-way. So Pause on the page cancels a run, as Cancel and
Delete do, and the page then says so.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from uuid import UUID

import httpx
from prefect import get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import Abort, ObjectNotFound, TerminationSignal

from joinbench.common import signals
from joinbench.common.background import in_background
from joinbench.common.errors import JoinbenchError
from joinbench.internals import prefect as internals
from joinbench.orchestration import run_states
from joinbench.single_run.causes import CANCEL, DELETE, PAUSE, StoppedOnPage

POLL_S = 2.0
_has_pages = ContextVar("has_pages", default=True)
_watched = ContextVar("watched", default="")


@contextmanager
def before_flows(has_pages: bool) -> Iterator[None]:
    """For a caller that holds signals already, so that Prefect never has a handler of its own."""
    with ExitStack() as stack:
        stack.callback(_has_pages.reset, _has_pages.set(has_pages))
        stack.enter_context(internals.giving_up(signals.watch(), _server_gone))
        stack.callback(run_states.send_queued)
        if signal.getsignal(signal.SIGTERM) is signals.on_signal:
            stack.enter_context(internals.sigterm_handled_by(signals.on_signal))
        yield


@contextmanager
def flow_body() -> Iterator[None]:
    """Around all that a flow does. Stops are held, but for the work that it makes interruptible."""
    flow_run_id = runtime.flow_run.id
    if not flow_run_id or flow_run_id == _watched.get():
        with signals.held():
            yield
        return
    # Or Prefect would refuse to start the tasks that store the run and tear its cluster down.
    internals.ignore_suspension()
    with signals.held(), signals.requests() as request, ExitStack() as stack:
        stack.callback(_watched.reset, _watched.set(flow_run_id))
        stack.enter_context(internals.giving_up(signals.watch(), _server_gone))
        if signal.getsignal(signal.SIGTERM) is not signals.on_signal:
            stack.enter_context(signals.terminating_with(TerminationSignal))
            stack.enter_context(internals.sigterm_handled_by(signals.on_signal))
        if _has_pages.get():
            stack.callback((ended := threading.Event()).set)
            in_background(partial(copy_context().run, _watch_page, flow_run_id, ended, request))
        try:
            yield
        except StoppedOnPage as stop:
            _mark_cancelled(flow_run_id, message := f"Stopped by {stop}.")
            # Prefect takes any other exception for a failure or a crash.
            raise Abort(message) from None
        except Abort as stop:
            # Of one of a study's runs.
            _mark_cancelled(flow_run_id, str(stop))
            raise


def _server_gone() -> JoinbenchError:
    return JoinbenchError("Prefect's server does not answer.")


def _mark_cancelled(flow_run_id: str, message: str) -> None:
    with suppress(ObjectNotFound, httpx.HTTPError, JoinbenchError):
        run_states.mark_cancelled(flow_run_id, message)


def _watch_page(
    flow_run_id: str, ended: threading.Event, request: Callable[[BaseException], None]
) -> None:
    with get_client(sync_client=True) as client:
        while not ended.wait(POLL_S):
            # A server that cannot be reached is no reason to stop.
            with suppress(Exception):
                if cause := _asked_on_page(client, UUID(flow_run_id)):
                    request(StoppedOnPage(cause))
                    # Now, or Resume could start a second run beside this one's teardown.
                    _mark_cancelled(flow_run_id, f"Stopped by {cause}.")
                    return


def _asked_on_page(client: SyncPrefectClient, flow_run_id: UUID) -> str | None:
    try:
        flow_run = client.read_flow_run(flow_run_id)
    except ObjectNotFound:
        # A proxy answers 404 too, while the server behind it is away.
        return None if client.api_healthcheck() else DELETE
    if not (state := flow_run.state):
        return None
    # It is scheduled again if Resume came before this saw the pause.
    if state.is_paused() or state.name == "Resuming":
        return PAUSE
    # Whatever started a deployment's run sends it a SIGTERM.
    is_cancelled = state.is_cancelling() or state.is_cancelled()
    return CANCEL if is_cancelled and not flow_run.deployment_id else None
