"""`accept`."""

from pathlib import Path
from typing import Annotated

import typer

from joinbench.cli import outputs, specs
from joinbench.cli.common import AsJson, DatabaseUrl
from joinbench.cli.run import run_and_show
from joinbench.cli.specs import Settings, SpecFile, checked_spec, flag


def accept(
    spec: SpecFile = None,
    settings: Settings = None,
    address: specs.Address = None,
    workers: specs.Workers = None,
    device: specs.Device = None,
    soak: Annotated[str | None, flag("Repeat the tests for so long, such as 1h.", "TIME")] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Set each node against its first tracked acceptance.")
    ] = False,
    hosts: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write the suspects' hosts, one to a line.")
    ] = None,
    junit: outputs.JUnit = None,
    markdown: outputs.Markdown = None,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Test every worker alone and all at once, and name those that are slow, short or wrong."""
    flags = {
        "accept.enabled": True,
        "accept.soak": soak,
        "cluster.address": address,
        "cluster.workers": workers,
        "cluster.device": device,
        "track": track or None,
    }
    faults = outputs.path_faults({"--hosts": hosts, "--junit": junit, "--markdown": markdown})
    checked = checked_spec(spec, settings or [], flags, db, faults=faults)
    run_and_show(checked, db, as_json, junit=junit, markdown=markdown, hosts=hosts)
