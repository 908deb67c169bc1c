"""A progress bar in Prefect's UI."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from joinbench.analysis.results import stage_name
from joinbench.measure.records import RunRecord

KEY = "joinbench-progress"
_SET_UP, _SAMPLES = 0.3, 0.65
"""Shares of a run's bar. The rest is for storing and teardown."""
_SET_UP_STAGES = {"provision", "inspect", "warmup", "generate", "answer"}


class ProgressBar:
    """A `Watcher` for the journals of `runs` runs, one after another."""

    def __init__(self, runs: int = 1) -> None:
        self._runs, self._seen = runs, set[str]()
        self._id: Any = None

    def __call__(self, run: RunRecord, stage: str, doing: str) -> None:
        self._seen.add(run.id)
        taken = sum(sample.status not in ("rejected", "wrong") for sample in run.samples)
        planned = max(len(run.engines), 1) * (run.spec["repeats"] + 1)
        done = _SET_UP_STAGES.intersection(each.name for each in run.stages)
        share = _SET_UP * len(done) / len(_SET_UP_STAGES)
        share += _SAMPLES * min(taken / planned, 1)
        # A gate adds runs until it can tell.
        self._runs = max(self._runs, len(self._seen))
        which = f"run {len(self._seen)} of {self._runs}, " if self._runs > 1 else ""
        words = stage_name(stage, run.spec) + f": {doing}" * bool(doing)
        if run.status == "completed" and stage == "teardown":
            share, words = 1, "finished" if run.torn_down else words
        elif run.status not in ("running", "completed"):
            share, words = 1, f"{run.status} in {stage_name(run.stage, run.spec)}"
        self.draw((len(self._seen) - 1 + share) / self._runs, which + words)

    @contextmanager
    def around_runs(self) -> Iterator[None]:
        """It ends, however they do."""
        self.draw(0, "starting")
        try:
            yield
        except BaseException:
            self.draw(1, f"stopped, with {len(self._seen)} of {self._runs} runs begun")
            raise
        self.draw(1, "finished")

    def draw(self, share: float, words: str) -> None:
        """The bar belongs to the flow run in which it is first drawn."""
        # A bar that lags must not end a run.
        with suppress(Exception):
            # Outside a flow, where a notebook's event loop runs, Prefect would give a coroutine.
            now: dict[str, Any] = {"_sync": True}
            self._id = self._id or create_progress_artifact(0, KEY, words, **now)
            update_progress_artifact(self._id, round(100 * min(share, 1)), words, **now)
