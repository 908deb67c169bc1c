"""`runs` and `show`."""

from typing import Annotated

import typer

from joinbench.cli.common import AsJson, DatabaseUrl, print_json, stored_runs, tell


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="How many to list.")] = 50,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """List stored runs, newest first."""
    from dataclasses import asdict

    from rich.console import Console

    from joinbench.analysis.summary import summarise
    from joinbench.report.terminal import print_runs

    records = stored_runs(db).newest(limit + 1)
    found = [summarise(record) for record in records[:limit]]
    if as_json:
        bulky = ("links", "transfers", "readings")
        print_json([{k: v for k, v in asdict(run).items() if k not in bulky} for run in found])
    else:
        print_runs(Console(), found)
    if len(records) > limit:
        tell(f"These are the newest {limit}. Raise --limit for more.")


def show(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="A run's id, or the start of it.")],
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Show one stored run."""
    from rich.console import Console

    from joinbench.analysis.summary import summarise
    from joinbench.report.terminal import print_run

    run = summarise(stored_runs(db).find(run_id))
    if as_json:
        print_json(run)
    else:
        print_run(Console(), run)
