"""Prefect's queues, its ways to stop a flow, and its names for runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from coolname.data import config as word_lists
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.utilities import engine


def drain_queues(timeout_s: float) -> None:
    EventsWorker.drain_all(timeout=timeout_s)
    APILogWorker.drain_all(timeout=timeout_s)


@contextmanager
def sigterm_handled_by(handler: Callable[..., object]) -> Iterator[None]:
    """Have Prefect take this for its own handler, without which it acknowledges no cancel."""

    def swap(old: Any, new: Any) -> None:
        with engine._prefect_sigterm_bridge_lock:
            engine._prefect_sigterm_handler = new
            if is_installed and signal.getsignal(signal.SIGTERM) is old:
                signal.signal(signal.SIGTERM, new)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    theirs = engine._prefect_sigterm_handler
    is_installed = signal.getsignal(signal.SIGTERM) is theirs
    swap(theirs, handler)
    try:
        yield
    finally:
        swap(handler, theirs)


def ignore_suspension() -> None:
    """Let this flow run, and its subflows, go on starting tasks after a pause on its page."""
    context: Any = FlowRunContext.get()
    context.flow_run_suspension_request.raise_if_requested = lambda: None


def is_made_up(name: str) -> bool:
    """Whether it is like the names that Prefect gives runs. Nothing else says who chose one."""
    lists: Any = word_lists.values()
    known = {word for each in lists for word in each.get("words", ())}
    return name.count("-") == 1 and known.issuperset(name.split("-"))
