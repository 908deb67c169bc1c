"""`export` and `import`."""

import sys
from datetime import datetime
from typing import Annotated, Literal

import typer

from joinbench.cli.common import BAD_INPUT, FINE, AsJson, DatabaseUrl, print_json, stored_runs, tell
from joinbench.common.errors import BadInput

Site = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Whose cluster it was, for runs that do not say."),
]


def export(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Of runs or sweeps. Default: every run."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file or an fsspec URL, packed if it ends in .gz. Default: stdout.",
        ),
    ] = None,
    form: Annotated[
        Literal["json", "csv", "parquet"] | None,
        typer.Option(
            "--format",
            help="json is for import; the others have a row per sample. Default: as PATH ends.",
        ),
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Only runs from this day on."),
    ] = None,
    site: Site = None,
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Take out the names of hosts and users.")
    ] = False,
    no_traces: Annotated[
        bool, typer.Option("--no-traces", help="Leave out task streams and profiles.")
    ] = False,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Write stored runs to a file, for another site or for analysis."""
    from joinbench.sharing import exporting

    output = None if output == "-" else output
    kind = form or exporting.format_of(output)
    if not output and kind != "json" and (as_json or (kind == "parquet" and sys.stdout.isatty())):
        raise BadInput(f"Name a file for the {kind} with -o.")
    _check(site)
    database = stored_runs(db)
    run_ids = exporting.chosen(database, ids or [], since and since.astimezone())
    done = exporting.export(
        database, run_ids, output, kind, site=site, anonymous=anonymous, traces=not no_traces
    )
    say = print if output and not as_json else tell
    say(f"{done.file or 'stdout'}: runs {done.runs:,}, samples {done.samples:,}.")
    if done.runs_without_site and kind == "json":
        tell(f"No site is named in {done.runs_without_site} of them. To share them, give --site.")
    if as_json and output:
        print_json({key: getattr(done, key) for key in ("file", "format", "runs", "samples")})


def import_files(
    locations: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Files, folders or fsspec URLs. - reads stdin."),
    ],
    site: Site = None,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Store results from elsewhere: joinbench's exports, dask-cuda's merges and Pangeo's CSVs.

    Text must be UTF-8, and may be packed as .gz. A file is checked whole before any of it is
    stored. A bad one adds nothing and makes the exit code 2, and the others are still imported.

    Importing twice adds nothing, and a run that was made here is never changed. If an import is
    stopped, the same command adds the rest.
    """
    from joinbench.sharing.importing import import_file, totals
    from joinbench.sharing.locations import named
    from joinbench.store.database import Database

    _check(site)
    if not (found := named(locations)):
        raise BadInput(f"There is no file to import in {', '.join(locations)}.")
    database, say, outcomes = Database(db), tell if as_json else print, []
    with database.adding_many():
        for file in found:
            outcomes.append(outcome := import_file(database, file, site))
            if outcome.error:
                tell(f"joinbench: {outcome.error} Nothing was added from it.")
            else:
                say(str(outcome))
    if as_json:
        print_json({**totals(outcomes), "files": outcomes})
    raise typer.Exit(BAD_INPUT if any(outcome.error for outcome in outcomes) else FINE)


def _check(site: str | None) -> None:
    from pydantic import TypeAdapter, ValidationError

    from joinbench.spec.units import Label

    try:
        TypeAdapter(Label | None).validate_python(site)
    except ValidationError:
        raise BadInput("--site must be one line of 1 to 200 characters.") from None
