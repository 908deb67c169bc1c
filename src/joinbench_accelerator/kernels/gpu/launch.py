"""Compiling the CUDA kernels beside this file, and starting them."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array
from joinbench_accelerator.kernels.gpu.memory import arrays

FILES = ("common.cuh", "scatter.cu", "rows.cu", "match.cu")
OPTIONS = ("--std=c++17",)
THREADS = 256
TILE = 16 * THREADS
"""The rows that a block of threads scatters."""


def source() -> str:
    """One text, so that CuPy's cache sees every change. Messages still name the right file."""
    return "".join(
        f'#line 1 "{name}"\n{Path(__file__).with_name(name).read_text()}' for name in FILES
    )


@cache
def _module() -> Any:
    return arrays().RawModule(code=source(), options=OPTIONS)


@cache
def _kernel(name: str) -> Any:
    return _module().get_function(name)


def launch(name: str, rows: int, *arguments: Any, block_rows: float = THREADS) -> None:
    """Every kernel takes its number of rows first. None is a null pointer."""
    if rows:
        values = (
            argument if isinstance(argument, arrays().ndarray) else np.int64(argument or 0)
            for argument in (rows, *arguments)
        )
        _kernel(name)((int(-(-rows // block_rows)),), (THREADS,), tuple(values))


def address(array: Array | None) -> int:
    """Whoever gives this to a kernel keeps the array alive until the kernel has been started."""
    return 0 if array is None else int(array.data.ptr)


def is_emulated() -> bool:
    """Compiles the kernels, and asks one whether it is being executed by a CPU."""
    found = arrays().empty(1, np.int64)
    launch("architecture", 1, found)
    return not int(found[0])
