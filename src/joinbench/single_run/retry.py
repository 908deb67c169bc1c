"""The one way in which anything is tried again.

Prefect's own retries would not do. They die with the worker that hosts the task, and the flow,
which keeps the record, never hears of the tries that failed.
"""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from joinbench.common import signals
from joinbench.common.errors import JoinbenchError, WorkerLost
from joinbench.single_run.causes import cause_of

T = TypeVar("T")
PAUSES_S = (1, 1)
"""Before each further try."""


def retried(
    attempt: Callable[[], T],
    on_retry: Callable[[str], object],
    lost: str = "A worker was lost",
    pauses_s: Sequence[float] = PAUSES_S,
) -> T:
    """`on_retry` is given each failure's cause, to record. `lost` words one by workers alone."""
    errors: list[Exception] = []
    while True:
        signals.raise_lost()
        try:
            return attempt()
        except Exception as error:
            signals.raise_lost()
            # A fault that joinbench can explain, such as bad input, would only come back.
            if isinstance(error, JoinbenchError) and not isinstance(error, WorkerLost):
                raise
            errors.append(error)
        if len(errors) > len(pauses_s):
            raise _given_up(errors, lost)
        time.sleep(pauses_s[len(errors) - 1])
        on_retry(cause_of(errors[-1]))


def _given_up(errors: list[Exception], lost: str) -> Exception:
    tries = f"in each of {len(errors)} tries: {'; '.join(dict.fromkeys(map(cause_of, errors)))}."
    if others := [error for error in errors if not isinstance(error, WorkerLost)]:
        others[-1].add_note(f"It failed {tries}")
        return others[-1]
    return JoinbenchError(
        f"{lost} {tries} That is most often a lack of memory: "
        "use fewer rows, more partitions or more memory."
    )
