"""Show a run's stages as they go by: live in a terminal, a line each in a log."""

from rich.console import Console
from rich.text import Text

from joinbench.analysis.disturbances import OVERLAP, with_one_overlap
from joinbench.measure.records import RunRecord
from joinbench.single_run.journal import stage_in_words


class RunProgress:
    """A `Watcher` for a journal."""

    def __init__(self, console: Console) -> None:
        self._console = console
        # Slowly, since drawing takes time from a join on this machine.
        self._spinner = console.status("", refresh_per_second=2, speed=0.2)
        self._run: RunRecord | None = None
        self._stages_shown = self._warnings_shown = 0

    def __enter__(self) -> "RunProgress":
        self._spinner.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._spinner.stop()
        if self._run:
            self._show_finished(self._run)
            self._console.print()

    def __call__(self, run: RunRecord, stage: str, doing: str) -> None:
        self._run = run
        self._show_finished(run)
        # One that comes before the long wait lets the user stop and mend it.
        if run.status == "running":
            earlier, new = (
                run.warnings[: self._warnings_shown],
                run.warnings[self._warnings_shown :],
            )
            has_told_of_others = any(map(OVERLAP.match, earlier))
            for warning in map(run.with_worker_names, with_one_overlap(new)):
                if not (has_told_of_others and OVERLAP.match(warning)):
                    self._console.print(Text.assemble(("warning: ", "yellow"), warning))
            self._warnings_shown = len(run.warnings)
        self._spinner.update(Text(stage_in_words(stage, run) + (f": {doing}" if doing else "")))

    def _show_finished(self, run: RunRecord) -> None:
        for stage in run.stages[self._stages_shown :]:
            is_last = run.status not in ("running", "completed") and stage.name == run.stage
            mark = ("x ", "red") if is_last else ("+ ", "green")
            line = Text.assemble(
                mark, f"{stage_in_words(stage.name, run):<24}", (f"{stage.seconds:5.1f} s", "dim")
            )
            self._console.print(line)
        self._stages_shown = len(run.stages)
