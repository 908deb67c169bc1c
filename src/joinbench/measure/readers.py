"""How our own metrics are read. That is on the worker, since what it reports lags by up to 2 s."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import psutil
from dask.sizeof import sizeof

from joinbench.internals.dask_cuda import not_on_host, spill_listeners
from joinbench.internals.distributed import activity_total, served_bytes, spill_total, unspilled
from joinbench_accelerator import harness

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
    return activity_total(worker, ["gather-dep"], ["network"], "seconds") + p2p_send_s(worker)


def p2p_send_s(worker: "Worker") -> float:
    return activity_total(worker, ["p2p"], ["send"], "seconds")


def off_cpu_s(worker: "Worker") -> float:
    """Of the tasks' own threads, within tasks."""
    return activity_total(worker, ["execute"], ["thread-noncpu"], "seconds")


def serialize_s(worker: "Worker") -> float:
    return activity_total(worker, ["get-data", "gather-dep", "p2p"], _CODING, "seconds")


def transfer_bytes(worker: "Worker") -> float:
    """Dask's transfer logs would not do: they keep 1,000 entries and miss P2P."""
    sent_bytes = served_bytes(worker) - _offers_of(worker)[0]
    return sent_bytes + activity_total(worker, ["p2p"], ["shards"], "bytes")


def shared_bytes(worker: "Worker") -> float:
    return _offers_of(worker)[1] + radix_total(worker, "shared", "bytes")


def _offers_of(worker: "Worker") -> tuple[int, int]:
    return used.offers_of(worker.address) if (used := _harness_if_used()) else (0, 0)


def _harness_if_used() -> Any:
    """The workers of a recording may have only Dask."""
    is_used = "joinbench_accelerator" in sys.modules
    return import_module("joinbench_accelerator.harness") if is_used else None


def spill_s(worker: "Worker") -> float | None:
    dasks_s = spill_total(worker, "seconds")
    return None if dasks_s is None else dasks_s + radix_total(worker, "spill", "seconds")


def spilled_bytes(worker: "Worker") -> float | None:
    """Inputs that are read back from the disk slow a sample as much as results written to it."""
    dasks_bytes = spill_total(worker, "bytes", "disk-")
    return None if dasks_bytes is None else dasks_bytes + radix_total(worker, "spill", "bytes")


def radix_total(worker: "Worker", label: str, unit: str) -> float:
    """The radix join's P2P keeps rows outside Dask's store, and counts them itself."""
    return activity_total(worker, ["p2p"], [label], unit)


def peak_host_bytes(worker: "Worker") -> Reading:
    """Linux keeps an exact high-water mark, where sampling would miss a short peak.

    Shared memory counts for the worker that filled it. So the mark is read and started again
    whenever this one maps more or less of another's.
    """
    peak_bytes: int | None = None
    borrowed = (used := _harness_if_used()) and used.BORROWED

    def note() -> None:
        nonlocal peak_bytes
        if found := re.search(r"VmHWM:\s*(\d+) kB", (_PROCESS / "status").read_text()):
            mark_bytes = int(found[1]) * 1024 - (borrowed.size_bytes if borrowed else 0)
            peak_bytes = max(peak_bytes or 0, mark_bytes)
        (_PROCESS / "clear_refs").write_text("5")

    def read() -> int | None:
        note()
        return peak_bytes

    try:
        (_PROCESS / "clear_refs").write_text("5")
    except OSError:
        return lambda: None
    if borrowed:
        borrowed.listeners.add(note)
    return read


def idle_host_bytes(worker: "Worker") -> Reading:
    """What the process holds as the clock starts, but for data and the join's spare buffers."""
    data_bytes = sum(map(sizeof, unspilled(worker).values())) + harness.POOL.idle_bytes()
    idle_bytes = max(psutil.Process().memory_info().rss - data_bytes, 0)
    return lambda: idle_bytes


def peak_device_bytes(worker: "Worker") -> Reading:
    """Dask's own figure is zero under dask-cuda.

    Spilled inputs are not taken off the peak, so after a spill it is an upper bound.
    """
    from joinbench.devices import get_device

    # A worker's pool is chosen before the counter hides which it has.
    get_device("gpu").synchronize()
    harness.cupy_pool().reset_peak()
    held_bytes = _device_bytes_held(worker)
    if not (rmm := sys.modules.get("rmm")):
        return lambda: held_bytes + harness.cupy_pool().peak_bytes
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
            held_bytes + harness.cupy_pool().peak_bytes + int(counting.allocation_counts.peak_bytes)
        )

    return read


def device_spilled_bytes(worker: "Worker") -> Reading:
    listeners, cudf = spill_listeners(worker.data), sys.modules.get("cudf")
    # cuDF's own spilling, which is off by default, goes on out of the worker's sight.
    if listeners is None or (cudf and cudf.get_option("spill")):
        return lambda: None
    by_radix = counter(lambda worker: radix_total(worker, "device-spill", "bytes"))(worker)
    sizes_bytes: list[int] = []
    listeners.append(count := lambda key, value: sizes_bytes.append(sizeof(value)))

    def read() -> int:
        listeners.remove(count)
        return sum(sizes_bytes) + int(by_radix() or 0)

    return read


def _device_bytes_held(worker: "Worker") -> int:
    from joinbench.devices import CUDF_VIEW

    held = not_on_host(worker.data)
    return sum(
        sizeof(value)
        for key, value in (unspilled(worker) if held is None else held).items()
        if isinstance(value, harness.DeviceFrame)
        or type(value).__module__.startswith(("cudf", "cupy"))
        if not str(key).startswith(CUDF_VIEW)
    )
