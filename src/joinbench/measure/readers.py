"""How our own metrics are read. That is on the worker, since what it reports lags by up to 2 s."""

import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from distributed import Worker

Reading: TypeAlias = Callable[[], float | None]
"""Called once, as the clock stops or the sample is cut short. None is for not measured."""
Reader: TypeAlias = "Callable[[Worker], Reading]"

_CODING = ("serialize", "deserialize", "compress", "decompress")
_PROCESS = Path("/proc/self")


def counter(total: "Callable[[Worker], float | None]") -> Reader:
    """Reads how much a running total grew."""

    def start(worker: "Worker") -> Reading:
        before = total(worker) or 0
        return lambda: None if (after := total(worker)) is None else after - before

    return start


def transfer_s(worker: "Worker") -> float:
    return _digest(worker, ["gather-dep"], ["network"], "seconds") + p2p_send_s(worker)


def p2p_send_s(worker: "Worker") -> float:
    return _digest(worker, ["p2p"], ["send"], "seconds")


def serialize_s(worker: "Worker") -> float:
    return _digest(worker, ["get-data", "gather-dep", "p2p"], _CODING, "seconds")


def transfer_bytes(worker: "Worker") -> int:
    """Dask's transfer logs would not do: they keep 1,000 entries and miss P2P."""
    return worker.transfer_outgoing_bytes_total + int(_digest(worker, ["p2p"], ["shards"], "bytes"))


def spill_s(worker: "Worker") -> float | None:
    return _spilling(worker, lambda label, unit: unit == "seconds")


def spilled_bytes(worker: "Worker") -> float | None:
    """Inputs that are read back from the disk slow a sample as much as results written to it."""
    return _spilling(worker, lambda label, unit: unit == "bytes" and label.startswith("disk-"))


def peak_host_bytes(worker: "Worker") -> Reading:
    """Linux keeps an exact high-water mark, where sampling would miss a short peak."""

    def read() -> int | None:
        found = re.search(r"VmHWM:\s*(\d+) kB", (_PROCESS / "status").read_text())
        return int(found[1]) * 1024 if found else None

    try:
        (_PROCESS / "clear_refs").write_text("5")
    except OSError:
        return lambda: None
    return read


def peak_device_bytes(worker: "Worker") -> Reading:
    """Dask's own figure is zero under dask-cuda.

    Spilled inputs are not taken off the peak, so after a spill it is an upper bound.
    """
    from joinbench.devices import get_device
    from joinbench.radix.gpu import memory

    # A worker's pool is chosen before the counter hides which it has.
    get_device("gpu").synchronize()
    memory.cupy_pool().reset_peak()
    held_bytes = _device_bytes_held(worker.data)
    if not (rmm := sys.modules.get("rmm")):
        return lambda: held_bytes + memory.cupy_pool().peak_bytes
    resource = rmm.mr.get_current_device_resource()
    # A buffer is freed through the resource that made it, so this counts only new ones.
    counting = rmm.mr.StatisticsResourceAdaptor(resource)
    rmm.mr.set_current_device_resource(counting)

    def read() -> int | None:
        # If something replaced the counter, it has missed allocations.
        if rmm.mr.get_current_device_resource() is not counting:
            return None
        rmm.mr.set_current_device_resource(resource)
        return (
            held_bytes + memory.cupy_pool().peak_bytes + int(counting.allocation_counts.peak_bytes)
        )

    return read


def device_spilled_bytes(worker: "Worker") -> Reading:
    from dask.sizeof import sizeof

    buffer, cudf = getattr(worker.data, "device_buffer", None), sys.modules.get("cudf")
    # cuDF's own spilling, which is off by default, goes on out of the worker's sight.
    if buffer is None or (cudf and cudf.get_option("spill")):
        return lambda: None
    # Without a limit the buffer is a plain dict, and nothing spills.
    callbacks: list[Any] = getattr(buffer, "fast_to_slow_callbacks", [])
    sizes_bytes: list[int] = []
    callbacks.append(count := lambda key, value: sizes_bytes.append(sizeof(value)))

    def read() -> int:
        callbacks.remove(count)
        return sum(sizes_bytes)

    return read


def _digest(
    worker: "Worker", activities: Collection[str], labels: Collection[str], unit: str
) -> float:
    return sum(
        value
        for name, value in worker.digests_total.items()
        if isinstance(name, tuple) and name[0] in activities
        if name[-2] in labels and name[-1] == unit
    )


def _spilling(worker: "Worker", counts: Callable[[str, str], bool]) -> float | None:
    from distributed.spill import SpillBuffer

    if not isinstance(worker.data, SpillBuffer):
        # A plain dict never spills. Another store, such as dask-cuda's, keeps no totals.
        return 0 if isinstance(worker.data, dict) else None
    totals = dict(worker.data.cumulative_metrics)
    return sum(value for name, value in totals.items() if counts(str(name[0]), name[-1]))


def _device_bytes_held(data: Any) -> int:
    """The size of the results now on the device, read without restoring or reordering any."""
    from dask.sizeof import sizeof

    from joinbench.devices import CUDF_VIEW
    from joinbench.radix.gpu.frame import DeviceFrame

    if hasattr(data, "device"):  # dask-cuda's store
        items = [*data.device.items(), *data.others.items()]
    else:
        items = list((data.fast.d if hasattr(data, "fast") else data).items())
    return sum(
        sizeof(value)
        for key, value in items
        if isinstance(value, DeviceFrame) or type(value).__module__.startswith(("cudf", "cupy"))
        if not str(key).startswith(CUDF_VIEW)
    )
