"""Every figure that is taken of each worker in each sample, declared once.

Its field in a record, its column in the database, and its place in the JSON, the exports and the
tables all follow from that.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import isfinite
from time import process_time
from typing import Any, Literal

from joinbench.common.registry import Registry
from joinbench.measure import cpu, readers
from joinbench.measure.readers import Reader, counter


@dataclass(frozen=True)
class Metric:
    unit: Literal["seconds", "bytes", "count"]
    read: "Reader | None"
    """Called on each worker as the clock starts. None for one that `task_stream` works out."""
    add: Callable[[Iterable[Any]], Any] | None = sum
    """Makes one figure of the workers' values. None for one that means nothing over a cluster."""
    heading: str | None = None
    """Of its column in the table of where the time went. None leaves it out."""
    device: str | None = None
    """The only one that it is read and shown for."""

    @property
    def type(self) -> Any:
        return float if self.unit == "seconds" else int

    def number(self, value: float | None) -> Any:
        """A reading as it is stored."""
        return self.type(value) if value is not None and isfinite(value) else None


# Times add up over a worker's threads and transfers. They overlap, so they need not fill the clock.
BUILT_IN = {
    "compute_s": Metric("seconds", None, heading="compute"),
    # Thread time that stood idle while data was on its way to this worker.
    "wait_s": Metric("seconds", None),
    "transfer_s": Metric("seconds", counter(readers.transfer_s), heading="transfer"),
    "serialize_s": Metric("seconds", counter(readers.serialize_s), heading="serialise"),
    "spill_s": Metric("seconds", counter(readers.spill_s), heading="spill"),
    "transfer_bytes": Metric("bytes", counter(readers.transfer_bytes), heading="moved"),
    # What radix passed to workers of the same machine without the network.
    "shared_bytes": Metric("bytes", counter(readers.shared_bytes), heading="shared memory"),
    "spilled_bytes": Metric("bytes", counter(readers.spilled_bytes)),
    "peak_host_bytes": Metric("bytes", readers.peak_host_bytes, max, "peak memory"),
    "idle_host_bytes": Metric("bytes", readers.idle_host_bytes, add=None),
    "peak_device_bytes": Metric("bytes", readers.peak_device_bytes, max, "peak GPU", "gpu"),
    "device_spilled_bytes": Metric("bytes", readers.device_spilled_bytes, device="gpu"),
    "tasks": Metric("count", None),
    # With `compute_s`, this tells a worker that was given more from one that is slower.
    "task_input_bytes": Metric("bytes", None, add=None),
    # The part of `compute_s` that went on the extra bytes of tasks far larger than their like.
    "outsized_s": Metric("seconds", None, add=None),
    "cpu_s": Metric("seconds", counter(lambda _: process_time()), heading="on CPU"),
    # Time in which its threads were ready to run: behind others, past a quota, or in a paused VM.
    "cpu_wait_s": Metric("seconds", cpu.cpu_wait_s),
    "task_cpu_wait_s": Metric("seconds", cpu.task_cpu_wait_s, add=None),
    "throttled_s": Metric("seconds", counter(cpu.throttled_s)),
    "steal_s": Metric("seconds", cpu.steal_s),
}
"""Each has a column of its own, so a new one needs a migration."""
ALWAYS_KNOWN = {
    *("compute_s", "wait_s", "transfer_s", "serialize_s"),
    *("transfer_bytes", "tasks", "task_input_bytes"),
}
"""Any other may be None, for not measured."""
METRICS = Registry[Metric]("joinbench.metrics", BUILT_IN, names="[a-z][a-z0-9_]*")
