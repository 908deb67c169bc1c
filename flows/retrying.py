"""The one way in which work on the measured cluster is tried again.

Prefect's own retries would not do. They die with the worker that hosts the task, and the flow,
which keeps the record, never hears of the tries that failed.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from joinbench.common.errors import JoinbenchError, WorkerLost
from joinbench.pipeline.journal import cause_of
from joinbench.tasks.policy import RETRIES, RETRY_DELAY_S, may_pass

T = TypeVar("T")


def retried(attempt: Callable[[], T], recover: Callable[[str], object], lost: str) -> T:
    """`recover` is given the cause before each new try. `lost` words a failure by workers alone."""
    errors: list[Exception] = []
    while True:
        try:
            return attempt()
        except Exception as error:
            if not (may_pass(error) or isinstance(error, WorkerLost)):
                raise
            errors.append(error)
        if len(errors) > RETRIES:
            raise _given_up(errors, lost)
        time.sleep(RETRY_DELAY_S)
        recover(cause_of(errors[-1]))


def _given_up(errors: list[Exception], lost: str) -> Exception:
    tries = f"in each of {len(errors)} tries: {'; '.join(dict.fromkeys(map(cause_of, errors)))}."
    if others := [error for error in errors if not isinstance(error, WorkerLost)]:
        others[-1].add_note(f"It failed {tries}")
        return others[-1]
    return JoinbenchError(
        f"{lost} {tries} That is most often a lack of memory: "
        "use fewer rows, more partitions or more memory."
    )
