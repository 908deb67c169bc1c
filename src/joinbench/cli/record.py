"""`record`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from joinbench.cli import common
from joinbench.cli.common import DatabaseUrl, print_json, tell
from joinbench.common import signals
from joinbench.common.errors import BadInput, JoinbenchError

if TYPE_CHECKING:
    from joinbench.measure.records import RunRecord

SETTINGS = {"allow_interspersed_args": False}
"""Whatever follows the script is the script's."""
_ENVIRONMENT = dict(os.environ)
"""As the user has it, before the command sets what it needs itself."""


def record(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="SCRIPT [ARGS]...", help="As after `python`.", show_default=False),
    ] = None,
    is_module: Annotated[bool, typer.Option("-m", help="SCRIPT is a module's name.")] = False,
    address: Annotated[
        str | None, typer.Option(metavar="URL", help="Record whatever runs on this scheduler.")
    ] = None,
    period: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="With --address: how long, as 10m.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Of the run. Default: the script's.")
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Add it to its series, which `check` judges.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the run on stdout, and the script's on stderr.")
    ] = False,
    db: DatabaseUrl = None,
) -> None:
    """Run a Dask script once, as it is, and say which of its lines took the time."""
    from joinbench.recording.names import checked_name
    from joinbench.recording.script import Script

    if bool(command) == bool(address) or bool(period) != bool(address):
        raise BadInput(
            "Give either a script, as in: joinbench record etl.py, or a cluster and a time, as "
            "in: joinbench record --address tcp://scheduler:8786 --for 10m"
        )
    if not command:
        _watch(
            str(address), str(period), checked_name(name or "cluster", "--name"), track, as_json, db
        )
        return
    if not is_module and not Path(command[0]).is_file():
        hint = " Leave out `python`." if Path(command[0]).name.startswith("python") else ""
        raise BadInput(f"There is no script {command[0]}.{hint}")
    name = checked_name(name or (command[0] if is_module else Path(command[0]).stem), "--name")
    stdout = sys.__stderr__.fileno() if as_json and sys.__stderr__ else None
    script = Script(["-m"] * is_module + command, _ENVIRONMENT, stdout=stdout)
    with script.given_signals():
        from joinbench.launch.recording import follow_script

        job = {"module" if is_module else "script": command[0]}
        stored, code = follow_script(script, job, name, track, db, tell)
        _print(stored, as_json, db, is_beside_output=True)
    raise typer.Exit(code)


def _watch(
    address: str, period: str, name: str, track: bool, as_json: bool, db: str | None
) -> None:
    from joinbench.clusters.attach import address_faults
    from joinbench.common.secrets import has_credentials
    from joinbench.launch.recording import watch

    faults = address_faults("--address", "" if has_credentials(address) else address)
    for_s = common.budget_s(period, faults, "--for")
    if faults:
        raise BadInput(*faults)
    common.quieten_libraries()
    try:
        stored = watch(address, for_s, name, track, db, tell)
    except BadInput:
        raise
    except JoinbenchError as error:
        common.complain([str(error)])
        raise typer.Exit(common.FAILED) from None
    with signals.held():
        _print(stored, as_json, db, is_beside_output=False)
    raise typer.Exit(common.FINE if stored.status == "completed" else common.FAILED)


def _print(stored: "RunRecord", as_json: bool, db: str | None, is_beside_output: bool) -> None:
    """Beside a script's own output, it leaves stdout to that."""
    from rich.console import Console

    from joinbench.analysis.summary import summarise
    from joinbench.report.terminal import print_run, print_series
    from joinbench.store.database import Database
    from joinbench.store.series import all_series

    try:
        if as_json:
            print_json(summarise(stored))
            return
        console = Console(stderr=is_beside_output)
        console.print()
        print_run(console, summarise(stored))
        with suppress(BadInput):
            found = all_series(Database(db)) if stored.track else []
            print_series(console, [s for s in found if s.nights[-1].run_id == stored.id])
    except Exception as error:
        # The script's exit code must still be ours.
        tell(f"joinbench: run {stored.id[:8]} cannot be shown: {type(error).__name__}.")
