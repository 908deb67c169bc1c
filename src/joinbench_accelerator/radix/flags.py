"""A packed bit for each row of some blocks. The bits stay on the device that has the rows."""

from collections.abc import Sequence

import numpy as np

from joinbench_accelerator.columns import Array, Block, lengths_of, positions, rows_in, starts_of
from joinbench_accelerator.kernels.base import Kernels

NO_FLAGS = np.empty(0, np.uint8)


def flags_at(kernels: Kernels, blocks: Sequence[Block], ids: Array) -> Array:
    """Set for the rows that have these ids."""
    if not blocks:
        return NO_FLAGS
    flags = np.zeros(rows_in(blocks), bool, like=ids)
    flags[positions(ids, kernels.to_device(starts_of(lengths_of(blocks))))] = True
    return np.packbits(flags)


def ids_flagged(kernels: Kernels, lengths: Sequence[int], flags: Array, is_set: bool) -> Array:
    """Of the rows whose bit is set, or is not, in blocks of these lengths."""
    if not sum(lengths):
        return kernels.empty(0, np.int64)
    starts = kernels.to_device(starts_of(lengths))
    rows = np.flatnonzero(np.unpackbits(kernels.to_device(flags))[: sum(lengths)] == is_set)
    blocks = np.searchsorted(starts, rows, side="right") - 1
    return (blocks << 32) + rows - starts[blocks]
