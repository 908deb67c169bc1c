"""The partition to which Dask's own shuffle would send each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from joinbench_accelerator.columns import Array, Block, Text
from joinbench_accelerator.frames.base import Codec
from joinbench_accelerator.frames.cpu.codecs import as_series, bits_of
from joinbench_accelerator.frames.cpu.keys import Remainder
from joinbench_accelerator.kernels.base import kernels_of
from joinbench_accelerator.kernels.cpu.pool import address, empty


def partitions_of(block: Block, codecs: Sequence[Codec], partitions: int) -> Array:
    """Each row's, given the codecs of its keys.

    Keys are hashed as they are compared. So equal keys of two types meet, which in Dask they may
    not.
    """
    rows = len(block[0])
    keys = [pair for pair in zip(codecs, block, strict=False) if type(pair[0]) is not Remainder]
    hashes, factor = empty(rows, np.uint64), 1_000_003
    for place, (codec, column) in enumerate(keys):
        words, scrambles, valid = _words(codec, column)
        form = words.dtype.kind == "i", scrambles
        _kernels().combine(address(words), *form, address(valid), not place, factor, hashes)
        factor += 82_520 + 2 * (len(keys) - place)
    _kernels().number(hashes, partitions, numbers := empty(rows, np.uint32))
    return numbers


def _words(codec: Codec, column: Any) -> tuple[Array, bool, Array | None]:
    """As `kernels.combine` takes them. It makes floats of signed words, as Dask does."""
    if isinstance(column, Text):
        start = address(column.data) - int(column.offsets[0])
        _kernels().sip_hash(address(column.offsets), start, words := empty(len(column), np.uint64))
        return words, True, column.valid
    values = codec.decode([column])
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return (
            np.ascontiguousarray(values, np.int64 if values.dtype.kind == "i" else float),
            True,
            None,
        )
    series = as_series(values)
    if pd.api.types.is_numeric_dtype(getattr(values, "categories", values).dtype):
        return bits_of(series.astype(np.float64).to_numpy()), True, None
    return bits_of(pd.util.hash_pandas_object(series, index=False).to_numpy()), False, None


def _kernels() -> Any:
    """Only workers load them."""
    return vars(kernels_of("cpu"))["dask_hash"]
