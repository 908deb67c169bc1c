"""The command line. Commands import what they need as they run, so that ``--help`` is quick."""

import atexit
import gc
import os
import signal

import typer

from joinbench.cli import (
    accept,
    check,
    cleanup,
    history,
    plan,
    record,
    report,
    run,
    serve,
    sharing,
    sweep,
    tune,
)
from joinbench.cli.common import BAD_INPUT, complain, show_progress
from joinbench.common import signals
from joinbench.common.errors import BadInput

app = typer.Typer(
    help="Time a distributed join on Dask, check its answer, and say where the time went.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks show local variables, which may hold a database's password.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command(context_settings=record.SETTINGS)(record.record)
app.command()(accept.accept)
app.command()(history.runs)
app.command()(history.show)
app.command()(report.report)
app.command()(sweep.sweep)
app.command()(sweep.compare)
app.command()(plan.plan)
app.command()(tune.tune)
app.command()(check.check)
app.command()(sharing.export)
app.command("import")(sharing.import_files)
app.command()(serve.serve)
app.command()(cleanup.cleanup)


def main() -> None:
    # Prefect's and Dask's logs would bury the screen. Prefect's still reach its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    # UCX logs on stdout, which is for results, and complains of a setting that ucxx itself makes.
    os.environ.setdefault("UCX_LOG_FILE", "stderr")
    os.environ.setdefault("UCX_WARN_UNUSED_ENV_VARS", "n")
    # Most of a command's objects come from imports and live for good. With Python's defaults,
    # looking for garbage among them takes a fifth of the start, and a second at the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    show_progress()
    try:
        with signals.interruptible():
            app(prog_name="joinbench")
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except BadInput as error:
        complain(error.args)
        raise SystemExit(BAD_INPUT) from None
