"""A search's trials and its verdict, in words."""

from math import ceil

from joinbench.analysis.merged_warnings import merged_warnings
from joinbench.common.words import seconds
from joinbench.many_runs.tuning.search import Trial
from joinbench.many_runs.tuning.study import Tuned
from joinbench.report.tables import settings_text


def trial_line(trial: Trial) -> str:
    return "{run}  {phase:<8}{median:<17}{settings}".format(**trial_row(trial))


def trial_row(trial: Trial) -> dict[str, str]:
    outcome = seconds(trial.seconds) + (" dropped" if trial.dropped else "")
    return {
        "run": (trial.run_id or "")[:8],
        "phase": trial.phase,
        "median": outcome if trial.seconds else "failed",
        "settings": settings_text(trial.changes) or "the starting settings",
    }


def verdict(tuned: Tuned) -> str:
    warnings = merged_warnings({trial.run_id or "": trial.warnings for trial in tuned.trials})
    return " ".join([_finding(tuned), *warnings])


def _finding(tuned: Tuned) -> str:
    if tuned.verdict == "untested":
        return f"No candidate ran: {_why_untested(tuned)}"
    gain, settings = tuned.gain, settings_text(tuned.changes)
    figure = (
        gain and f"{gain.value:.2f}x as fast (95% interval {gain.low:.2f}x to {gain.high:.2f}x)"
    )
    if tuned.verdict == "gain":
        found = f"With {settings}, the join is {figure}."
    elif tuned.verdict == "rescued":
        found = f"The starting settings cannot run the join. With {settings}, it runs."
    elif figure:
        found = f"No gain shown: on fresh runs the best candidate was {figure}."
    else:
        found = "No gain shown: no candidate was confirmed to beat the starting settings."
    return found + (
        " The budget ran out first: a larger one may find more." if tuned.ran_out else ""
    )


def _why_untested(tuned: Tuned) -> str:
    if tuned.budget_needed is None:
        return "this spec leaves no setting to vary."
    if tuned.unit == "seconds":
        spent, option = f"{tuned.spent:,.0f} s", f"--budget {ceil(tuned.budget_needed / 60)}m"
    else:
        spent = f"{tuned.spent:.3g} worker-hours"
        option = f"--worker-hours {tuned.budget_needed:.3g}"
    return (
        f"the starting settings alone took {spent}. Trying one candidate and confirming it needs "
        f"{option}, and each further one about as much as that first run."
    )
