"""From a spec file, ``--set`` and the short flags to a checked spec."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from joinbench.common.errors import BadInput

if TYPE_CHECKING:
    from joinbench.single_run.preflight import Checked

SpecFile = Annotated[
    Path | None, typer.Argument(metavar="[SPEC]", help="A YAML file. Every key has a default.")
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set any key of the spec.")
]


def flag(help: str, metavar: str, panel: str = "Short forms of --set") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


Rows = Annotated[str | None, flag("Rows of the larger table, such as 2e6.", "COUNT")]
Workers = Annotated[str | None, flag("Workers to start, or to wait for.", "COUNT")]
Engines = Annotated[
    list[str] | None,
    flag("Such as dask, radix, duckdb or polars. Repeatable.", "NAME"),
]
Device = Annotated[str | None, flag("auto, cpu or gpu.", "NAME")]
Address = Annotated[str | None, flag("Attach to this running scheduler.", "URL")]
Repeats = Annotated[str | None, flag("Samples of each engine.", "COUNT")]


def short_forms(rows: Rows, workers: Workers, engines: Engines, repeats: Repeats) -> dict[str, Any]:
    return {
        "workload.rows": rows,
        "cluster.workers": workers,
        "workload.engines": engines and ",".join(engines),
        "repeats": repeats,
    }


def checked_spec(
    path: Path | None,
    settings: list[str],
    flags: dict[str, Any],
    db: str | None,
    *,
    dry_run: bool = False,
    faults: Sequence[str] = (),
) -> "Checked":
    """`faults` were found earlier."""
    from joinbench.single_run.preflight import check

    given, own_faults = given_spec(path, settings, flags, db)
    return check(given, [*faults, *own_faults], dry_run=dry_run)


def given_spec(
    path: Path | None, settings: list[str], flags: dict[str, Any], db: str | None
) -> tuple[dict[str, Any], list[str]]:
    """Unchecked, with the faults so far. `flags` maps spec keys to their short forms' values."""
    from joinbench.spec.reading import read_file, read_setting, with_changes
    from joinbench.store.connect import database_url

    given, faults = read_file(path) if path else {}, list[str]()
    changes = []
    for setting in settings:
        try:
            changes.append(read_setting(setting))
        except BadInput as error:
            faults += error.args
    changes += [(key, value) for key, value in flags.items() if value is not None]
    try:
        database_url(db)
    except BadInput as error:
        faults += error.args
    return with_changes(given, changes), faults
