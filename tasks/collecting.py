"""The two steps of a collection."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from prefect import get_run_logger

from joinbench.common import progress
from joinbench.orchestration.context import task_of
from joinbench.single_run.retry import retried

if TYPE_CHECKING:
    from joinbench.sharing.importing import Imported
    from joinbench.store.database import Database

T = TypeVar("T")


def import_inbox(database: "Database", inbox: str) -> "list[Imported]":
    from joinbench.sharing.inbox import import_new

    logger, outcomes = get_run_logger(), []

    def work() -> None:
        for outcome in import_new(database, inbox):
            (logger.warning if outcome.error else logger.info)("%s", outcome)
            outcomes.append(outcome)

    with progress.told_to(lambda line: logger.info("%s", line)):
        _run("import new files", work)
    return outcomes


def publish(database: "Database", site: Path) -> None:
    from joinbench.report.html.site import publish_site

    logger = get_run_logger()
    for problem in _run("publish the site", lambda: publish_site(database, site)).problems:
        logger.warning("%s", problem)
    logger.info("The site is in %s", site)


def _run(name: str, work: Callable[[], T]) -> T:
    warn = get_run_logger().warning
    return retried(task_of(work, name), lambda cause: warn("%s is tried again: %s.", name, cause))
