"""Keep tracebacks out of Prefect's logs, where a failure has been explained in words."""

import logging

from prefect.exceptions import FailedRun

from joinbench.common.errors import JoinbenchError


def hide_explained() -> None:
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_in_words)


def _in_words(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, JoinbenchError):
        record.exc_info = None
    # Prefect raises this after a flow has returned a failed state, and calls it unexpected.
    return not isinstance(error, FailedRun)
