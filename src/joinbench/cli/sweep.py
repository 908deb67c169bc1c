"""`sweep` and `compare`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from joinbench.cli import common, outputs, specs
from joinbench.cli.common import AsJson, DatabaseUrl, print_json, tell
from joinbench.common.errors import BadInput

if TYPE_CHECKING:
    from joinbench.analysis.sweeps import Sweep
    from joinbench.many_runs.sweep import Candidate, Gating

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
    """Run a spec at several settings, in turns: scaling studies and A/B tests.

    It runs every combination, of which there may be 200, and checks them all first. Each run has a
    new cluster, and is in no series. A setting that fails is reported, and the rest go on.

    On a batch system the jobs are queued once and kept, so that all runs get the same nodes. Ask
    for a walltime that covers the sweep. Idle jobs end after 10 minutes. Settings that change a
    job's directives cannot share jobs.
    """
    from joinbench.many_runs.sweep import candidates
    from joinbench.spec.reading import read_values
    from joinbench.spec.validation import validate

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
    _show(swept := _measure(found, rounds, restart, db), as_json)
    raise typer.Exit(_exit_code(swept))


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A run's id, or a spec file.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    settings: specs.Settings = None,
    rounds: Rounds = 3,
    restart: Restart = False,
    max_slowdown: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE", help="Such as 5%. Exits 3 if B is slower still, 4 if unsure."
        ),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How long --max-slowdown may add rounds. Default: 30m."),
    ] = None,
    junit: outputs.JUnit = None,
    markdown: outputs.Markdown = None,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Compare two stored runs; or run two specs in turns, and compare those.

    With `--max-slowdown`, it runs at least three rounds. It then adds one at a time until it can
    tell, the budget is spent, or there are 100. Two stored runs have only their samples, which do
    not show the noise between runs.
    """
    from joinbench.analysis.gate import FEWEST_TIMES
    from joinbench.report import ci

    faults = outputs.path_faults({"--junit": junit, "--markdown": markdown})
    gating = _gating(max_slowdown, budget, faults)
    are_files = [Path(name).is_file() or bool(Path(name).suffix) for name in (first, second)]
    if any(are_files) != all(are_files):
        faults.append("Compare two runs or two spec files, not one of each.")
    for flag, given in {"--set": settings, "--budget": budget}.items():
        if given and not any(are_files):
            faults.append(f"{flag}: stored runs are compared as they are. Compare two spec files.")
    if faults:
        raise BadInput(*faults)
    if all(are_files):
        sides, rounds = (
            _sides(first, second, settings, db),
            max(rounds, FEWEST_TIMES * bool(gating)),
        )
        swept = _measure(sides, rounds, restart, db, gating)
    else:
        swept = _of_stored(first, second, db, gating)
    _show(swept, as_json)
    if not all(are_files):
        # A limit that a stored run missed was that run's verdict, and is not this command's.
        swept = replace(swept, missed_limits=[])
    outputs.write_for_ci(ci.of_comparison(swept), junit, markdown)
    raise typer.Exit(_exit_code(swept))


def _gating(max_slowdown: str | None, budget: str | None, faults: list[str]) -> "Gating | None":
    from joinbench.many_runs.sweep import Gating
    from joinbench.spec.units import parse_share

    if max_slowdown is None:
        faults += ["--budget: this is for --max-slowdown. Give that too."] if budget else []
        return None
    budget_s = common.budget_s(budget, faults)
    try:
        return Gating(parse_share(max_slowdown), budget_s)
    except ValueError as error:
        faults.append(f"--max-slowdown: {error}.")
        return None


def _sides(
    first: str, second: str, settings: list[str] | None, db: str | None
) -> "list[Candidate]":
    from joinbench.analysis.sweeps import SIDE
    from joinbench.many_runs.sweep import Candidate, one_off, refuse_idle_differences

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
    return sides


def _of_stored(first: str, second: str, db: str | None, gating: "Gating | None") -> "Sweep":
    from joinbench.analysis.summary import summarise
    from joinbench.analysis.sweeps import compare_runs

    database = common.stored_runs(db)
    before, after = (database.find(run_id) for run_id in (first, second))
    for run in map(summarise, (before, after)):
        if not any(result.samples_s for result in run.results):
            raise BadInput(f"Run {run.id[:8]} has no times to compare: it is {run.status}.")
    return compare_runs(before, after, gating.max_slowdown if gating else None)


def _measure(
    candidates: "list[Candidate]",
    rounds: int,
    restart: bool,
    db: str | None,
    gating: "Gating | None" = None,
) -> "Sweep":
    from joinbench.launch.in_process import launch_study
    from joinbench.orchestration.database import open_database
    from joinbench.orchestration.local import Local

    common.quieten_libraries()
    with common.resumable("sweep"), launch_study(open_database(db, tell), tell) as study:
        from joinbench.flows.sweep import sweep as flow

        launched = Local((study, candidates, gating))
        return flow(candidates[0].checked.spec, None, rounds, restart, launched)


def _show(swept: "Sweep", as_json: bool) -> None:
    from rich.console import Console

    from joinbench.report.terminal import print_sweep

    if as_json:
        print_json(swept)
    if not as_json or _exit_code(swept):
        print_sweep(Console(stderr=as_json), swept)


def _exit_code(swept: "Sweep") -> int:
    if swept.failures:
        return common.FAILED
    if swept.missed_limits or swept.gate == "fail":
        return common.LIMIT_MISSED
    return common.INCONCLUSIVE if swept.gate == "inconclusive" else common.FINE
