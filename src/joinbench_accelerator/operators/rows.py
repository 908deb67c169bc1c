"""Reading rows, working on each, splitting them among tasks, and giving them to pandas."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.frames.cpu.arrow_tables import (
    frame_of,
    index_of,
    to_arrow,
    to_pandas,
)
from joinbench_accelerator.frames.cpu.parquet_files import footer_checksum
from joinbench_accelerator.operators.expressions import expression, polars_type, predicate
from joinbench_accelerator.plan.operators import ROW, LevelOrder, RowGroups
from joinbench_accelerator.plan.terms import Term

Rows: TypeAlias = pl.LazyFrame
Wanted: TypeAlias = Mapping[str, tuple[tuple[Any, ...], str]]
"""By name, each column's source and type."""
_FILLER = "filler"
"""A table with no columns would lose its number of rows."""
_FILTERED_SHARDS = 8
"""For so few, a pass over the rows for each is faster than grouping them."""
_POSITION = "position of the row in its file"


def collected(rows: Rows) -> pl.DataFrame:
    # Streaming on several threads would add up floats in another order each time.
    return rows.collect(engine="streaming" if pl.thread_pool_size() == 1 else "in-memory")


def as_table(rows: Rows) -> pa.Table:
    return _in_arrow(collected(rows))


def _in_arrow(frame: pl.DataFrame) -> pa.Table:
    """Chunks may be slices of one buffer, which Dask would count, and send, once for each."""
    return frame.rechunk().to_arrow()


def concat(tables: Sequence[pa.Table]) -> Rows:
    return pl.DataFrame(pa.concat_tables(tables)).lazy()


def scan(wanted: Wanted, position_bits: int, runs: Sequence[RowGroups]) -> Rows:
    for run in runs:
        if footer_checksum(run.path) != run.checksum:
            raise JoinbenchError(
                f"{run.path} has changed since the query was planned. Call read_parquet again."
            )
    if not wanted:
        return pl.select(pl.repeat(False, sum(run.rows for run in runs)).alias(_FILLER)).lazy()
    return pl.concat([_scan(wanted, position_bits, run) for run in runs], parallel=False)


def _scan(wanted: Wanted, position_bits: int, run: RowGroups) -> Rows:
    rows = pl.scan_parquet(run.path, glob=False, hive_partitioning=False, cache=False)
    if any(source[0] != "column" for source, _ in wanted.values()):
        rows = rows.with_row_index(_POSITION)
    position, columns = pl.col(_POSITION).cast(pl.Int64) - run.offset, {}
    for name, (source, type) in wanted.items():
        if source[0] == "column":
            values = pl.col(source[1]).cast(dtype := polars_type(type))
            columns[name] = values.fill_nan(None) if dtype.is_float() else values
        else:
            first = (run.partition << position_bits) + run.position if source == ROW else run.label
            columns[name] = position + first
    return rows.slice(run.offset, run.rows).select(**columns)


def from_pandas(frames: Sequence[Any], wanted: Wanted, position_bits: int, partition: int) -> Rows:
    (frame,), columns = frames, {}
    for name, (source, type) in wanted.items():
        if source == ROW:
            columns[name] = pa.array(np.arange(len(frame)) + (partition << position_bits))
        elif source[0] == "level":
            columns[name] = to_arrow(frame.index.get_level_values(source[1]), type)
        else:
            columns[name] = to_arrow(frame if frame.ndim == 1 else frame[source[1]], type)
    return concat([pa.table(columns or {_FILLER: np.zeros(len(frame), bool)})])


def select(rows: Rows, named: Mapping[str, Term]) -> Rows:
    # A literal would make one row, were it selected by itself.
    columns = {name: expression(term) for name, term in named.items()} or {_FILLER: pl.lit(False)}
    return rows.with_columns(**columns).select(*columns)


def keep(rows: Rows, tests: Sequence[Term]) -> Rows:
    return rows.filter(*map(predicate, tests))


def constant(rows: Rows, tables: Sequence[pa.Table], name: str) -> Rows:
    value = pl.Series(tables[0].column(0))
    physical = value.to_physical()
    return rows.with_columns(pl.lit(physical[0], physical.dtype).cast(value.dtype).alias(name))


def split_by_hash(rows: Rows, count: int, keys: Sequence[str]) -> list[pa.Table]:
    return _split(collected(rows), count, hashed([pl.col(key) for key in keys]) % count)


def split_by_number(rows: Rows, count: int, name: str) -> list[pa.Table]:
    return _split(collected(rows), count, pl.col(name))


def hashed(keys: Sequence[pl.Expr]) -> pl.Expr:
    result = keys[0].hash()
    for key in keys[1:]:
        result = (result * 31 + key.hash()).hash()
    return result // 2**16


def _split(frame: pl.DataFrame, count: int, number: pl.Expr) -> list[pa.Table]:
    numbered = frame.with_columns(shard=number.cast(pl.UInt32))
    if count <= _FILTERED_SHARDS:
        return [_in_arrow(frame.filter(numbered["shard"] == shard)) for shard in range(count)]
    shards = numbered.partition_by("shard", include_key=False, as_dict=True)
    return [_in_arrow(shards.get((shard,), frame.clear())) for shard in range(count)]


def shard(splits: Sequence[Sequence[pa.Table]], number: int) -> pa.Table:
    (shards,) = splits
    if len(shards) <= _FILTERED_SHARDS:
        return shards[number]
    # Shards that were spilled or sent together share a buffer, which one of them would keep whole.
    return shards[number].take(np.arange(len(shards[number])))


def _values(table: pa.Table, terms: Sequence[Term]) -> list[Any]:
    """Each in an array of its own, even if two are the same term."""
    return [to_pandas(table[term.name], term.type) for term in terms]


def as_frame(
    rows: Rows, columns: Sequence[Term], index: Sequence[Term], meta: Any, order: LevelOrder
) -> Any:
    names = {term.name for term in (*columns, *index)} | {order.word} - {None}
    table, starts = as_table(rows.select(*names)), []
    if order.word:
        starts = (np.flatnonzero(np.diff(table[order.word].to_numpy() >> order.shift)) + 1).tolist()
    labels = index_of(_values(table, index), meta.index.names, None if order.is_sorted else starts)
    return frame_of(_values(table, columns), labels, meta)


def as_scalar(rows: Rows, term: Term, is_length: bool) -> Any:
    value = pd.Series(_values(as_table(rows), [term])[0]).iloc[0]
    return int(value) if is_length else value


def as_totals(rows: Rows, columns: Sequence[Term], labels: pd.Index) -> pd.Series:
    return pd.Series(np.concatenate(_values(as_table(rows), columns)), labels)
