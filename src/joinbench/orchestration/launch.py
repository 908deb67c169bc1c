"""Start the flow from a command or a script. Prefect is slow to import, so it is imported late."""

import logging
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import uuid4

from joinbench.analysis.summary import Run, summarise
from joinbench.common import home
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput
from joinbench.common.importing import needed_by_tasks
from joinbench.store.database import Database
from joinbench.store.recovery import recover

if TYPE_CHECKING:
    from joinbench.pipeline.journal import Journal

Tell = Callable[[str], object]

# Read by Prefect as it is imported.
os.environ.setdefault("DO_NOT_TRACK", "1")


def run(spec: Mapping[str, Any] | str | os.PathLike[str] | None = None) -> Run:
    """Run the pipeline for a spec: a mapping of its keys, the path of a YAML file, or the defaults.

    A run that fails is stored and returned, with its `status` and `error`. Bad input raises a
    `ValueError` that lists every fault.
    """
    from joinbench.pipeline.journal import Journal
    from joinbench.pipeline.preflight import check
    from joinbench.spec.reading import read_file

    tell = logging.getLogger("joinbench").warning
    checked = check(read_file(Path(spec)) if isinstance(spec, str | os.PathLike) else spec or {})
    journal = Journal(checked, open_database(None, tell))
    launch(journal, tell)
    if journal.run.fault == "bad-input":
        raise BadInput(str(journal.run.error))
    return summarise(journal.run)


def open_database(url: str | None, tell: Tell) -> Database:
    """Open the store, and settle what earlier commands left unfinished."""
    database = Database(url)
    crashed, messages = recover(database)
    for message in messages:
        tell(message)
    for record in crashed:
        from joinbench.orchestration import bookkeeping, server

        # A private server marks its own flow run, before it follows the flow.
        if record.flow_run_id and server.configured_url():
            try:
                bookkeeping.mark_killed(record.id)
            except Exception as error:
                tell(f"Prefect may still show it as running: {type(error).__name__}.")
    return database


def launch(journal: "Journal", tell: Tell) -> None:
    """Run the flow to its end, which the journal records. Only Ctrl-C and SIGTERM are raised."""
    try:
        with exit_on_sigterm(), suppress(Exception), journal.outcome():
            _run_flow(journal)
    finally:
        if trouble := journal.close():
            tell(trouble)


def _run_flow(journal: "Journal") -> None:
    with ExitStack() as stack:
        with journal.stage("start") as deadline:
            provider = journal.provider
            if provider.on_this_machine:
                stack.callback(lambda: provider.stop(journal.step("teardown")))
                provider.head_start(journal.logs, needed_by_tasks(journal.spec.runner))

            from joinbench.orchestration.server import Server

            server = Server(journal.run.id, journal.logs)
            stack.callback(server.stop)

            from joinbench.flows.benchmark import benchmark
            from joinbench.flows.current import launching
            from joinbench.orchestration import bookkeeping

            stack.enter_context(server.in_use(deadline))
        stack.callback(bookkeeping.send_queued)
        try:
            with launching(journal):
                benchmark(journal.spec)
        finally:
            if journal.run.status == "cancelled" and journal.run.flow_run_id:
                with journal.warning_on_error("Prefect was not told of the cancellation"):
                    bookkeeping.mark_cancelled(journal.run.flow_run_id, journal.run.error)


@contextmanager
def serving() -> Iterator[None]:
    """Prefect, for a flow that makes many runs. They share a tag, by which a kill is recorded."""
    from prefect import tags

    from joinbench.orchestration import bookkeeping
    from joinbench.orchestration.server import Server
    from joinbench.spec.model import Deadlines

    session = uuid4().hex
    logs = home.folder("logs", session[:8])
    with exit_on_sigterm(), ExitStack() as stack:
        server = Server(session, logs)
        stack.callback(server.stop)
        stack.enter_context(server.in_use(Deadline("deadlines.provision", Deadlines().provision)))
        stack.callback(shutil.rmtree, logs, ignore_errors=True)
        stack.callback(bookkeeping.send_queued)
        with tags(bookkeeping.tag(session)):
            yield


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python on the spot, and so it would once Prefect had handled it."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    is_ours = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGTERM, signal.SIGHUP] if is_ours else []
    taken = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
