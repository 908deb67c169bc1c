"""Joins, and the filters of keys that keep from a join the rows that it would drop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from joinbench_accelerator.operators.expressions import expression
from joinbench_accelerator.operators.rows import Rows, collected, concat, hashed
from joinbench_accelerator.plan.terms import Term

_BITS_PER_KEY = 16
_EXACT_BITS_PER_KEY = 256
_FEWEST_BITS, _MOST_BITS = 2**16, 2**27


@dataclass(frozen=True)
class KeyBitmap:
    """A bit for each integer from the least key to the greatest, or else for each hash."""

    bits: pa.BooleanArray
    is_exact: bool
    bounds: tuple[int, int] | None
    """Of the first key, if it is an integer that is never null."""

    def __sizeof__(self) -> int:
        return int(self.bits.nbytes)


def join(
    rows: Rows, tables: Sequence[pa.Table], how: Any, keys: Sequence[str], others: Sequence[str]
) -> Rows:
    # Without nulls on one side, none can match, and Polars has faster ways.
    has_nulls = any(table[name].null_count for table in tables for name in others)
    options: dict[str, Any] = {"nulls_equal": has_nulls, "coalesce": True}
    if how != "semi":
        options["build_side"] = "force_right"
    return rows.join(concat(tables), left_on=keys, right_on=others, how=how, **options).drop(keys)


def only(rows: Rows, keys: Sequence[str]) -> Rows:
    return rows.select(keys)


def key_filter(rows: Rows, keys: Sequence[str]) -> KeyBitmap:
    frame = collected(rows.select(keys))
    first, bounds = frame.to_series(), None
    if first.dtype.is_integer() and len(first) and not first.null_count():
        integers = first.to_numpy().astype(np.int64, copy=False)
        bounds = int(integers.min()), int(integers.max())
    exact_bits = min(max(len(frame) * _EXACT_BITS_PER_KEY, 2**23), _MOST_BITS)
    if bounds and len(keys) == 1 and bounds[1] - bounds[0] < exact_bits:
        size, positions, is_exact = bounds[1] - bounds[0] + 1, integers - bounds[0], True
    else:
        size = min(max(1 << (len(frame) * _BITS_PER_KEY).bit_length(), _FEWEST_BITS), _MOST_BITS)
        hashes = frame.select(hashed(list(map(pl.col, keys))) % size)
        positions, is_exact = hashes.to_series().to_numpy().view(np.int64), False
    flags = np.zeros(size, bool)
    flags[positions] = True
    bits = pa.py_buffer(np.packbits(flags, bitorder="little"))
    return KeyBitmap(pa.Array.from_buffers(pa.bool_(), size, [None, bits]), is_exact, bounds)


def sieve(rows: Rows, bitmaps: Sequence[KeyBitmap], key: Term) -> Rows:
    return _sieve(rows, bitmaps[0], [expression(key)])


def sieve_by(rows: Rows, bitmaps: Sequence[KeyBitmap], keys: Sequence[str]) -> Rows:
    return _sieve(rows, bitmaps[0], list(map(pl.col, keys)))


def _sieve(rows: Rows, bitmap: KeyBitmap, keys: Sequence[pl.Expr]) -> Rows:
    bits = pl.Series(bitmap.bits)
    if bitmap.bounds:
        rows = rows.filter(keys[0].is_between(*bitmap.bounds))
    if bitmap.is_exact and bitmap.bounds:
        # Polars may make both tests at once, so this one must bear any key.
        positions = keys[0].cast(pl.Int64).clip(*bitmap.bounds) - bitmap.bounds[0]
    else:
        positions = hashed(keys) % len(bits)
    look_up = partial(pl.Series.gather, bits)
    return rows.filter(
        positions.cast(pl.UInt32).map_batches(look_up, pl.Boolean, is_elementwise=True)
    )
