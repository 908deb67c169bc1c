"""`plan`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from joinbench.cli.common import BAD_INPUT, FINE, AsJson, DatabaseUrl, print_json, stored_runs, tell
from joinbench.common.errors import BadInput


def _flag(help: str, metavar: str, panel: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


_SHAPE = "Your nodes (default: ask sinfo) and data"
_LIKE = "Predict from a run"
_NOTHING = "Give a FILE to check, --data-size for a proposal, or --like for a prediction."
_MOST_SCALE = 10**6


def plan(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="A spec, a dask-jobqueue YAML file or a batch script."
        ),
    ] = None,
    workers: Annotated[str | None, _flag("Plan for scale(COUNT).", "COUNT")] = None,
    section: Annotated[
        str | None, _flag("The batch system, if the YAML has several or there is no FILE.", "NAME")
    ] = None,
    node_cores: Annotated[str | None, _flag("Cores of one node.", "COUNT", _SHAPE)] = None,
    node_memory: Annotated[str | None, _flag("Its memory, such as 256GB.", "SIZE", _SHAPE)] = None,
    node_gpus: Annotated[str | None, _flag("Its GPUs.", "COUNT", _SHAPE)] = None,
    node_disk: Annotated[str | None, _flag("Its free disk to spill to.", "SIZE", _SHAPE)] = None,
    data_size: Annotated[
        str | None, _flag("Both tables, in memory. Asks for a proposal.", "SIZE", _SHAPE)
    ] = None,
    like: Annotated[str | None, _flag("A stored run, recording or sweep.", "ID", _LIKE)] = None,
    scale: Annotated[str | None, _flag("Times its data. Default: 1.", "FACTOR", _LIKE)] = None,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Explain and check cluster settings, propose some, or size a job. Starts nothing.

    A file may have 256 KiB. A script is read and never run. What only the running script could know
    is null, with a note that names the line. An error in the settings makes the exit code 2.
    """
    if like is not None:
        if any((file, section, node_cores, node_memory, node_gpus, node_disk, data_size)):
            raise BadInput("--like takes only --scale and --workers: the run has all the rest.")
        _predict(like, scale, workers, as_json, db)
        return
    from rich.console import Console

    from joinbench.advisor.explain import explain
    from joinbench.advisor.resources.nodes import Node
    from joinbench.report.plan import print_plan

    faults = [] if file or data_size else [_NOTHING]
    faults += ["--scale: this is for --like. Give that too."] if scale else []
    wanted = _number("--workers", workers, 1, 10**6, faults)
    node = Node(
        _number("--node-cores", node_cores, 1, 10**4, faults),
        _size("--node-memory", node_memory, faults),
        _number("--node-gpus", node_gpus, 0, 10**3, faults),
        disk_bytes=_size("--node-disk", node_disk, faults),
    )
    data_bytes = _size("--data-size", data_size, faults)
    if faults:
        raise BadInput(*faults)
    found = explain(file, workers=wanted, section=section, node=node, data_bytes=data_bytes)
    errors = [finding for finding in found.findings if finding.severity == "error"]
    if as_json:
        print_json(found)
    else:
        print_plan(Console(), found)
    for finding in errors if as_json else ():
        tell(f"joinbench: {finding.setting}: {finding.message}")
    if errors and not as_json:
        settings = ", ".join(dict.fromkeys(finding.setting for finding in errors))
        tell(f"joinbench: this cannot run. Change {settings}.")
    raise typer.Exit(BAD_INPUT if errors else FINE)


def _predict(
    like: str, scale: str | None, workers: str | None, as_json: bool, db: str | None
) -> None:
    from rich.console import Console

    from joinbench.advisor.prediction import forecast
    from joinbench.analysis.results import is_recording
    from joinbench.report.terminal import print_forecast

    factor, faults = 0.0, [] if like.strip() else ["--like: give the id of a run or a sweep."]
    with suppress(ValueError):
        factor = float((scale or "1").lower().removesuffix("x"))
    if not 1 / _MOST_SCALE <= factor <= _MOST_SCALE:
        faults.append(f"--scale: write a number above 0 and up to {_MOST_SCALE:,}, such as 10.")
    wanted = _number("--workers", workers, 1, 10**6, faults)
    if faults:
        raise BadInput(*faults)
    database = stored_runs(db)
    kind, whole_id = database.run_or_sweep(like)
    records = database.of_sweep(whole_id) if kind == "sweep" else database.records_of([whole_id])
    if is_recording(records[0].spec):
        records = [database.find(whole_id, traces=True)]
    found = forecast(whole_id, records, factor, wanted)
    if as_json:
        print_json(found)
    else:
        print_forecast(Console(), found)


def _number(flag: str, text: str | None, least: int, most: int, faults: list[str]) -> int | None:
    from pydantic import TypeAdapter

    from joinbench.spec.units import Count

    if text is None:
        return None
    with suppress(ValueError):
        if least <= (number := TypeAdapter(Count).validate_python(text)) <= most:
            return number
    faults.append(f"{flag}: write a whole number from {least} to {most:,}.")
    return None


def _size(flag: str, text: str | None, faults: list[str]) -> int | None:
    from joinbench.advisor.quantities import dask_bytes

    if text is None:
        return None
    if (number_bytes := dask_bytes(text) or 0) < 2**20:
        faults.append(f"{flag}: write a number and a unit, such as 256GB, of at least 1MiB.")
    return number_bytes
