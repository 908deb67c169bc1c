"""Group-bys: in one task, or shrunk in each task and then combined.

`functions` has, for each column of the result, its function and the name of its argument.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import polars as pl

from joinbench_accelerator.operators.rows import Rows, collected, hashed

Functions: TypeAlias = Mapping[str, tuple[str, str]]
_SAMPLE_ROWS = 2**16
_SHRUNK_SHARE = 0.5
"""Grouping that would leave more of the rows than this costs more than sending them."""


def aggregate(rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str]) -> Rows:
    return combine(_states(rows, keys, functions, order), keys, functions, order)


def shrink(rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str]) -> Rows:
    """Rows of the same columns come out whether or not they were grouped."""
    rows = _states(rows, keys, functions, order)
    if any(function == "median" for function, _ in functions.values()):
        return rows
    distinct = [name for name, (function, _) in functions.items() if function == "nunique"]
    frame = collected(rows)
    if not _would_shrink(frame, [*keys, *distinct]):
        return frame.lazy()
    merged = {name: function for name, (function, _) in functions.items() if function != "key"}
    merged = {name: function for name, function in merged.items() if name not in distinct}
    merged |= {name: "first" for name in order if name not in keys}
    return _grouped(frame.lazy(), [*keys, *distinct], merged, functions, order).select(
        frame.columns
    )


def combine(rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str]) -> Rows:
    merged = {name: function for name, (function, _) in functions.items() if function != "key"}
    named = {name: pl.col(key) for name, (function, key) in functions.items() if function == "key"}
    return _grouped(rows, keys, merged, functions, order).with_columns(**named)


def _states(rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str]) -> Rows:
    """Each row as a group of one."""
    states = {name: pl.col(name) for name in (*keys, *order)}
    for name, (function, argument) in functions.items():
        if function == "count":
            states[name] = pl.col(argument).is_not_null().cast(pl.Int64)
        elif function != "key":
            states[name] = pl.col(argument)
    return rows.select(**states)


def _would_shrink(frame: pl.DataFrame, keys: Sequence[str]) -> bool:
    if not keys or len(frame) <= _SAMPLE_ROWS:
        return True
    groups = hashed(list(map(pl.col, keys))).approx_n_unique()
    samples = frame.head(_SAMPLE_ROWS), frame
    return any(rows.select(groups).item() < _SHRUNK_SHARE * len(rows) for rows in samples)


def _grouped(
    rows: Rows,
    keys: Sequence[str],
    merged: Mapping[str, str],
    functions: Functions,
    order: Sequence[str],
) -> Rows:
    schema, columns = rows.collect_schema(), {}
    is_word = len(order) == 1 and schema[order[0]] == pl.Int64 and order[0] not in keys
    if order and not is_word:
        rows = rows.sort(order, nulls_last=True)
    for name, function in merged.items():
        values = pl.col(name)
        if function == "first" and is_word:
            is_order = order[0] in (name, functions.get(name, ("", ""))[1])
            columns[name] = values.min() if is_order else values.min_by(order[0])
        elif function == "nunique":
            columns[name] = values.drop_nulls().n_unique().cast(pl.Int64)
        else:
            columns[name] = getattr(values, "sum" if function == "count" else function)()
    return rows.group_by(keys).agg(**columns) if keys else rows.select(**columns)
