"""Where tables live. Generators and checksums are written once, against `Device`."""

from pkgutil import resolve_name

from joinbench.devices.base import Array, Device, Frame, Series

__all__ = ["Array", "Device", "Frame", "Series", "get_device"]

GPU_TAKEN = "cudaErrorDevicesUnavailable|busy or unavailable"
"""In CUDA's words."""
SHARE_THE_GPU = (
    "A GPU in EXCLUSIVE_PROCESS mode takes one process, and Dask's scheduler shares a worker's. "
    "Ask for the default mode (on LSF, mode=shared; as root, nvidia-smi -c DEFAULT), or for MPS."
)
EMULATED_GPU = "a CPU that emulates a GPU"
"""The model of a worker's GPU, if its kernels turn out to be executed by a CPU, as in the tests."""
CUDF_VIEW = "cudf-view"
"""Starts the keys of cuDF frames that share the inputs' memory."""
CUDA_BUILDS = ("", "-cu12", "-cu13", "-cuda12x", "-cuda13x")
"""On PyPI, a GPU package's name ends in the CUDA that it was built for."""
DEVICES = {
    "cpu": "joinbench.devices.cpu:Cpu",
    "gpu": "joinbench.devices.gpu:Gpu",
}


def get_device(name: str) -> Device:
    device: Device = resolve_name(DEVICES[name])()
    return device
