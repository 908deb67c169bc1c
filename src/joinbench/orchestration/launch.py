"""Start the flow from a command or a script. Prefect is slow to import, so it is imported late."""

import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import uuid4

from joinbench.analysis.summary import Run, summarise
from joinbench.common import home
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput
from joinbench.common.importing import needed_by_tasks
from joinbench.orchestration.database import open_database
from joinbench.pipeline.journal import Journal, Tell
from joinbench.pipeline.preflight import check
from joinbench.spec.model import Deadlines
from joinbench.spec.reading import read_file
from joinbench.store.database import Database

if TYPE_CHECKING:
    from joinbench.orchestration.study import Study


def run(spec: Mapping[str, Any] | str | os.PathLike[str] | None = None) -> Run:
    """Run the pipeline for a spec: a mapping of its keys, the path of a YAML file, or the defaults.

    A run that fails is stored and returned, with its `status` and `error`. Bad input raises a
    `ValueError` that lists every fault.
    """
    tell = logging.getLogger("joinbench").warning
    checked = check(read_file(Path(spec)) if isinstance(spec, str | os.PathLike) else spec or {})
    journal = Journal(checked, open_database(None, tell))
    launch(journal, tell)
    if journal.run.fault == "bad-input":
        raise BadInput(str(journal.run.error))
    return summarise(journal.run)


def launch(journal: Journal, tell: Tell) -> None:
    """Run the flow to its end, which the journal records. Only Ctrl-C and SIGTERM are raised."""
    with exit_on_sigterm(), suppress(Exception), journal.recording(tell), ExitStack() as stack:
        with journal.stage("start") as deadline:
            provider = journal.provider
            if provider.on_this_machine:
                stack.callback(lambda: provider.stop(journal.step("teardown")))
                provider.start_early(journal.logs, needed_by_tasks(journal.spec.runner))
            has_ui = stack.enter_context(_prefect(journal.run.id, journal.logs, deadline))

        from joinbench.flows.benchmark import run_flow
        from joinbench.orchestration.progress import ProgressBar

        journal.watchers += [ProgressBar()] if has_ui else []
        run_flow(journal)


@contextmanager
def launch_study(database: Database, tell: Tell) -> Iterator["Study"]:
    """For a flow that makes many runs. They share a tag, by which a kill is recorded."""
    study_id = uuid4().hex
    logs = home.folder("logs", study_id[:8])
    deadline = Deadline("deadlines.provision", Deadlines().provision)
    with exit_on_sigterm(), _prefect(study_id, logs, deadline) as has_ui, ExitStack() as stack:
        from prefect import tags

        from joinbench.orchestration import run_states
        from joinbench.orchestration.study import Study

        stack.callback(shutil.rmtree, logs, ignore_errors=True)
        with tags(run_states.tag(study_id)):
            yield Study(database, tell, has_ui)


@contextmanager
def _prefect(run_id: str, logs: Path, deadline: Deadline) -> Iterator[bool]:
    """Have a server for the enclosed flow. Gives whether anyone can look at it."""
    from joinbench.orchestration.server import Server

    with ExitStack() as stack:
        server = Server(run_id, logs)
        stack.callback(server.stop)
        # Now, since the server takes as long to boot as these do to load.
        import joinbench.flows.benchmark  # noqa: F401
        from joinbench.orchestration import run_states

        stack.enter_context(server.in_use(deadline))
        stack.callback(run_states.send_queued)
        yield server.has_ui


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
