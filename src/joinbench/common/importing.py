"""Imports are most of a short run: four processes each load Dask, pandas or Prefect."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """What is imported lives for good, and looking for garbage in it takes a fifth of the time.

    Only for processes of our own. It also spares a worker's later collections Prefect's objects.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def needed_by_tasks(runner: str | None) -> list[str]:
    """What a cluster will import to unpickle a run's tasks, which it can do as it boots."""
    return ["dask.dataframe", *([] if runner == "driver" else ["joinbench.flows.benchmark"])]
