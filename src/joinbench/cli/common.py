"""What the commands share: options, exit codes and ways to print."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from joinbench.common import progress, signals
from joinbench.common.errors import BadInput, JoinbenchError

if TYPE_CHECKING:
    from joinbench.store.database import Database

FINE, FAILED, BAD_INPUT, LIMIT_MISSED, INCONCLUSIVE = range(5)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        help="A SQLAlchemy URL. Default: JOINBENCH_DB, else SQLite in JOINBENCH_HOME.",
    ),
]


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def show_progress() -> None:
    # Not a `StreamHandler`: Rich stands in for stderr while it draws a spinner.
    progress.log.handlers = [progress.Telling(lambda line: tell(f"  {line}"))]
    progress.log.propagate = False
    progress.log.setLevel(logging.INFO)


def complain(faults: Sequence[str]) -> None:
    if len(faults) == 1:
        tell(f"joinbench: {faults[0]}")
    else:
        tell("\n  ".join([f"joinbench: {len(faults)} faults, so nothing was started.", *faults]))


def stored_runs(url: str | None) -> "Database":
    """For commands that add no run, which must not take a mistyped URL for a new database."""
    from joinbench.orchestration.database import open_database
    from joinbench.store.database import Database

    database = Database(url, create=False)
    return open_database(url, tell) if database.exists else database


@contextmanager
def resumable(what: str) -> Iterator[None]:
    """End a study that is stopped, or cannot go on, with a line and not a traceback."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        signals.take()
        tell(f"Stopped. The same command resumes the {what}.")
        raise typer.Exit(FAILED) from None
    except BadInput:
        raise
    except (JoinbenchError, ChildProcessError) as error:
        complain([str(error)])
        raise typer.Exit(FAILED) from None


def budget_s(text: str | None, faults: list[str], flag: str = "--budget") -> float:
    from pydantic import TypeAdapter, ValidationError

    from joinbench.spec.units import Seconds

    try:
        seconds: float = TypeAdapter(Seconds).validate_python(text or "30m")
    except ValidationError:
        faults.append(f"{flag}: write a time of up to 30 days, such as 90s, 20m or 2h.")
        return 0
    return seconds


def quieten_libraries() -> None:
    """Dask logs each lost connection with a traceback. A run says what matters in its own words."""
    import warnings

    import distributed  # noqa: F401 (it sets up its loggers as it is imported)

    warnings.simplefilter("ignore")
    for name in {"asyncio", *logging.root.manager.loggerDict}:
        if name.partition(".")[0] in ("asyncio", "distributed", "tornado"):
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [logging.NullHandler()], False


def print_json(document: object) -> None:
    import json

    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(document), indent=2))
