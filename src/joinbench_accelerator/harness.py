"""The interface for a benchmark: to run the join as an engine, and to hold frames on a GPU.

Importing this needs only NumPy. A name that needs more is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# ruff: noqa: F401 (for other packages, and for type checkers)
from joinbench_accelerator.columns import Array, Fixed, Opaque, Text

if TYPE_CHECKING:
    from joinbench_accelerator.dask.api import join_frames, join_tables, plan_of
    from joinbench_accelerator.exchange.sharing import SHARING_SETTING, offers_of
    from joinbench_accelerator.frames.cpu.pandas_frames import PandasFrames
    from joinbench_accelerator.frames.gpu.cudf_frames import to_cudf
    from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
    from joinbench_accelerator.frames.gpu.device_frame import DeviceFrame, DeviceSeries, arrow_type
    from joinbench_accelerator.kernels.base import kernels_of
    from joinbench_accelerator.kernels.cpu.arena import BORROWED
    from joinbench_accelerator.kernels.cpu.pool import POOL
    from joinbench_accelerator.kernels.gpu.launch import is_emulated
    from joinbench_accelerator.kernels.gpu.memory import allocator, arrays, cupy_pool

_NAMES = {
    "dask.api": ("join_frames", "join_tables", "plan_of"),
    "exchange.sharing": ("SHARING_SETTING", "offers_of"),
    "frames.cpu.pandas_frames": ("PandasFrames",),
    "frames.gpu.cudf_frames": ("to_cudf",),
    "frames.gpu.cupy_frames": ("CupyFrames",),
    "frames.gpu.device_frame": ("DeviceFrame", "DeviceSeries", "arrow_type"),
    "kernels.base": ("kernels_of",),
    "kernels.cpu.arena": ("BORROWED",),
    "kernels.cpu.pool": ("POOL",),
    "kernels.gpu.launch": ("is_emulated",),
    "kernels.gpu.memory": ("allocator", "arrays", "cupy_pool"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"{__package__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
