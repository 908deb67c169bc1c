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
_LISTED_KEYS = 2**14
_LISTED_SHARE = 1 / 32


@dataclass(frozen=True)
class KeyBitmap:
    """A bit for each integer between two that are no keys, or else for each hash."""

    bits: pa.BooleanArray
    bounds: tuple[int, int] | None
    share: float
    """A guess at how many rows will pass."""
    listed: pa.Array | None
    """The keys, if they are few. A scan decodes only the rows that such a test keeps."""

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
    first, bounds, listed = frame.to_series(), None, None
    if len(keys) == 1 and first.dtype.is_integer() and len(first) and not first.null_count():
        integers = first.to_numpy().astype(np.int64, copy=False)
        below, above = int(integers.min()) - 1, int(integers.max()) + 1
        most_bits = min(max(len(frame) * _EXACT_BITS_PER_KEY, 2**25), _MOST_BITS)
        bounds = (
            (below, above) if above - below < most_bits and max(-below, above) < 2**62 else None
        )
    if bounds:
        size, positions = above - below + 1, integers - below
    else:
        size = min(max(1 << (len(frame) * _BITS_PER_KEY).bit_length(), _FEWEST_BITS), _MOST_BITS)
        hashes = frame.select(hashed(list(map(pl.col, keys))) % size)
        positions = hashes.to_series().to_numpy().view(np.int64)
    flags = np.zeros(size, bool)
    flags[positions] = True
    bits = pa.Array.from_buffers(
        pa.bool_(), size, [None, pa.py_buffer(np.packbits(flags, bitorder="little"))]
    )
    share = bits.true_count / size if bounds else 1.0
    if share < _LISTED_SHARE and len(frame) <= _LISTED_KEYS:
        listed = first.to_arrow()
    return KeyBitmap(bits, bounds, share, listed)


def sieve(rows: Rows, bitmaps: Sequence[KeyBitmap], key: Term) -> Rows:
    return _sieve(rows, bitmaps[0], [expression(key)])


def sieve_by(rows: Rows, bitmaps: Sequence[KeyBitmap], keys: Sequence[str]) -> Rows:
    return _sieve(rows, bitmaps[0], list(map(pl.col, keys)))


def _sieve(rows: Rows, bitmap: KeyBitmap, keys: Sequence[pl.Expr]) -> Rows:
    if bitmap.listed is not None:
        return rows.filter(keys[0].is_in(pl.Series(bitmap.listed).implode()))
    bits = pl.Series(bitmap.bits)
    if bitmap.bounds:
        positions = keys[0].cast(pl.Int64).clip(*bitmap.bounds) - bitmap.bounds[0]
    else:
        positions = hashed(keys) % len(bits)
    look_up = partial(pl.Series.gather, bits)
    return rows.filter(
        positions.cast(pl.UInt32).map_batches(look_up, pl.Boolean, is_elementwise=True)
    )
