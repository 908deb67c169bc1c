"""A run as Python's prompt and a notebook show it."""

from dataclasses import dataclass
from typing import Any

from joinbench.analysis.summary import Run
from joinbench.report.verdict import outcome


@dataclass(frozen=True, kw_only=True, repr=False)
class ShownRun(Run):
    def __repr__(self) -> str:
        return (
            f"<Run {self.id[:8]} of {self.spec['name']}, {self.status}: {outcome(self).headline}>"
        )

    def _repr_html_(self) -> str:
        from joinbench.report.html.fragment import run_fragment

        return run_fragment(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """For IPython in a terminal."""
        from rich.console import Console

        from joinbench.report.terminal import print_run

        console = Console(force_jupyter=False, force_terminal=False)
        with console.capture() as printed:
            print_run(console, self)
        printer.text(printed.get().rstrip())


def shown(run: Run) -> Run:
    return ShownRun(**vars(run))
