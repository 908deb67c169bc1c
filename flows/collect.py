"""A service for a community: import what sites have dropped in an inbox, and republish."""

from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact

from joinbench.orchestration.database import open_database
from joinbench.sharing.importing import totals
from joinbench.sharing.inbox import check_places
from joinbench.store.database import Database
from joinbench.tasks.collecting import import_inbox, publish


@flow(name="joinbench collect", persist_result=False)
def collect(inbox: str, site: str) -> dict[str, Any]:
    """Import the new result files in a shared folder or bucket, and republish the site.

    Args:
        inbox: A folder or an fsspec URL, without credentials. Runs that name no site take the
            name of the first folder below it.
        site: The folder to write the static site to.
    """
    folder = check_places(inbox, site)
    open_database(None, get_run_logger().warning)
    database = Database()
    outcomes = import_inbox(database, inbox)
    refused = [outcome.error for outcome in outcomes if outcome.error]
    counts = {"files_read": len(outcomes), "files_refused": len(refused), **totals(outcomes)}
    # Strangers name the files, so names go to the log, which is never read as Markdown.
    create_table_artifact([counts], "joinbench-collected", "The log names each file.")
    publish(database, folder)
    return {**counts, "refused": refused}
