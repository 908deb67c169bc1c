"""A worker's GPU: which it is, whether it works, and its memory during a sample.

Runs on workers, which may have no GPU and none of its libraries.
"""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from dask.sizeof import sizeof
from distributed import Worker

from joinbench.common.extras import missing_extra
from joinbench.devices import CUDF_VIEW, EMULATED_GPU, get_device
from joinbench.radix.gpu import memory
from joinbench.radix.gpu.frame import DeviceFrame
from joinbench.radix.gpu.launch import is_emulated

_EXTRA = "cupy-cu12 or cupy-cu13"
# NVML's bits for why clocks are held down, but for 0x1: the GPU is idle.
_THROTTLING = {
    0x2: "clocks set by the user",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "too hot (software)",
    0x40: "too hot (hardware)",
    0x80: "power brake",
}


def describe_gpu(is_used: bool = True) -> dict[str, Any] | None:
    """The GPU that this worker's CUDA calls go to, or None if it can make none.

    Only one that `is_used` is asked to run a kernel, which takes a compilation and a CUDA context.
    """
    if not find_spec("cupy") or _driver_fault():
        return None
    import cupy
    import pynvml

    try:
        # CUDA and NVML may number a machine's GPUs differently, so ask CUDA which one it means.
        device = cupy.cuda.Device()
        bus_id = device.pci_bus_id
        memory_bytes = cupy.cuda.runtime.getDeviceProperties(device.id)["totalGlobalMem"]
    except cupy.cuda.runtime.CUDARuntimeError:
        return None
    handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
    # The slices of a partitioned GPU share its place on the bus.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
    model = EMULATED_GPU if is_used and _is_emulated() else pynvml.nvmlDeviceGetName(handle)
    return {
        "gpu_model": model,
        "gpu_uuid": first if first.startswith("MIG-") else pynvml.nvmlDeviceGetUUID(handle),
        "gpu_driver": pynvml.nvmlSystemGetDriverVersion(),
        "gpu_memory_bytes": memory_bytes,
    }


def _is_emulated() -> bool:
    """A GPU that cannot run the kernels at all is `gpu_fault`'s to report."""
    with suppress(Exception):
        return is_emulated()
    return False


def gpu_health() -> dict[str, Any] | None:
    """The state of this worker's GPU. What its driver or model cannot tell is None."""
    if _driver_fault():
        return None
    import cupy
    import pynvml

    handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id)

    def read(function: Any, *arguments: int) -> Any:
        with suppress(pynvml.NVMLError):
            return function(handle, *arguments)

    reasons = read(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
    ecc = read(pynvml.nvmlDeviceGetEccMode)
    errors, since_boot = pynvml.nvmlDeviceGetTotalEccErrors, pynvml.NVML_VOLATILE_ECC
    throttling = [name for bit, name in _THROTTLING.items() if bit & (reasons or 0)]
    return {
        "clock_mhz": read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        "max_clock_mhz": read(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
        "throttling": None if reasons is None else throttling,
        "ecc": None if ecc is None else "on" if ecc[0] else "off",
        "corrected_errors": read(errors, pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, since_boot),
        "uncorrected_errors": read(errors, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, since_boot),
    }


def gpu_fault() -> str | None:
    """Why this worker cannot use a GPU. dask-cuda starts workers whose GPU does not work."""
    missing = missing_extra("device: gpu", _EXTRA, "cupy", "pynvml")
    no_driver = _driver_fault() if find_spec("pynvml") else None
    if no_driver:
        return " ".join([f"It has no usable GPU ({no_driver}).", *missing])
    if missing:
        return missing[0]
    try:
        device = get_device("gpu")
        # CuPy's own kernels need its headers, and ours only its compiler: either can fail alone.
        device.to_text("", device.arrays.arange(2))
        is_emulated()
        device.synchronize()
    except Exception as error:  # The loader, the driver and the compiler each have their own.
        return f"It has no usable GPU ({type(error).__name__}: {error})."
    return None


def _driver_fault() -> str | None:
    """Answers without importing CuPy, which is slow. NVML stays open, as Dask leaves it."""
    if not find_spec("pynvml"):
        return "nvidia-ml-py is not installed"
    import pynvml

    try:
        pynvml.nvmlInit()
        return None if pynvml.nvmlDeviceGetCount() else "the NVIDIA driver lists none"
    except pynvml.NVMLError as error:
        return f"NVIDIA driver: {error}"


class GpuMeter:
    """Device memory from now until `stop`. Dask's own figures for it are zeros under dask-cuda."""

    def __init__(self, worker: Worker) -> None:
        # A worker's pool is chosen before the counter hides which it has.
        get_device("gpu").synchronize()
        memory.cupy_pool().reset_peak()
        self._held_bytes = _held_bytes(worker.data)
        self._counter: Any = None
        if rmm := sys.modules.get("rmm"):
            self._resource = rmm.mr.get_current_device_resource()
            # A buffer is freed through the resource that made it, so this counts only new ones.
            self._counter = rmm.mr.StatisticsResourceAdaptor(self._resource)
            rmm.mr.set_current_device_resource(self._counter)

        self._spill_callbacks: list[Any] = []
        self._spilled_bytes: int | None = None
        # cuDF's own spilling, which is off by default, goes on out of the worker's sight.
        buffer, cudf = getattr(worker.data, "device_buffer", None), sys.modules.get("cudf")
        if buffer is not None and not (cudf and cudf.get_option("spill")):
            self._spilled_bytes = 0
            # Without a limit the buffer is a plain dict, and nothing spills.
            self._spill_callbacks = getattr(buffer, "fast_to_slow_callbacks", [])
            self._spill_callbacks.append(self._count_spill)

    def stop(self) -> dict[str, int | None]:
        """Spilled inputs are not taken off the peak, so after a spill it is an upper bound."""
        if self._count_spill in self._spill_callbacks:
            self._spill_callbacks.remove(self._count_spill)
        peak_bytes: int | None = self._held_bytes + memory.cupy_pool().peak_bytes
        if self._counter is not None:
            rmm = sys.modules["rmm"]
            # If something replaced the counter, it has missed allocations.
            if rmm.mr.get_current_device_resource() is self._counter:
                rmm.mr.set_current_device_resource(self._resource)
                peak_bytes += self._counter.allocation_counts.peak_bytes
            else:
                peak_bytes = None
        return {"peak_device_bytes": peak_bytes, "device_spilled_bytes": self._spilled_bytes}

    def _count_spill(self, key: object, value: object) -> None:
        self._spilled_bytes = (self._spilled_bytes or 0) + sizeof(value)


def _held_bytes(data: Any) -> int:
    """The size of the results now on the device, read without restoring or reordering any."""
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
