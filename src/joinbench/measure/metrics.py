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
    """A figure that is taken of each worker in each sample.

    It becomes a field of each result's `breakdown`, and a column of the CSV and Parquet exports. In
    SQL, one from another package is in `loads.other_metrics`. Its name has no hyphen.
    """

    unit: Literal["seconds", "bytes", "count"]
    """Bytes and counts are whole numbers."""
    read: "Reader | None"
    """It is called with each Dask worker as the clock starts. It gives a function that is called as
    the clock stops, for the value or None. An error in either fails the sample. `read` is None for
    those of our own that come from the task stream."""
    add: Callable[[Iterable[Any]], Any] | None = sum
    """Makes one figure of the workers' values. None for one that means nothing over a cluster."""
    heading: str | None = None
    """Its column in the table of where the time went. None leaves it out."""
    device: str | None = None
    """The only device that it is read and shown for."""
    meaning: str = ""
    """What it measures, for the manual."""

    @property
    def type(self) -> Any:
        return float if self.unit == "seconds" else int

    def number(self, value: float | None) -> Any:
        """A reading as it is stored."""
        return self.type(value) if value is not None and isfinite(value) else None


# Times add up over a worker's threads and transfers. They overlap, so they need not fill the clock.
BUILT_IN = {
    "compute_s": Metric("seconds", None, heading="compute", meaning="Time in tasks."),
    "wait_s": Metric(
        "seconds",
        None,
        meaning="Time in which threads stood idle while data was on its way. P2P waits inside "
        "its tasks, so their time off the CPU while shards were being sent counts too.",
    ),
    "transfer_s": Metric(
        "seconds",
        counter(readers.transfer_s),
        heading="transfer",
        meaning="Time spent receiving data, or sending P2P's shards. It overlaps compute.",
    ),
    "serialize_s": Metric(
        "seconds",
        counter(readers.serialize_s),
        heading="serialise",
        meaning="Time spent serialising and compressing for transfers, and the reverse.",
    ),
    "spill_s": Metric(
        "seconds",
        counter(readers.spill_s),
        heading="spill",
        meaning="Time on the spill disk, without the files of Dask's P2P. Null under dask-cuda.",
    ),
    "transfer_bytes": Metric(
        "bytes",
        counter(readers.transfer_bytes),
        heading="moved",
        meaning="Sent over the network, loopback included. Dask's P2P also counts shards that "
        "stay on their worker.",
    ),
    "shared_bytes": Metric(
        "bytes",
        counter(readers.shared_bytes),
        heading="shared memory",
        meaning="What radix passed to workers of the same machine without the network.",
    ),
    "spilled_bytes": Metric(
        "bytes", counter(readers.spilled_bytes), meaning="The bytes of `spill_s`."
    ),
    "peak_host_bytes": Metric(
        "bytes",
        readers.peak_host_bytes,
        max,
        "peak memory",
        meaning="The exact peak of resident memory, on Linux. Shared memory counts only for the "
        "worker that filled it.",
    ),
    "idle_host_bytes": Metric(
        "bytes",
        readers.idle_host_bytes,
        add=None,
        meaning="Resident memory as the clock starts, less data and radix's spare buffers. It is "
        "never less than before the run's first sample.",
    ),
    "peak_device_bytes": Metric(
        "bytes",
        readers.peak_device_bytes,
        max,
        "peak GPU",
        "gpu",
        "The tables on the GPU, plus the peak of what RMM and CuPy gave out since. After a spill "
        "it is an upper bound. Null if RMM's memory resource was replaced.",
    ),
    "device_spilled_bytes": Metric(
        "bytes",
        readers.device_spilled_bytes,
        device="gpu",
        meaning="What dask-cuda moved from the GPU to the host. Null under cuDF's own spilling.",
    ),
    "tasks": Metric("count", None, meaning="The run's own tasks."),
    "task_input_bytes": Metric(
        "bytes",
        None,
        add=None,
        meaning="What tasks read. It tells a worker that was given more from one that is slower.",
    ),
    "outsized_s": Metric(
        "seconds",
        None,
        add=None,
        meaning="The part of `compute_s` that went on the extra bytes of each step's largest task, "
        "if that had 1.5 times the usual bytes.",
    ),
    "cpu_s": Metric(
        "seconds",
        counter(lambda _: process_time()),
        heading="on CPU",
        meaning="The process's CPU time, less that of other clients' tasks.",
    ),
    "cpu_wait_s": Metric(
        "seconds",
        cpu.cpu_wait_s,
        meaning="Time in which threads were ready and had no core, on Linux.",
    ),
    "task_cpu_wait_s": Metric(
        "seconds",
        cpu.task_cpu_wait_s,
        add=None,
        meaning="The same, without the worker's event loop and Dask's profiler.",
    ),
    "throttled_s": Metric(
        "seconds",
        counter(cpu.throttled_s),
        meaning="Time in which its cgroup was past its CPU quota. It may overlap `cpu_wait_s`.",
    ),
    "steal_s": Metric(
        "seconds", cpu.steal_s, meaning="Its part of the time that the hypervisor took."
    ),
}
"""Each has a column of its own, so a new one needs a migration."""
ALWAYS_KNOWN = {
    *("compute_s", "wait_s", "transfer_s", "serialize_s"),
    *("transfer_bytes", "tasks", "task_input_bytes"),
}
"""Any other may be None, for not measured."""
METRICS = Registry[Metric]("joinbench.metrics", BUILT_IN, names="[a-z][a-z0-9_]*")
