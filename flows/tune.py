"""The search for good settings, as a flow whose every trial is an ordinary, stored run."""

from time import perf_counter

from prefect import flow
from prefect.artifacts import create_table_artifact

from joinbench.analysis.disturbances import disturbances_of
from joinbench.analysis.results import stage_name
from joinbench.analysis.summary import summarise
from joinbench.common.errors import JoinbenchError
from joinbench.flows.study import Study, run_within
from joinbench.many_runs.checkpoint import Checkpoint
from joinbench.many_runs.tuning.search import Changes, Phase, Search, Trial
from joinbench.many_runs.tuning.space import Space, changed, starting_point
from joinbench.many_runs.tuning.study import Tuned, Unit, conclude
from joinbench.orchestration import stopping
from joinbench.orchestration.local import Local
from joinbench.orchestration.progress import ProgressBar
from joinbench.report.tuning import trial_line, trial_row, verdict
from joinbench.single_run.preflight import Checked, check
from joinbench.spec import Spec

PATIENCE = 20
"""A sample is called off after this many times the time at which its candidate is dropped."""
LEAST_PATIENCE_S = 120


@flow(name="joinbench tune", flow_run_name="tune {spec.name}", persist_result=False)
@stopping.flow_body()
def tune(
    spec: Spec,
    budget: float = 1800,
    unit: Unit = "seconds",
    restart: bool = False,
    launched: Local[tuple[Study, Checked]] | None = None,
) -> Tuned:
    """Search Dask's settings for a faster join, and confirm the winner on fresh runs."""
    study, checked = launched.value if launched else (Study.in_flow(), check(spec.model_dump()))
    start = starting_point(checked)
    identity = f"{start.spec.model_dump_json()} {study.database.name} {unit}"
    with Checkpoint("tuning", identity, list[Trial]) as checkpoint:
        trials = [] if restart else checkpoint.read() or []

        def measure(phase: Phase, changes: Changes, give_up_s: float | None) -> Trial:
            trial = run_trial(start, study, unit, phase, changes, give_up_s)
            checkpoint.save([*trials, trial])
            study.tell(trial_line(trial))
            return trial

        for earlier in trials:
            study.tell(trial_line(earlier))
        search = Search(measure, budget, trials)
        first = search.start()
        record = study.database.find(first.run_id or "")
        if not record.workers or record.fault in ("bad-input", "wrong-answer"):
            checkpoint.forget()
            stage = stage_name(record.stage, record.spec)
            raise JoinbenchError(f"The starting settings failed in {stage}: {record.error}")
        winner = search.explore(Space(start, record).dimensions())
        tuned = conclude(start, search, winner, search.confirm(winner), unit)
        checkpoint.forget()
    create_table_artifact(list(map(trial_row, trials)), "joinbench-tuning", verdict(tuned))
    return tuned


def run_trial(
    start: Checked,
    study: Study,
    unit: Unit,
    phase: Phase,
    changes: Changes,
    give_up_s: float | None,
) -> Trial:
    began = perf_counter()
    patience_s = min(
        start.spec.deadlines.join, max(PATIENCE * (give_up_s or 1e9), LEAST_PATIENCE_S)
    )
    journal = study.journal(
        changed(start, {**changes, "deadlines.join": patience_s}), ProgressBar()
    )
    journal.give_up_s = give_up_s
    run = summarise(record := run_within(journal))
    result = (run.geometric_means or run.results)[0] if run.status == "completed" else None
    worker_hours = run.cost.worker_hours if run.cost else 0.0
    return Trial(
        phase=phase,
        changes=dict(changes),
        seconds=result.median_s if result else None,
        cost=perf_counter() - began if unit == "seconds" else worker_hours,
        dropped=bool(result and len(result.samples_s) < start.spec.repeats),
        run_id=run.id,
        error=run.error,
        warnings=disturbances_of(record, record.engines),
    )
