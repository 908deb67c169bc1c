"""The `Kernels` of CPUs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from joinbench_accelerator.internals.distributed import allowance
from joinbench_accelerator.internals.numba import unmap_compiler
from joinbench_accelerator.kernels.cpu import bloom, dask_hash
from joinbench_accelerator.kernels.cpu.matching import match
from joinbench_accelerator.kernels.cpu.pool import empty
from joinbench_accelerator.kernels.cpu.rows import (
    agree,
    deal,
    reader,
    scatter,
    scatter_by_number,
    words_of,
)

__all__ = [
    "agree",
    "allowance",
    "bloom",
    "dask_hash",
    "deal",
    "empty",
    "match",
    "reader",
    "scatter",
    "scatter_by_number",
    "words_of",
]

to_host = to_device = np.asarray
unmap_compiler()


def running(step: str, inputs: Sequence[object]) -> AbstractContextManager[None]:
    return nullcontext()
