"""Prefect's queues, its ways to stop a flow, and its names for runs."""

import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import prefect
from coolname.data import config as word_lists
from prefect.client.base import PrefectHttpxAsyncClient, PrefectHttpxSyncClient
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.utilities import engine

from joinbench.common.background import in_background


def drain_queues(timeout_s: float) -> None:
    for worker in (EventsWorker, APILogWorker):
        # In a thread that runs an event loop, as a notebook's does, this would not wait.
        in_background(partial(worker.drain_all, timeout=timeout_s)).result()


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


@contextmanager
def giving_up(is_stopping: Callable[[], bool], error: Callable[[], Exception]) -> Iterator[None]:
    """Once a run that is stopping finds the server gone, ask it nothing more, and raise `error`.

    Prefect would try each request for a minute, and each queued event for seven seconds.
    """
    is_gone = threading.Event()

    @contextmanager
    def attempt() -> Iterator[None]:
        if not is_gone.is_set():
            try:
                yield
                return
            except (httpx.ConnectError, httpx.TimeoutException):
                if not is_stopping():
                    raise
                is_gone.set()
        raise error()

    def retry(real: Any, self: Any, send: Any, **options: Any) -> Any:
        return real(self, send=attempt()(send), **options)

    def retry_async(real: Any, self: Any, send: Any, **options: Any) -> Any:
        async def send_once(*arguments: Any, **keywords: Any) -> Any:
            with attempt():
                return await send(*arguments, **keywords)

        return real(self, send=send_once, **options)

    async def handle(real: Any, self: Any, queued: Any) -> None:
        if not is_gone.is_set():
            await real(self, queued)

    is_nested = EventsWorker._handle.__module__ == __name__
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and not is_nested:
            for owner, name, wrapper in [
                (PrefectHttpxSyncClient, "_send_with_retry", retry),
                (PrefectHttpxAsyncClient, "_send_with_retry", retry_async),
                (EventsWorker, "_handle", handle),
                (APILogWorker, "_handle_batch", handle),
            ]:
                stack.callback(setattr, owner, name, real := getattr(owner, name))
                setattr(owner, name, _method(wrapper, real))
        yield


def _method(wrapper: Any, real: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **options: wrapper(real, self, *arguments, **options)


def ignore_suspension() -> None:
    """Let this flow run, and its subflows, go on starting tasks after a pause on its page."""
    context: Any = FlowRunContext.get()
    context.flow_run_suspension_request.raise_if_requested = lambda: None


def is_made_up(name: str) -> bool:
    """Whether Prefect's server or its forms could have drawn it. Nothing else says who chose it."""
    lists: Any = word_lists.values()
    known = {word for each in lists for word in each.get("words", ())}
    if name.count("-") == 1 and known.issuperset(name.split("-")):
        return True
    return "-" in name and any(re.fullmatch(form, name) for form in _names_of_forms())


def _names_of_forms() -> Iterator[str]:
    """As patterns, from the lists in the scripts of Prefect's UIs. From 3.10 it has no `ui`."""
    new = _script("ui-v2", "deployment_*run-*.js")
    yield f"{_list_with('Unbranded', new)}-{_list_with('Aardvark', new)}"
    old = _script("ui", "index-*.js")
    letter, star, place = (_list_with(word, old) for word in ("alphaRANDOM", "apodis", "conflux"))
    yield f"{letter.replace('RANDOM', '[0-9]+')}(-{star})?(-{place})?"


def _script(ui: str, pattern: str) -> str:
    folder = Path(prefect.__file__).parent / "server" / ui
    return "".join(path.read_text("utf-8") for path in folder.glob(f"assets/{pattern}"))


def _list_with(word: str, script: str) -> str:
    """A pattern for any word of it. The minifier writes `a.b`.split(`.`), or [`a`,`b`]."""
    if (at := script.find(word)) < 0:
        return "(?!)"
    start, end = ("[`", "`]") if script.startswith(f"{word}`,`", at) else ("`", "`")
    words = script[script.rindex(start, 0, at) + len(start) : script.index(end, at)]
    return f"({'|'.join(map(re.escape, re.split(r'[.]|`,`', words)))})"
