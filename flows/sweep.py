"""A sweep: the same benchmark at several settings, in turns."""

from contextlib import nullcontext
from time import monotonic
from typing import Any
from uuid import uuid4

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from joinbench.analysis.sweeps import MOST_ROUNDS, Sweep, summarise_sweep
from joinbench.clusters.batch.pool import pooling_jobs
from joinbench.flows.study import Study, run_within
from joinbench.many_runs.checkpoint import Checkpoint
from joinbench.many_runs.sweep import Candidate, Gating, candidates, is_done, turns
from joinbench.orchestration import stopping
from joinbench.orchestration.local import Local
from joinbench.orchestration.progress import ProgressBar
from joinbench.report.sweeps import run_line, sweep_markdown
from joinbench.spec import Spec


@flow(name="joinbench sweep", flow_run_name="sweep {spec.name}", persist_result=False)
@stopping.flow_body()
def sweep(
    spec: Spec,
    vary: dict[str, list[Any]] | None = None,
    rounds: int = 3,
    restart: bool = False,
    launched: Local[tuple[Study, list[Candidate], Gating | None]] | None = None,
) -> Sweep:
    """Run a spec with every combination of some keys' values, and compare the times.

    Args:
        spec: The benchmark.
        vary: Dotted keys of the spec, each with its values, such as {"cluster.workers": [1, 2]}.
        rounds: How many runs to make of each combination.
        restart: Do not resume an interrupted sweep.
        launched: Leave this out. It is how a command passes on what it has checked.
    """
    given = spec.model_dump(mode="json")
    study, points, gating = (
        launched.value
        if launched
        else (Study.in_flow(), candidates(given, vary or spec.vary), None)
    )
    order = turns(len(points), MOST_ROUNDS if gating else rounds)
    bar, starts_s = ProgressBar(rounds * len(points)), list[float]()
    specs = [each.checked.spec for each in points]
    identity = " ".join([study.database.name, *(each.model_dump_json() for each in specs)])
    shown = bar.around_runs() if study.has_ui else nullcontext()
    with shown, Checkpoint("sweep", identity, str) as checkpoint:
        sweep_id = (not restart and checkpoint.read()) or uuid4().hex
        checkpoint.save(sweep_id)
        records = study.database.of_sweep(sweep_id)
        if records:
            study.tell(f"Resuming sweep {sweep_id[:8]}. To begin again, add --restart.")
        with pooling_jobs([each.cluster for each in specs], study.tell) as lend_jobs:
            for number, (turn, at) in enumerate(order, 1):
                if gating and len(starts_s) == turn:
                    starts_s.append(now_s := monotonic())
                    spent_s, round_s = now_s - starts_s[0], now_s - starts_s[turn - 1]
                    if turn >= rounds and not gating.wants_more(records, spent_s, round_s):
                        break
                candidate, planned = points[at], max(rounds, turn + 1) * len(points)
                if is_done(candidate, turn, records):
                    continue
                journal = study.journal(candidate.checked, bar)
                journal.run.sweep_id, journal.run.sweep_point = sweep_id, candidate.settings
                lend_jobs(journal.provider)
                records.append(run_within(journal))
                study.tell(f"{number}/{planned}  {run_line(records[-1])}")
        checkpoint.forget()
    swept = summarise_sweep(records, gating.max_slowdown if gating else None)
    if swept.points:
        create_markdown_artifact(sweep_markdown(swept), "joinbench-sweep", f"Sweep {sweep_id[:8]}")
    return swept
