"""`tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from joinbench.cli.common import (
    FAILED,
    AsJson,
    DatabaseUrl,
    budget_s,
    print_json,
    quieten_libraries,
    resumable,
    tell,
)
from joinbench.cli.specs import Settings, SpecFile, checked_spec

if TYPE_CHECKING:
    from joinbench.many_runs.tuning.study import Unit


def tune(
    spec: SpecFile = None,
    settings: Settings = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long to search. Default: 30m.")
    ] = None,
    worker_hours: Annotated[
        float | None, typer.Option(metavar="HOURS", help="A budget in worker-hours instead.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the settings.")
    ] = Path("tuned"),
    restart: Annotated[
        bool, typer.Option("--restart", help="Do not resume an interrupted search.")
    ] = False,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Find faster Dask settings for a join or a job by measuring, and write them out.

    It varies the partitions, the shuffle, the allocator, processes against threads, the protocol,
    and a GPU's pool and spill limit. On an attached cluster only the first two vary. TPC-H and your
    own job keep their partitions. UCX is tried only if `cluster.security` is false.

    It starts from a plain merge, unless the spec's first engine is not Dask's, or the tables have
    lists, structs or maps. It writes spec.yaml, dask.yaml and cluster.py, and replaces only files
    that it wrote.
    """
    from joinbench.launch.in_process import launch_study
    from joinbench.many_runs.tuning import exports
    from joinbench.orchestration.database import open_database
    from joinbench.orchestration.local import Local
    from joinbench.report.tuning import verdict
    from joinbench.spec import Spec

    faults: list[str] = []
    amount, unit = _budget(budget, worker_hours, faults)
    checked = checked_spec(spec, settings or [], {}, db, faults=faults)
    exports.check_folder(output)
    quieten_libraries()
    with resumable("search"), launch_study(open_database(db, tell), tell) as study:
        from joinbench.flows.tune import tune as flow

        tuned = flow(checked.spec, amount, unit, restart, Local((study, checked)))
    say = tell if as_json else print
    say(verdict(tuned))
    if tuned.has_settings:
        written = exports.write(Spec.model_validate(tuned.spec), output)
        say(f"Wrote {', '.join(map(str, written))}.")
    else:
        say(f"No settings were written to {output}.")
    if as_json:
        print_json(tuned)
    if tuned.verdict == "untested":
        raise typer.Exit(FAILED)


def _budget(time: str | None, hours: float | None, faults: list[str]) -> "tuple[float, Unit]":
    if hours is not None:
        if time is not None or not 0 < hours < 1e9:
            faults.append("--worker-hours: give a number above 0, and no --budget.")
        return hours, "worker-hours"
    return budget_s(time, faults), "seconds"
