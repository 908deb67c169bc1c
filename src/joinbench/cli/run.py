"""`run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from joinbench.cli import common, outputs, specs
from joinbench.cli.common import AsJson, DatabaseUrl, print_json, tell
from joinbench.cli.specs import Settings, SpecFile, checked_spec, flag
from joinbench.common import signals

if TYPE_CHECKING:
    from joinbench.analysis.summary import Run
    from joinbench.single_run.preflight import Checked


_OWN = "Your own data"


def run(
    spec: SpecFile = None,
    settings: Settings = None,
    rows: specs.Rows = None,
    workers: specs.Workers = None,
    engine: specs.Engines = None,
    repeats: specs.Repeats = None,
    device: specs.Device = None,
    protocol: Annotated[
        str | None, flag("tcp, or ucx with cluster.security false.", "NAME")
    ] = None,
    address: specs.Address = None,
    left: Annotated[
        str | None, flag("Parquet or CSV: file, folder, glob, URL.", "PATH", _OWN)
    ] = None,
    right: Annotated[str | None, flag("The other table.", "PATH", _OWN)] = None,
    on: Annotated[list[str] | None, flag("Key columns. Repeatable, or a,b.", "NAME", _OWN)] = None,
    left_on: Annotated[
        list[str] | None, flag("In place of --on: the left table's keys.", "NAME", _OWN)
    ] = None,
    right_on: Annotated[
        list[str] | None, flag("The right table's, in the same order.", "NAME", _OWN)
    ] = None,
    how: Annotated[str | None, flag("inner, left, right or outer.", "NAME", _OWN)] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifest or job script; start nothing.")
    ] = False,
    dask_report: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Also write Dask's own performance report, as HTML."),
    ] = None,
    junit: outputs.JUnit = None,
    markdown: outputs.Markdown = None,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Provision a cluster, time a join on it, check the answer, and store the run.

    Flags beat `--set`, which beats the spec. `--dask-report` runs one more join, which is not
    counted. It needs the extra `dask-report`, on the scheduler too.
    """
    from joinbench.common.extras import missing_extra

    flags = {
        **specs.short_forms(rows, workers, engine, repeats),
        "cluster.device": device,
        "cluster.protocol": protocol,
        "cluster.address": address,
        "workload.files.left": left,
        "workload.files.right": right,
        "workload.files.keys": on and ",".join(on),
        "workload.files.left_keys": left_on and ",".join(left_on),
        "workload.files.right_keys": right_on and ",".join(right_on),
        "workload.how": how,
    }
    paths = {"--dask-report": dask_report, "--junit": junit, "--markdown": markdown}
    faults = missing_extra("--dask-report", "dask-report", "bokeh") if dask_report else []
    faults += outputs.path_faults(paths)
    checked = checked_spec(spec, settings or [], flags, db, dry_run=dry_run, faults=faults)
    if dry_run:
        _print_dry_run(checked, as_json)
    else:
        run_and_show(checked, db, as_json, junit=junit, markdown=markdown, dask_report=dask_report)


def run_and_show(
    checked: "Checked",
    db: str | None,
    as_json: bool,
    *,
    junit: Path | None,
    markdown: Path | None,
    dask_report: Path | None = None,
    hosts: Path | None = None,
) -> NoReturn:
    from contextlib import suppress

    from rich.console import Console

    from joinbench.analysis.summary import summarise
    from joinbench.launch.in_process import launch
    from joinbench.orchestration.database import open_database
    from joinbench.report import ci
    from joinbench.report.acceptance import suspect_hosts
    from joinbench.report.progress import RunProgress
    from joinbench.report.terminal import print_run
    from joinbench.single_run.journal import Journal

    common.quieten_libraries()
    database = open_database(db, tell)
    with signals.held():
        with RunProgress(Console(stderr=True)) as progress:
            journal = Journal(checked, database, progress)
            journal.dask_report = dask_report
            with suppress(KeyboardInterrupt, SystemExit):
                launch(journal, tell)
        result = summarise(journal.run)
        if as_json:
            print_json(result)
        if not as_json or result.error or result.missed_limits:
            print_run(Console(stderr=as_json), result)
        outputs.write_for_ci(ci.of_run(result), junit, markdown)
        outputs.write(hosts, lambda: "".join(f"{h}\n" for h in suspect_hosts(result)).encode())
        # A signal during teardown leaves the run completed, and must still stop a script's loop.
        raise typer.Exit(common.FAILED if signals.take() else _exit_code(result))


def _print_dry_run(checked: "Checked", as_json: bool) -> None:
    from joinbench.clusters.base import Owner, get_provider

    spec = checked.spec
    rendered = get_provider(spec.cluster.provider)(spec.cluster, Owner(name=spec.name)).render()
    if as_json:
        print_json({"spec": spec, "rendered": rendered})
    else:
        print(rendered, end="")


def _exit_code(run: "Run") -> int:
    if run.status == "completed" or (run.status == "failed" and run.suspects):
        return common.LIMIT_MISSED if run.missed_limits else common.FINE
    return common.BAD_INPUT if run.fault == "bad-input" else common.FAILED
