"""A metric: how often each worker's process gave up its core during a sample."""

from collections.abc import Callable

import psutil
from distributed import Worker

from joinbench import Metric


def start(worker: Worker) -> Callable[[], int]:
    def total() -> int:
        return sum(psutil.Process().num_ctx_switches())

    before = total()
    return lambda: total() - before


METRIC = Metric("count", start, add=sum, heading="switches")
