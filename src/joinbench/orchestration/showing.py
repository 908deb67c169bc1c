"""A run's progress bar in Prefect's UI, and a night's place in its history."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from prefect import runtime
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from joinbench.analysis.history import Series
from joinbench.measure.records import RunRecord
from joinbench.orchestration import bookkeeping, server
from joinbench.orchestration.handover import Handover
from joinbench.pipeline.journal import Journal

_SET_UP, _SAMPLES = 0.3, 0.65
"""Shares of a run's bar. The rest is for storing and teardown."""
_SET_UP_STAGES = {"provision", "inspect", "warmup", "generate", "answer"}


class _Bar:
    """A `Watcher` for the journals of `runs` runs, one after another."""

    def __init__(self, runs: int) -> None:
        self.flow_run_id = runtime.flow_run.id
        self._runs, self._seen = runs, set[str]()
        self._id: Any = create_progress_artifact(0, "joinbench-progress", "starting")

    def __call__(self, run: RunRecord, stage: str, doing: str) -> None:
        self._seen.add(run.id)
        taken = sum(sample.status in ("rehearsal", "accepted") for sample in run.samples)
        planned = max(len(run.engines), 1) * (run.spec["repeats"] + 1)
        done = _SET_UP_STAGES.intersection(each.name for each in run.stages)
        share = _SET_UP * len(done) / len(_SET_UP_STAGES)
        share += _SAMPLES * min(taken / planned, 1)
        which = f"run {len(self._seen)} of {self._runs}, " if self._runs > 1 else ""
        words = which + (f"{stage}: {doing}" if doing else stage)
        self.draw((len(self._seen) - 1 + share) / self._runs, words)

    def draw(self, share: float, words: str) -> None:
        # A bar that lags must not end a run.
        with suppress(Exception):
            update_progress_artifact(self._id, round(100 * min(share, 1)), words)


_bar = Handover[_Bar]("progress")


@contextmanager
def progress(runs: int) -> Iterator[_Bar]:
    with _bar(bar := _Bar(runs)):
        yield bar
    bar.draw(1, "finished")


@contextmanager
def shown(journal: Journal) -> Iterator[None]:
    """Around a run's flow. It moves the bar of the `progress` that it is in, or one of its own."""
    if server.private.get():
        yield
        return
    run, outer = journal.run, _bar.get()
    with nullcontext(outer) if outer else progress(1) as bar:
        journal.watchers.append(bar)
        try:
            yield
        finally:
            # Prefect's runner marks only the flow run that it started.
            if run.status == "cancelled" and runtime.flow_run.id != bar.flow_run_id:
                with journal.warning_on_error("Prefect was not told of the cancellation"):
                    bookkeeping.mark_cancelled(runtime.flow_run.id, run.error)


def show_series(found: Sequence[Series]) -> None:
    rows = [
        {"series": each.id, "work": each.engine, "verdict": each.status, "why": each.message}
        for each in found
    ]
    create_table_artifact(rows, "joinbench-history", "Against the nights before")
