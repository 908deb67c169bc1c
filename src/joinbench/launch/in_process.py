"""Start the flow from a command or a script. Prefect is slow to import, so it is imported late."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from joinbench.analysis.summary import Run, summarise
from joinbench.common import home, progress, signals
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.common.importing import needed_by_tasks
from joinbench.orchestration.database import open_database
from joinbench.report.notebook import shown
from joinbench.single_run.causes import stopper
from joinbench.single_run.journal import Journal, Tell
from joinbench.single_run.preflight import check
from joinbench.spec.model import Deadlines
from joinbench.spec.reading import read_file
from joinbench.store.database import Database

if TYPE_CHECKING:
    from joinbench.flows.study import Study


def run(spec: Mapping[str, Any] | str | os.PathLike[str] | None = None) -> Run:
    """Run the pipeline for a spec: a mapping of its keys, the path of a YAML file, or the defaults.

    A run that fails is stored and returned, with its `status` and `error`. Bad input raises a
    `ValueError` that lists every fault.
    """
    tell = logging.getLogger("joinbench").warning
    with signals.interruptible():
        given = read_file(Path(spec)) if isinstance(spec, str | os.PathLike) else spec or {}
        checked, database = check(given), open_database(None, tell)
        with signals.held(), _quiet_in_notebook():
            launch(journal := Journal(checked, database), tell)
    if journal.run.fault == "bad-input":
        raise BadInput(str(journal.run.error))
    return shown(summarise(journal.run))


@contextmanager
def _quiet_in_notebook() -> Iterator[None]:
    """There, each of Prefect's lines is an output. The run itself shows its warnings and errors."""
    if "ipykernel" not in sys.modules:
        yield
        return
    import prefect.main  # noqa: F401 (it makes the handler)
    from prefect.logging.handlers import PrefectConsoleHandler

    def drop(_: logging.LogRecord) -> bool:
        return False

    with ExitStack() as stack:
        for handler in logging.root.handlers:
            if isinstance(handler, PrefectConsoleHandler):
                handler.addFilter(drop)
                stack.callback(handler.removeFilter, drop)
        stack.enter_context(progress.told_to(print))
        yield


def launch(journal: Journal, tell: Tell) -> None:
    """Run the flow to its end, which the journal records. Only a signal's exception is raised."""
    with signals.held(), suppress(Exception), journal.recording(tell), ExitStack() as stack:
        with journal.stage("start") as deadline:
            signals.raise_pending()
            provider = journal.provider
            if provider.on_this_machine:
                stack.callback(lambda: provider.stop(journal.step("teardown")))
                provider.start_early(journal.logs, needed_by_tasks(journal.spec.runner))
            has_ui = stack.enter_context(_prefect(journal.run.id, journal.logs, deadline))

        from prefect.exceptions import Abort

        from joinbench.flows.benchmark import run_flow
        from joinbench.orchestration.progress import ProgressBar

        journal.watchers += [ProgressBar()] if has_ui else []
        with suppress(Abort):
            run_flow(journal)


@contextmanager
def launch_study(database: Database, tell: Tell) -> Iterator["Study"]:
    """For a flow that makes many runs. They share a tag, by which a kill is recorded."""
    study_id = uuid4().hex
    deadline = Deadline("deadlines.provision", Deadlines().provision)
    with signals.held(), ExitStack() as stack:
        logs = home.folder("logs", study_id[:8])
        try:
            has_ui = stack.enter_context(_prefect(study_id, logs, deadline))
        except (KeyboardInterrupt, SystemExit):
            shutil.rmtree(logs, ignore_errors=True)
            raise
        stack.callback(shutil.rmtree, logs, ignore_errors=True)

        from prefect import tags
        from prefect.exceptions import Abort

        from joinbench.flows.study import Study
        from joinbench.orchestration import run_states

        try:
            with tags(run_states.tag(study_id)):
                yield Study(database, tell, has_ui)
        except Abort as stop:
            raise JoinbenchError(str(stop)) from None
        except (KeyboardInterrupt, SystemExit) as stop:
            with suppress(Exception):
                run_states.mark_study_cancelled(study_id, f"Stopped by {stopper(stop)}.")
            raise


@contextmanager
def _prefect(run_id: str, logs: Path, deadline: Deadline) -> Iterator[bool]:
    """Have a server for the enclosed flow. Gives whether anyone can look at it."""
    from joinbench.orchestration.server import Server

    with ExitStack() as stack:
        server = Server(run_id, logs)
        stack.callback(server.stop)
        # Now, since the server takes as long to boot as these do to load. A stop waits for them,
        # since a notebook could not use a package whose import was cut short.
        import joinbench.flows.benchmark  # noqa: F401
        from joinbench.orchestration import stopping

        with signals.interruptible():
            stack.enter_context(server.in_use(deadline))
        stack.enter_context(stopping.before_flows(server.has_ui))
        yield server.has_ui
