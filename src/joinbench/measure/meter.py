"""What only a worker sees of a sample: its metrics and its profile."""

from typing import Any, NamedTuple, cast

from distributed import Worker, WorkerPlugin

from joinbench.internals.distributed import mark_profile, profile_since, threads_of
from joinbench.measure.metrics import METRICS
from joinbench.measure.readers import Reading, counter, p2p_send_s, radix_total


class Readout(NamedTuple):
    threads: int
    figures: dict[str, Any]
    p2p_send_s: float
    matched_bytes: int
    """What tasks took from the radix join's P2P, which Dask does not count as their input."""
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
        self._profile_mark, self._device = mark_profile(worker), device
        for name, metric in METRICS.items():
            if metric.read and metric.device in (None, device):
                self._readings[name] = metric.read(worker)
        self._sending_s = counter(p2p_send_s)(worker)
        self._matched_bytes = counter(lambda own: radix_total(own, "matched", "bytes"))(worker)

    def stop(self, worker: Worker) -> Readout:
        sending_s = self._sending_s() or 0
        figures = self.teardown(worker)
        if self._device == "gpu":
            from joinbench.measure.gpu import gpu_health

            figures["gpu_health"] = gpu_health()
        profile = profile_since(worker, self._profile_mark)
        matched_bytes = int(self._matched_bytes() or 0)
        return Readout(threads_of(worker), figures, sending_s, matched_bytes, profile)

    def teardown(self, worker: Worker) -> Any:
        readings, self._readings = self._readings, {}
        return {name: METRICS[name].number(read()) for name, read in readings.items()}


def start(prefix: str, device: str, dask_worker: Worker) -> None:
    cast(Meter, dask_worker.plugins[Meter.name_of(prefix)]).start(dask_worker, device)


def stop(prefix: str, dask_worker: Worker) -> Readout:
    return cast(Meter, dask_worker.plugins[Meter.name_of(prefix)]).stop(dask_worker)
