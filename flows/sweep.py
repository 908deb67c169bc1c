"""A sweep: the same benchmark at several settings, in turns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact

from joinbench.analysis.comparability import not_in_effect
from joinbench.analysis.sweeps import Sweep, summarise_sweep
from joinbench.clusters.batch.hold import holding
from joinbench.flows.subruns import run_within
from joinbench.measure.records import RunRecord
from joinbench.orchestration.handover import Handover
from joinbench.orchestration.launch import open_database
from joinbench.pipeline.journal import Journal
from joinbench.report.sweeps import point_rows, run_line
from joinbench.spec import Spec
from joinbench.store.database import Database
from joinbench.studies.checkpoint import Checkpoint
from joinbench.studies.sweep import Candidate, candidates, turns


@dataclass(frozen=True)
class Launched:
    candidates: list[Candidate]
    database: Database
    tell: Callable[[str], object]


sweeping = Handover[Launched]("sweeping")


@flow(name="joinbench sweep", flow_run_name="sweep {spec.name}", persist_result=False)
def sweep(
    spec: Spec, vary: dict[str, list[Any]] | None = None, rounds: int = 3, restart: bool = False
) -> Sweep:
    """Run a spec with every combination of some keys' values, and compare the times.

    Args:
        spec: The benchmark.
        vary: Dotted keys of the spec, each with its values, such as {"cluster.workers": [1, 2]}.
        rounds: How many runs to make of each combination.
        restart: Do not resume an interrupted sweep.
    """
    logger = get_run_logger()
    given = sweeping.get() or Launched(
        candidates(spec.model_dump(mode="json"), vary or spec.vary),
        open_database(None, logger.warning),
        logger.info,
    )
    order = turns(len(given.candidates), rounds)
    specs = [each.checked.spec for each in given.candidates]
    identity = " ".join([given.database.name, *(each.model_dump_json() for each in specs)])
    with Checkpoint("sweep", identity, str) as checkpoint:
        sweep_id = (not restart and checkpoint.read()) or uuid4().hex
        checkpoint.save(sweep_id)
        records = given.database.of_sweep(sweep_id)
        if records:
            given.tell(f"Resuming sweep {sweep_id[:8]}. To begin again, add --restart.")
        with holding([each.cluster for each in specs], given.tell) as hold:
            for number, (turn, at) in enumerate(order, 1):
                candidate = given.candidates[at]
                if _is_settled(candidate, turn, records):
                    continue
                journal = Journal(candidate.checked, given.database)
                journal.run.sweep_id, journal.run.sweep_point = sweep_id, candidate.settings
                hold(journal.provider)
                records.append(run_within(journal))
                given.tell(f"{number}/{len(order)}  {run_line(records[-1])}")
        checkpoint.forget()
    swept = summarise_sweep(records)
    if swept.points:
        create_table_artifact(point_rows(swept), "joinbench-sweep", f"Sweep {sweep_id[:8]}")
    return swept


def _is_settled(candidate: Candidate, turn: int, records: list[RunRecord]) -> bool:
    """Whether it has its run for this round, or could only fail again."""
    own = [record for record in records if record.sweep_point == candidate.settings]
    is_hopeless = any(
        record.fault in ("bad-input", "wrong-answer") or not_in_effect(record, candidate.settings)
        for record in own
    )
    return is_hopeless or sum(record.status == "completed" for record in own) > turn
