"""`sweep` and `compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from joinbench.cli import common, specs
from joinbench.cli.common import AsJson, DatabaseUrl, print_json, tell
from joinbench.common.errors import BadInput

if TYPE_CHECKING:
    from joinbench.analysis.sweeps import Sweep
    from joinbench.studies.sweep import Candidate

Rounds = Annotated[int, typer.Option(min=1, max=100, help="Runs of each setting.")]
Restart = Annotated[bool, typer.Option("--restart", help="Do not resume an interrupted one.")]


def sweep(
    spec: specs.SpecFile = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=X,Y", help="A key of the spec, and its values. Repeatable."),
    ] = None,
    settings: specs.Settings = None,
    rows: specs.Rows = None,
    workers: specs.Workers = None,
    engine: specs.Engines = None,
    repeats: specs.Repeats = None,
    rounds: Rounds = 3,
    restart: Restart = False,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Run a spec at several settings, in turns: scaling studies and A/B tests."""
    from joinbench.spec.reading import read_values
    from joinbench.spec.validation import validate
    from joinbench.studies.sweep import candidates

    flags = specs.short_forms(rows, workers, engine, repeats)
    given, faults = specs.given_spec(spec, settings or [], flags, db)
    written, refused = validate({"vary": given.get("vary", {})})
    faults += [f"{key}: {why}" for key, why in refused.items()]
    asked: dict[str, list[Any]] = {}
    for text in vary or ():
        try:
            key, values = read_values(text)
            asked.setdefault(key, []).extend(values)
        except BadInput as error:
            faults += error.args
    if faults:
        raise BadInput(*faults)
    found = candidates(given, written.vary | asked)
    _finish(_measure(found, rounds, restart, db), as_json)


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A run's id, or a spec file.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    settings: specs.Settings = None,
    rounds: Rounds = 3,
    restart: Restart = False,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Compare two stored runs; or run two specs in turns, and compare those."""
    from joinbench.analysis.sweeps import SIDE
    from joinbench.studies.sweep import Candidate, one_off, refuse_idle_differences

    are_files = [Path(name).is_file() or bool(Path(name).suffix) for name in (first, second)]
    if not any(are_files):
        if settings:
            raise BadInput("--set: a stored run cannot be changed. Compare two spec files.")
        _show(_of_stored(first, second, db), as_json)
        return
    if not all(are_files):
        raise BadInput("Compare two runs or two spec files, not one of each.")
    sides = []
    for side, name in (("A", first), ("B", second)):
        given, faults = specs.given_spec(Path(name), settings or [], {}, db)
        if faults:
            raise BadInput(*faults)
        try:
            sides.append(Candidate({SIDE: side}, one_off(given, {})))
        except BadInput as error:
            raise BadInput(*(f"{name}: {fault}" for fault in error.args)) from None
    refuse_idle_differences(sides)
    _finish(_measure(sides, rounds, restart, db), as_json)


def _of_stored(first: str, second: str, db: str | None) -> "Sweep":
    from joinbench.analysis.summary import summarise
    from joinbench.analysis.sweeps import compare_runs

    database = common.stored_runs(db)
    records = [database.find(run_id) for run_id in (first, second)]
    for run in map(summarise, records):
        if not any(result.samples_s for result in run.results):
            raise BadInput(f"Run {run.id[:8]} has no times to compare: it is {run.status}.")
    return compare_runs(*records)


def _measure(candidates: "list[Candidate]", rounds: int, restart: bool, db: str | None) -> "Sweep":
    from joinbench.orchestration.database import open_database
    from joinbench.orchestration.launch import launch_study
    from joinbench.orchestration.local import Local

    common.quieten_libraries()
    with common.resumable("sweep"), launch_study(open_database(db, tell), tell) as study:
        from joinbench.flows.sweep import sweep as flow

        return flow(candidates[0].checked.spec, None, rounds, restart, Local((study, candidates)))


def _show(swept: "Sweep", as_json: bool) -> None:
    from rich.console import Console

    from joinbench.report.terminal import print_sweep

    if as_json:
        print_json(swept)
    if not as_json or swept.failures or swept.missed_limits:
        print_sweep(Console(stderr=as_json), swept)


def _finish(swept: "Sweep", as_json: bool) -> None:
    _show(swept, as_json)
    if swept.failures or swept.missed_limits:
        raise typer.Exit(common.FAILED if swept.failures else common.LIMIT_MISSED)
