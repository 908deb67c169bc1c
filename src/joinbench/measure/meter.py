"""What only a worker sees of a sample: its metrics and its profile."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dask.utils import key_split
from distributed import Worker, WorkerPlugin

from joinbench.measure.metrics import METRICS
from joinbench.measure.readers import Reading, counter, p2p_send_s


class Readout(NamedTuple):
    threads: int
    figures: dict[str, Any]
    cpu_s: float
    p2p_send_s: float
    profile: dict[str, int]


class Meter(WorkerPlugin):
    """A plugin, so that a sample that is cut short still leaves the worker as it was."""

    def __init__(self) -> None:
        self._readings: dict[str, Reading] = {}

    @staticmethod
    def name_of(prefix: str) -> str:
        return f"{prefix}-meter"

    def start(self, worker: Worker, device: str) -> None:
        self.teardown(worker)
        worker.cycle_profile()
        self._last_profile, self._device = worker.profile_keys_history[-1], device
        for name, metric in METRICS.items():
            if metric.read and metric.device in (None, device):
                self._readings[name] = metric.read(worker)
        self._cpu_s = counter(lambda _: time.process_time())(worker)
        self._sending_s = counter(p2p_send_s)(worker)

    def stop(self, worker: Worker) -> Readout:
        cpu_s, sending_s = self._cpu_s() or 0, self._sending_s() or 0
        figures = self.teardown(worker)
        if self._device == "gpu":
            from joinbench.measure.gpu import gpu_health

            figures["gpu_health"] = gpu_health()
        return Readout(worker.state.nthreads, figures, cpu_s, sending_s, self._profile(worker))

    def teardown(self, worker: Worker) -> Any:
        readings, self._readings = self._readings, {}
        return {name: METRICS[name].number(read()) for name, read in readings.items()}

    def _profile(self, worker: Worker) -> dict[str, int]:
        worker.cycle_profile()
        # The task that hosts the clock is only waiting.
        hosts = {key_split(task.key) for task in worker.state.long_running}
        stacks: Counter[str] = Counter()
        for cycle in reversed(worker.profile_keys_history):
            if cycle is self._last_profile:
                break
            for task, tree in cycle[1].items():
                if task not in hosts:
                    stacks.update(dict(_fold(tree, task)))
        return dict(stacks)


def start(prefix: str, device: str, dask_worker: Worker) -> None:
    _find(prefix, dask_worker).start(dask_worker, device)


def stop(prefix: str, dask_worker: Worker) -> Readout:
    return _find(prefix, dask_worker).stop(dask_worker)


def _find(prefix: str, worker: Worker) -> Meter:
    meter = worker.plugins[Meter.name_of(prefix)]
    assert isinstance(meter, Meter)
    return meter


def _fold(tree: dict[str, Any], stack: str) -> Iterator[tuple[str, int]]:
    """Dask's profile tree as call stacks, each with the samples that ended in it."""
    children = tree["children"].values()
    if own := tree["count"] - sum(child["count"] for child in children):
        yield stack, own
    for child in children:
        where = child["description"]
        file = "/".join(Path(where["filename"]).parts[-2:])
        line = child["identifier"].rpartition(";")[2]
        yield from _fold(child, f"{stack};{where['name']} ({file}:{line})")
