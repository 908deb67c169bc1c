"""What a search comes to in the end."""

from dataclasses import dataclass
from typing import Any, Literal

from joinbench.analysis.intervals import Ratio
from joinbench.common.errors import JoinbenchError
from joinbench.many_runs.tuning.search import Search, Trial
from joinbench.many_runs.tuning.space import changed
from joinbench.single_run.preflight import Checked

Unit = Literal["seconds", "worker-hours"]
Verdict = Literal["gain", "no-gain", "rescued", "untested"]
MARGIN = 1.2
"""On a budget that is advised, since no two runs cost quite the same."""


@dataclass(frozen=True, kw_only=True)
class Tuned:
    verdict: Verdict
    """`gain`: the interval lies above 1. `no-gain`: no candidate was shown to be faster. `rescued`:
    the starting settings cannot run, and these can. `untested`: no candidate ran, and the command
    exits 1."""
    gain: Ratio | None
    """How many times faster the fastest candidate was than the start, on fresh runs."""
    changes: dict[str, Any]
    """Those to make: none, unless they were shown to help."""
    spec: dict[str, Any]
    trials: list[Trial]
    spent: float
    budget: float
    unit: Unit
    ran_out: bool
    budget_needed: float | None = None
    """To try one candidate and confirm it, where the budget allowed none."""

    @property
    def has_settings(self) -> bool:
        """The start is advice only once it has held its own."""
        return bool(self.changes) or (self.verdict == "no-gain" and not self.ran_out)


def conclude(
    start: Checked, search: Search, winner: Trial, gain: Ratio | None, unit: Unit
) -> Tuned:
    is_untested = not any(trial.changes for trial in search.trials)
    needed = MARGIN * (search.spent + search.cost_of_candidate(winner))
    if winner.seconds is None:
        others = "the budget allowed no others" if is_untested else "so did all that were tried"
        raise JoinbenchError(f"The starting settings failed, and {others}: {winner.error}")
    verdict: Verdict = "gain" if gain and gain.verdict == "faster" else "no-gain"
    if is_untested or search.start().seconds is None:
        verdict = "untested" if is_untested else "rescued"
    changes = winner.changes if verdict in ("gain", "rescued") else {}
    return Tuned(
        verdict=verdict,
        gain=gain,
        changes=changes,
        spec=changed(start, changes).spec.model_dump(mode="json"),
        trials=search.trials,
        spent=search.spent,
        budget=search.budget,
        unit=unit,
        ran_out=search.ran_out,
        budget_needed=needed if is_untested and search.ran_out else None,
    )
