"""`check`."""

from pathlib import Path
from typing import Annotated

import typer

from joinbench.cli import outputs
from joinbench.cli.common import (
    BAD_INPUT,
    FINE,
    LIMIT_MISSED,
    AsJson,
    DatabaseUrl,
    print_json,
    stored_runs,
    tell,
)
from joinbench.common.errors import BadInput


def check(
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="SERIES", help="Take this series' slower time as usual. Repeatable."),
    ] = None,
    retire: Annotated[
        list[str] | None,
        typer.Option(metavar="SERIES", help="Expect no more runs of this series. Repeatable."),
    ] = None,
    own: Annotated[bool, typer.Option("--own", help="Leave out the imported series.")] = False,
    junit: outputs.JUnit = None,
    markdown: outputs.Markdown = None,
    prometheus: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write metrics, as Prometheus text.")
    ] = None,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Judge every tracked series. Exits 3 if one needs a look, and 2 if there is none."""
    from rich.console import Console

    from joinbench.analysis.history import RAISED
    from joinbench.report import ci
    from joinbench.report.prometheus import as_prometheus
    from joinbench.report.series import series_json
    from joinbench.report.terminal import print_series
    from joinbench.store.series import all_series, decide

    paths = {"--junit": junit, "--markdown": markdown, "--prometheus": prometheus}
    if faults := outputs.path_faults(paths):
        raise BadInput(*faults)
    database = stored_runs(db)
    if accept or retire:
        decide(database, accept=accept or [], retire=retire or [])
    found = [series for series in all_series(database) if not (own and series.imported)]
    if as_json:
        print_json(list(map(series_json, found)))
    else:
        print_series(Console(), found)
    outputs.write_for_ci(ci.of_series(found), junit, markdown)
    outputs.write(prometheus, lambda: as_prometheus(found))
    if not found:
        tell(
            f"joinbench: nothing was judged: no tracked run has ended in {database.name}. "
            "Runs with `track: true` make series, as joinbench serve's do."
        )
        raise typer.Exit(BAD_INPUT)
    raise typer.Exit(LIMIT_MISSED if any(each.status in RAISED for each in found) else FINE)
