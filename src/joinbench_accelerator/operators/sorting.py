"""Restoring Dask's order of rows, sorting, and keeping the first few."""

from collections.abc import Sequence

import pandas as pd
import polars as pl

from joinbench_accelerator.frames.cpu.arrow_tables import to_pandas
from joinbench_accelerator.operators.expressions import expression
from joinbench_accelerator.operators.packing import WORD_BITS, packing_of
from joinbench_accelerator.operators.rows import Rows, collected
from joinbench_accelerator.plan.operators import Sort


def order(rows: Rows, names: Sequence[str]) -> Rows:
    frame = collected(rows)
    if not names or len(frame) < 2:
        return frame.lazy()
    packing = packing_of(frame, names)
    keys = frame.select(packing.word if packing else names)
    if keys.width == 1 and keys.to_series().is_sorted(nulls_last=True):
        return frame.lazy()
    if packing and packing.bits + (bits := len(frame).bit_length()) <= WORD_BITS:
        # NumPy sorts plain integers several times as fast as anything finds their positions.
        numbered = pl.first() * 2**bits + pl.int_range(pl.len())
        words = keys.select(numbered).to_series().to_numpy(writable=True)
        words.sort()
        positions = (pl.Series(words) & (2**bits - 1)).cast(pl.UInt32)
    else:
        positions = keys.select(pl.arg_sort_by(keys.columns, nulls_last=True)).to_series()
    # Only the columns that are needed later are moved.
    return frame.lazy().select(pl.all().gather(positions))


def contenders(rows: Rows, sort: Sort, limit: int) -> Rows:
    """Those that may be among the first, however their ties fall."""
    frame = collected(rows)
    return frame.filter(
        _contends(frame.select(expression(sort.keys[0])).to_series(), sort, limit)
    ).lazy()


def _contends(key: pl.Series, sort: Sort, limit: int) -> pl.Series | bool:
    if not 0 < limit < len(key) - key.null_count() or not sort.nulls_last:
        return True
    if sort.ascending[0]:
        return key <= key.bottom_k(limit).sort().tail(1)
    return key >= key.top_k(limit).sort().head(1)


def rank(rows: Rows, names: Sequence[str], sort: Sort | None, limit: int | None, name: str) -> Rows:
    frame = collected(rows)
    if sort and limit is not None:
        few = frame.filter(_contends(frame[sort.keys[0].name], sort, limit))
        # Where quicksort leaves ties depends on all the other rows.
        if sort.is_stable or few[sort.keys[0].name].n_unique() == len(few):
            frame = few
    frame = order(frame.lazy(), names).collect()
    if sort and sort.is_stable:
        keys, descending = [key.name for key in sort.keys], [not up for up in sort.ascending]
        frame = frame.sort(
            keys, descending=descending, nulls_last=sort.nulls_last, maintain_order=True
        )
    elif sort:
        (key,), place = sort.keys, "last" if sort.nulls_last else "first"
        values = pd.Series(to_pandas(frame[key.name].to_arrow(), key.type), copy=False)
        positions = values.sort_values(ascending=sort.ascending[0], na_position=place).index
        frame = frame[positions.to_numpy()[:limit]]
    return (
        frame.slice(0, limit)
        .with_columns(pl.int_range(pl.len(), dtype=pl.Int64).alias(name))
        .lazy()
    )
