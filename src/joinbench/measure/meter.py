"""What only a worker sees of a sample: its metrics and its profile."""

from collections import Counter
from collections.abc import Set
from time import time
from typing import Any, NamedTuple, cast

from dask.typing import Key
from distributed import Worker, WorkerPlugin

from joinbench.internals.distributed import threads_of, transfers_since
from joinbench.internals.python import guard_profilers, unguard_profilers
from joinbench.measure.metrics import METRICS
from joinbench.measure.profiler import Profiler, TaskProfile
from joinbench.measure.readers import Reading, counter, p2p_send_s, radix_total


class Readout(NamedTuple):
    threads: int
    figures: dict[str, Any]
    p2p_send_s: float
    matched_bytes: int
    """What tasks took from the radix join's P2P, which Dask does not count as their input."""
    tasks: dict[Key, TaskProfile]
    """Of every client, as is all else here."""
    transfers: dict[Key, tuple[int, float]]
    """By result: the bytes that were served, and the seconds of fetching."""

    def seconds_in(self, keys: Set[Key]) -> float:
        return sum((task.seconds for key, task in self.tasks.items() if key in keys), 0.0)

    def profile(self) -> Counter[str]:
        stacks: Counter[str] = Counter()
        for task in self.tasks.values():
            stacks.update(task.stacks)
        return stacks

    def without(self, others: Set[Key]) -> "Readout":
        """Less what the tasks and results of these keys took, as far as that can be told."""
        moved = [each for key, each in self.transfers.items() if key in others]
        taken = {
            "cpu_s": sum(task.cpu_s for key, task in self.tasks.items() if key in others),
            "transfer_bytes": sum(size_bytes for size_bytes, _ in moved),
            "transfer_s": sum(seconds for _, seconds in moved),
        }
        left = {name: max(self.figures[name] - part, 0) for name, part in taken.items()}
        tasks = {key: task for key, task in self.tasks.items() if key not in others}
        return self._replace(figures=self.figures | left, tasks=tasks)


class Meter(WorkerPlugin):
    """A plugin, so that a sample that is cut short still leaves the worker as it was."""

    def __init__(self) -> None:
        self._readings: dict[str, Reading] = {}
        self._profiler: Profiler | None = None

    @staticmethod
    def name_of(prefix: str) -> str:
        return f"{prefix}-meter"

    def setup(self, worker: Worker) -> None:
        guard_profilers()

    def start(self, worker: Worker, device: str) -> None:
        self._end()
        self._began_at, self._device = time(), device
        for name, metric in METRICS.items():
            if metric.read and metric.device in (None, device):
                self._readings[name] = metric.read(worker)
        self._sending_s = counter(p2p_send_s)(worker)
        self._matched_bytes = counter(lambda each: radix_total(each, "matched", "bytes"))(worker)
        self._profiler = Profiler(worker)

    def stop(self, worker: Worker) -> Readout:
        sending_s = self._sending_s() or 0
        figures, profiler = self._end()
        if self._device == "gpu":
            from joinbench.measure.gpu import gpu_health

            figures["gpu_health"] = gpu_health()
        tasks = profiler.tasks() if profiler else {}
        transfers = transfers_since(worker, self._began_at)
        matched_bytes = int(self._matched_bytes() or 0)
        return Readout(threads_of(worker), figures, sending_s, matched_bytes, tasks, transfers)

    def teardown(self, worker: Worker) -> None:
        unguard_profilers()
        self._end()

    def _end(self) -> tuple[dict[str, Any], Profiler | None]:
        if profiler := self._profiler:
            profiler.stop()
        readings, self._readings, self._profiler = self._readings, {}, None
        return {name: METRICS[name].number(read()) for name, read in readings.items()}, profiler


def start(prefix: str, device: str, dask_worker: Worker) -> None:
    cast(Meter, dask_worker.plugins[Meter.name_of(prefix)]).start(dask_worker, device)


def stop(prefix: str, dask_worker: Worker) -> Readout:
    return cast(Meter, dask_worker.plugins[Meter.name_of(prefix)]).stop(dask_worker)
