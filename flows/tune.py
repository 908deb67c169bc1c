"""The search for good settings, as a flow whose every trial is an ordinary, stored run."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact

from joinbench.analysis.summary import summarise
from joinbench.common.errors import JoinbenchError
from joinbench.flows.subruns import run_within
from joinbench.measure.records import RunRecord
from joinbench.orchestration.handover import Handover
from joinbench.orchestration.launch import open_database
from joinbench.pipeline.journal import Journal
from joinbench.pipeline.preflight import Checked, check
from joinbench.report.tuning import trial_row, verdict
from joinbench.spec import Spec
from joinbench.store.database import Database
from joinbench.studies.checkpoint import Checkpoint
from joinbench.studies.tuning.search import Changes, Phase, Search, Trial
from joinbench.studies.tuning.space import Space, changed, starting_point
from joinbench.studies.tuning.study import Tuned, Unit, conclude

PATIENCE = 20
"""A sample is called off after this many times the time at which its candidate is dropped."""
LEAST_PATIENCE_S = 120


@dataclass(frozen=True)
class Launched:
    """What a command hands the flow, other than as parameters."""

    checked: Checked
    database: Database
    on_trial: Callable[[Trial], object] = lambda trial: None


tuning = Handover[Launched]("tuning")


@flow(name="joinbench tune", flow_run_name="tune {spec.name}", persist_result=False)
def tune(spec: Spec, budget: float = 1800, unit: Unit = "seconds", restart: bool = False) -> Tuned:
    """Search Dask's settings for a faster join, and confirm the winner on fresh runs."""
    logger = get_run_logger()
    given = tuning.get() or Launched(check(spec.model_dump()), open_database(None, logger.warning))
    start = starting_point(given.checked)
    identity = f"{start.spec.model_dump_json()} {given.database.name} {unit}"
    with Checkpoint("tuning", identity, list[Trial]) as study:
        trials = [] if restart else study.read() or []

        def measure(phase: Phase, changes: Changes, give_up_s: float | None) -> Trial:
            trial = run_trial(start, given.database, unit, phase, changes, give_up_s)
            study.save([*trials, trial])
            logger.info("%s", ", ".join(trial_row(trial).values()))
            given.on_trial(trial)
            return trial

        for earlier in trials:
            given.on_trial(earlier)
        search = Search(measure, budget, trials)
        first = search.start()
        record = given.database.find(first.run_id or "")
        if not record.workers or record.fault in ("bad-input", "wrong-answer"):
            study.forget()
            raise JoinbenchError(f"The starting settings failed in {record.stage}: {record.error}")
        winner = search.explore(Space(start, record).dimensions())
        tuned = conclude(start, search, winner, search.confirm(winner), unit)
        study.forget()
    create_table_artifact(list(map(trial_row, trials)), "joinbench-tuning", verdict(tuned))
    return tuned


def run_trial(
    start: Checked,
    database: Database,
    unit: Unit,
    phase: Phase,
    changes: Changes,
    give_up_s: float | None,
) -> Trial:
    began = perf_counter()
    patience_s = min(
        start.spec.deadlines.join, max(PATIENCE * (give_up_s or 1e9), LEAST_PATIENCE_S)
    )
    journal = Journal(changed(start, {**changes, "deadlines.join": patience_s}), database)
    journal.give_up_s = give_up_s
    run = summarise(run_within(journal))
    result = run.results[0] if run.status == "completed" else None
    return Trial(
        phase=phase,
        changes=dict(changes),
        seconds=result.median_s if result else None,
        cost=perf_counter() - began if unit == "seconds" else _worker_hours(journal.run),
        dropped=bool(result and len(result.samples_s) < start.spec.repeats),
        run_id=run.id,
        error=run.error,
    )


def _worker_hours(record: RunRecord) -> float:
    cost = summarise(record).cost
    return cost.worker_hours if cost else 0.0
