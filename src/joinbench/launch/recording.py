"""Record a script, a block of code, or whatever a cluster is doing."""

import inspect
import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from joinbench.analysis.summary import Run, summarise
from joinbench.common import signals
from joinbench.common.errors import JoinbenchError
from joinbench.common.words import count, seconds
from joinbench.measure.records import RunRecord, Status
from joinbench.measure.steps.frames import UserFiles, failure_of, outwards
from joinbench.orchestration.database import open_database
from joinbench.recording.follower import Follower
from joinbench.recording.names import checked_name
from joinbench.recording.run import RecordedRun
from joinbench.recording.script import Script
from joinbench.recording.sources import Sources
from joinbench.report.notebook import shown
from joinbench.single_run.journal import Tell

_CONNECT_S = 10


class JobRecording:
    run: Run
    """The stored run, once the block has ended."""


@contextmanager
def record(name: str | None = None, track: bool = False) -> Iterator[JobRecording]:
    """Record what the enclosed code has its Dask clusters do, and store that as a run.

    Its client may be made before the block or within it. The default `name` is the file's.
    """
    users, tell = UserFiles(), logging.getLogger("joinbench").warning
    caller = next((each for each in outwards(inspect.currentframe()) if each in users), None)
    # A notebook's cell has a file's name, and no file.
    file = Path(caller.f_code.co_filename if caller else "")
    script = (
        file if file.suffix == ".py" and file.is_file() and "ipykernel_" not in str(file) else None
    )
    name = checked_name((script.stem if script else "notebook") if name is None else name, "name")
    sources, recording = Sources(str(script) if script else None), JobRecording()
    run = RecordedRun(name, {}, track, sources, time.time())
    run.store_in(lambda: open_database(None, tell))
    follower = Follower(users, threading.get_ident(), run.add)
    follower.follow_collections()
    follower.follow_clients()
    run.timeline.begin(time.time())
    status: Status = "completed"
    failure = None
    try:
        yield recording
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            status = "cancelled" if isinstance(error, KeyboardInterrupt) else "failed"
            failure = failure_of(error, users)
        raise
    finally:
        ended_at = time.time()
        follower.stop()
        run.add({"failure": failure})
        run.end(ended_at, status, run.failure and f"The job ended with {run.failure}.")
        for warning in run.record.warnings:
            tell(warning)
        with suppress(Exception):
            recording.run = shown(summarise(run.record))
            _publish(run.record, recording.run)


def _publish(record: RunRecord, run: Run) -> None:
    """Within a Prefect flow or task."""
    if context := sys.modules.get("prefect.context"):
        from prefect.artifacts import create_markdown_artifact

        from joinbench.report.html.artifact import verdict_markdown

        if context.FlowRunContext.get() or context.TaskRunContext.get():
            text, description = verdict_markdown(record, run), f"Run {run.id[:8]}, {run.status}"
            create_markdown_artifact(text, "joinbench-verdict", description)


def follow_script(
    script: Script, job: dict[str, str], name: str, track: bool, db: str | None, tell: Tell
) -> tuple[RunRecord, int]:
    """`job` has the `script`'s path or the `module`. Gives the run, and a shell's exit code."""
    [(kind, entry)] = job.items()
    shown_as = {kind: Path(entry).name}
    is_code = kind == "module" or entry.endswith(".py")
    run = RecordedRun(name, shown_as, track, Sources(entry if is_code else None), script.began_at)
    run.store_in(lambda: open_database(db, tell))
    code = script.follow(run.add)
    if not code:
        run.end(script.ended_at, "completed")
    elif stop := script.stopped_by:
        run.end(script.ended_at, "cancelled", f"Stopped by {stop.name}.")
    elif code < 0:
        run.end(script.ended_at, "crashed", f"It was killed by {signal.Signals(-code).name}.")
    else:
        run.end(
            script.ended_at, "failed", f"The job ended with {run.failure or f'exit code {code}'}."
        )
    return run.record, 128 - code if code < 0 else code


def watch(
    address: str, for_s: float, name: str, track: bool, db: str | None, tell: Tell
) -> RunRecord:
    """Every client's tasks, for so long or until Ctrl-C."""
    # Here, since a script's recorder shares the cores with its job, and needs no client.
    from distributed import Client

    database = open_database(db, tell)
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False, name="joinbench")
    except (OSError, ValueError, RuntimeError) as error:
        raise JoinbenchError(f"No scheduler answered at {address}: {error}") from None
    run = RecordedRun(name, {"address": address}, track, Sources(None, are_here=False), time.time())
    run.store_in(lambda: database)
    with client:
        (follower := Follower(UserFiles(), None, run.add)).follow(client)
        tell(f"Recording {address} for {for_s:g} s. Ctrl-C ends it sooner.")
        with suppress(KeyboardInterrupt, SystemExit):
            while client.status == "running" and time.time() < run.timeline.began_at + for_s:
                time.sleep(0.1)
        ended_at, is_lost = time.time(), client.status != "running"
        signals.take()
        follower.stop()
    run.record.notes += [
        f"{who} had {count(load['tasks'], 'task')}, which took {seconds(load['seconds'])}."
        for who, load in sorted(run.timeline.clients.items(), key=lambda each: -each[1]["seconds"])
    ][:20]
    run.end(
        ended_at,
        "failed" if is_lost else "completed",
        "The scheduler went away." if is_lost else None,
    )
    return run.record
