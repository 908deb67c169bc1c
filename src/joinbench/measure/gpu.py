"""A worker's GPU: which it is, whether it works, and its health.

Runs on workers, which may have no GPU and none of its libraries.
"""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from joinbench.common.extras import missing_extra
from joinbench.devices import EMULATED_GPU, GPU_TAKEN, get_device
from joinbench_accelerator.harness import is_emulated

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
UNHEALTHY_THROTTLING = [_THROTTLING[bit] for bit in (0x8, 0x20, 0x40, 0x80)]
"""A sound GPU reaches its power cap under load."""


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


def is_taken(if_installed: str = "cupy") -> bool:
    """Whether this process's GPU allows one process, and has another.

    The mode alone does not tell: under MPS, many can share such a GPU.
    """
    if not (find_spec("cupy") and find_spec(if_installed)) or _driver_fault():
        return False
    import pynvml

    modes = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):
            modes.append(pynvml.nvmlDeviceGetComputeMode(pynvml.nvmlDeviceGetHandleByIndex(index)))
    if pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS not in modes:
        return False
    try:
        get_device("gpu").synchronize()
    except Exception as error:  # The rest are `gpu_fault`'s to report.
        return bool(re.search(GPU_TAKEN, str(error)))
    return False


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
