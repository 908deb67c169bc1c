"""What all of the pipeline's tasks have in common."""

from typing import Any

from prefect.cache_policies import NO_CACHE

from joinbench.common.errors import JoinbenchError

RETRIES, RETRY_DELAY_S = 2, 1


def may_pass(error: object) -> bool:
    """A fault that joinbench can explain, such as bad input, would only come back."""
    return not isinstance(error, JoinbenchError)


# A measurement must never be answered from a cache, and results go to our own store.
ON_CLUSTER: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False, "retries": 0}
"""For a task that uses the measured cluster. The flow tries it again, in `flows.retrying`."""

STAGE: dict[str, Any] = ON_CLUSTER | {
    "retries": RETRIES,
    "retry_delay_seconds": RETRY_DELAY_S,
    "retry_condition_fn": lambda task, task_run, state: may_pass(state.data),
}
