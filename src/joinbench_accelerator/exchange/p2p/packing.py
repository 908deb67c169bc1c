"""Making arrays smaller on their way to the disk.

Values that lie close together, as most integers, times and offsets of text do, are stored as their
distances from the least. That is several times as fast as LZ4, which is slower than a local disk.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array
from joinbench_accelerator.kernels.cpu.pool import empty

_SAMPLE_ROWS = 16


@dataclass(frozen=True, slots=True)
class Packing:
    dtype: np.dtype[Any]
    stored: np.dtype[Any]
    least: Any = None


def unpacked(packings: Sequence[Packing], stored: Sequence[Array]) -> list[Array]:
    """Given each one's bytes. They share one buffer, since the pool keeps no small ones."""
    arrays = [data.view(packing.stored) for packing, data in zip(packings, stored, strict=True)]
    narrow = [place for place, packing in enumerate(packings) if packing.least is not None]
    room, at = empty(sum(len(arrays[place]) for place in narrow), np.uint64), 0
    for place in narrow:
        packing, rows = packings[place], len(arrays[place])
        wide, at = room[at : at + rows].view(packing.dtype)[:rows], at + rows
        arrays[place] = np.add(arrays[place], packing.least, out=wide, dtype=packing.dtype)
    return arrays


def packed(array: Array) -> tuple[Packing, Array]:
    """It is left as it is unless it can be halved."""
    if array.itemsize >= 4:
        signed = array.view(f"i{array.itemsize}")
        # A few values rule out floats and hashes.
        for values in (signed[:: len(signed) // _SAMPLE_ROWS + 1], signed):
            least = values.min()
            stored = np.min_scalar_type(int(values.max()) - int(least))
            if stored.itemsize >= array.itemsize:
                break
        else:
            narrow = np.subtract(signed, least, out=empty(len(array), stored), casting="unsafe")
            return Packing(array.dtype, stored, least.astype(array.dtype)), narrow
    return Packing(array.dtype, array.dtype), array
