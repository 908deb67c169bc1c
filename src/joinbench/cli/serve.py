"""`serve`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from joinbench.cli import common, specs
from joinbench.cli.common import DatabaseUrl, tell
from joinbench.common.errors import BadInput

if TYPE_CHECKING:
    from collections.abc import Mapping


def serve(
    spec: specs.SpecFile = None,
    settings: specs.Settings = None,
    cron: Annotated[
        str, typer.Option(metavar="SCHEDULE", help="When the nightly run starts, or off.")
    ] = "0 2 * * *",
    timezone: Annotated[
        str, typer.Option(metavar="ZONE", help="Of the schedule, such as Europe/Berlin.")
    ] = "UTC",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Of the UI, unless PREFECT_API_URL is set.")
    ] = 4200,
    collect: Annotated[
        str | None,
        typer.Option(metavar="INBOX", help="Every hour, import this folder's or bucket's exports."),
    ] = None,
    publish: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where --collect puts the static site.")
    ] = None,
    db: DatabaseUrl = None,
) -> None:
    """Run a spec every night, and other runs from Prefect's UI, until stopped.

    The spec is read once, so restart it after a change. It runs one run at a time, and nights that
    have queued up are run once. Stopping it cancels the run under way, and pauses the schedule.

    If PREFECT_API_URL is set, it uses that server. A second `serve` there would replace the first
    one's deployments.
    """
    import os
    from zoneinfo import available_timezones

    from joinbench.orchestration.database import open_database
    from joinbench.single_run.preflight import check
    from joinbench.store.recovery import trace_retention

    given, faults = specs.given_spec(spec, settings or [], {}, db)
    if timezone not in available_timezones():
        faults.append(f"--timezone: {timezone!r} is unknown. Write one such as Europe/Berlin.")
    if not cron.strip():
        faults.append("--cron: write a schedule such as '0 2 * * *', or off.")
    if bool(collect) != bool(publish):
        faults.append("--collect and --publish go together: give both.")
    checked = check(given, faults)
    if collect and publish:
        from joinbench.sharing.inbox import check_places

        check_places(collect, publish)
    trace_retention()
    open_database(db, tell)
    asked = {
        "spec": _as_given(checked.spec.model_dump(mode="json"), given),
        "cron": None if cron == "off" else cron,
        "timezone": timezone,
        "port": port,
        "collect": collect and {"inbox": collect, "site": publish},
    }
    # The database goes by the environment, since Prefect stores and shows parameters.
    _supervise(asked, {**os.environ, **({"JOINBENCH_DB": db} if db else {})})


def _as_given(read: Any, given: Any) -> Any:
    """Typed values, but only of the keys that were written: the others may follow from a change."""
    if not isinstance(read, dict) or not isinstance(given, dict):
        return read
    # The limits' units were written too, though not under that key.
    given = {"units": None, **given}
    return {key: _as_given(read[key], given[key]) for key in read if key in given}


def _supervise(asked: dict[str, Any], env: "Mapping[str, str]") -> None:
    import json

    from joinbench.common import home, signals
    from joinbench.common.child import SERVICE_GRACE_S, Child

    log = home.folder("serve") / "serve.log"
    # With PYTHONSAFEPATH, a file in the user's folder cannot stand in for a library in a run.
    env = {**env, "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING", "PYTHONSAFEPATH": "1"}
    with signals.held():
        service = Child("The service", "joinbench.launch.service", asked, env, log)
        try:
            with signals.interruptible():
                tell("Starting Prefect.")
                for news in map(json.loads, service.announcements()):
                    if news.get("bad"):
                        raise BadInput(news["error"])
                    if "error" in news:
                        common.complain([news["error"]])
                        raise typer.Exit(common.FAILED)
                    print(
                        *news["lines"], f"Log     {log}", "Ctrl-C stops it.", sep="\n", flush=True
                    )
        except (KeyboardInterrupt, SystemExit):
            tell("Stopping. A run that is under way is cancelled, and its cluster removed.")
            return
        finally:
            service.stop(SERVICE_GRACE_S)
            signals.take()
    common.complain([f"The service has ended by itself. See {log}"])
    raise typer.Exit(common.FAILED)
