"""Keep Prefect's records true: nothing stays Running there once its process is gone."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import State, get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import (
    ArtifactFilter,
    FlowRunFilter,
    FlowRunFilterId,
    FlowRunFilterTags,
)
from prefect.client.schemas.objects import FlowRun, TaskRun
from prefect.states import Cancelled, Crashed

from joinbench.internals.prefect import drain_queues, is_made_up
from joinbench.orchestration import progress
from joinbench.single_run.causes import CANCEL, StoppedOnPage

PATIENCE_S = 10.0
_PAGE = 200
_TAG = "joinbench:"


def send_queued() -> None:
    """Prefect reports task states and logs in the background."""
    drain_queues(PATIENCE_S)


def finish_tasks(last_task: str, abandoned: Collection[UUID]) -> None:
    """Wait until the server has recorded every task's end, and end those that never will."""
    send_queued()
    give_up = time.monotonic() + PATIENCE_S
    with get_client(sync_client=True) as client:
        while True:
            task_runs = _task_runs(client, runtime.flow_run.id)
            waiting = {run.id for run in task_runs if not _has_ended(run.state)}
            has_last = any(run.name == last_task for run in task_runs)
            if not has_last and _is_deleted(client):
                return
            if (has_last and waiting <= set(abandoned)) or time.monotonic() > give_up:
                break
            time.sleep(0.05)
        for task_run_id in waiting:
            state: State[Any] = Crashed(message="It was called off, or its worker was lost.")
            client.set_task_run_state(task_run_id, state, force=True)


def label(name: str, run_id: str = "") -> None:
    """Make this flow run easy to find from its joinbench run, for people and for `mark_killed`."""
    tags = [*runtime.flow_run.tags, tag(run_id)] if run_id else None
    with get_client(sync_client=True) as client:
        # A name that a person gave it stays.
        title = client.read_flow_run(runtime.flow_run.id).name
        if is_made_up(title) or _names_earlier_run(title):
            title = f"{name} {run_id[:8]}".strip()
        client.update_flow_run(runtime.flow_run.id, name=title, tags=tags)


def _names_earlier_run(title: str) -> bool:
    """Retry on its page runs a flow run again, which makes a new run of ours."""
    found = re.search(r"\b[0-9a-f]{8}$", title)
    return found is not None and tag(found[0]) in runtime.flow_run.tags


@contextmanager
def naming_cancellation() -> Iterator[None]:
    """Prefect cancels a run with a signal. This notes on the error that it was Prefect's."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception | KeyboardInterrupt | StoppedOnPage):
            with suppress(Exception), get_client(sync_client=True) as client:
                ids = filter(None, (runtime.flow_run.id, runtime.flow_run.root_flow_run_id))
                states = (client.read_flow_run(run_id).state for run_id in set(ids))
                if any(
                    state and (state.is_cancelling() or state.is_cancelled()) for state in states
                ):
                    error.add_note(CANCEL)
        raise


def skip_other_due_runs(flow_run_id: str) -> int:
    """Cancel what a schedule has queued behind one of its runs, so that missed nights run once."""
    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(UUID(flow_run_id))
        if not flow_run.auto_scheduled or not flow_run.deployment_id:
            return 0
        due = client.get_scheduled_flow_runs_for_deployments(
            [flow_run.deployment_id], datetime.now(UTC)
        )
        missed = [run for run in due if run.auto_scheduled]
        for run in missed:
            skipped: State[Any] = Cancelled(name="Skipped", message="Another run stood in for it.")
            client.set_flow_run_state(run.id, skipped, force=True)
    return len(missed)


def mark_killed(run_id: str) -> None:
    message = "The flow's process was killed."
    with get_client(sync_client=True) as client:

        def tagged(names: list[str]) -> list[FlowRun]:
            wanted = FlowRunFilter(tags=FlowRunFilterTags(any_=names))
            return client.read_flow_runs(flow_run_filter=wanted) if names else []

        # A run that was one trial of a search shares a second tag with that search's flow.
        names = [
            name for run in tagged([tag(run_id)]) for name in run.tags if name.startswith(_TAG)
        ]
        for flow_run in tagged(names):
            if not _has_ended(flow_run.state):
                client.set_flow_run_state(flow_run.id, Crashed(message=message), force=True)
            _end_progress(client, flow_run.id, "crashed")
            for task_run in _task_runs(client, str(flow_run.id)):
                if not _has_ended(task_run.state):
                    client.set_task_run_state(task_run.id, Crashed(message=message), force=True)


def _end_progress(client: SyncPrefectClient, flow_run_id: UUID, words: str) -> None:
    wanted = {"flow_run_id": {"any_": [flow_run_id]}, "key": {"any_": [progress.KEY]}}
    for bar in client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(wanted)):
        if bar.data != 100:
            client.update_artifact(bar.id, ArtifactUpdate(data=100.0, description=words))


def mark_cancelled(flow_run_id: str, message: str | None) -> None:
    """Prefect takes Ctrl-C and SIGTERM for crashes."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(UUID(flow_run_id), Cancelled(message=message), force=True)


def mark_study_cancelled(study_id: str, message: str) -> None:
    wanted = FlowRunFilter(tags=FlowRunFilterTags(any_=[tag(study_id)]))
    with get_client(sync_client=True) as client:
        for flow_run in client.read_flow_runs(flow_run_filter=wanted):
            if flow_run.state and flow_run.state.is_crashed():
                client.set_flow_run_state(flow_run.id, Cancelled(message=message), force=True)


def tag(run_id: str) -> str:
    return _TAG + run_id[:8]


def _is_deleted(client: SyncPrefectClient) -> bool:
    wanted = FlowRunFilter(id=FlowRunFilterId(any_=[UUID(runtime.flow_run.id)]))
    return not client.read_flow_runs(flow_run_filter=wanted)


def _has_ended(state: State[Any] | None) -> bool:
    return state is not None and state.is_final()


def _task_runs(client: SyncPrefectClient, flow_run_id: str) -> list[TaskRun]:
    of_flow = FlowRunFilter(id=FlowRunFilterId(any_=[UUID(flow_run_id)]))
    found: list[TaskRun] = []
    while True:
        page = client.read_task_runs(flow_run_filter=of_flow, limit=_PAGE, offset=len(found))
        found += page
        if len(page) < _PAGE:
            return found
