"""Group-bys: in one task, or shrunk in each task and then combined.

`functions` has, for each column of the result, its function and the name of its argument.
`first` is by the columns in `order`. One that is named `word` is a number that is never null.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import polars as pl
from toolz import dissoc

from joinbench_accelerator.operators import sorting
from joinbench_accelerator.operators.packing import Packing, packing_of
from joinbench_accelerator.operators.rows import Rows, collected, hashed

Functions: TypeAlias = Mapping[str, tuple[str, str]]
_SAMPLE_ROWS = 2**16
_SHRUNK_SHARE = 0.5
"""Grouping that would leave more of the rows than this costs more than sending them."""
_PACKED = "packed keys"


def aggregate(rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str]) -> Rows:
    return _finished(rows, keys, functions, order, True)


def shrink(
    rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str], are_few: bool
) -> Rows:
    """The same columns come out whether or not the rows were grouped. `are_few` spares the test."""
    states = {name: pl.col(name) for name in (*keys, *order)}
    for name, (function, argument) in functions.items():
        values = pl.col(argument)
        if function != "key":
            states[name] = values.is_not_null().cast(pl.Int64) if function == "count" else values
    if any(function == "median" for function, _ in functions.values()):
        return rows.select(**states)
    distinct = {name: states[name] for name, each in functions.items() if each[0] == "nunique"}
    rows, finer = rows.with_columns(**distinct), [*keys, *distinct]
    if keys and not are_few:
        rows = (frame := collected(rows)).lazy()
        if not _would_shrink(frame, finer):
            return rows.select(**states)
    others = {name: each for name, each in functions.items() if name not in distinct}
    others |= {name: ("first", name) for name in order}
    return _grouped(rows, finer, _aggregates(others, order, True), order).select(list(states))


def combine(rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str]) -> Rows:
    return _finished(rows, keys, functions, order, False)


def _finished(
    rows: Rows, keys: Sequence[str], functions: Functions, order: Sequence[str], are_rows: bool
) -> Rows:
    columns = _aggregates(functions, order, are_rows)
    counted = {
        name: argument if are_rows else name
        for name, (function, argument) in functions.items()
        if function == "nunique"
    }
    if not keys or not (counted or keys[1:]):
        return _keyed(_grouped(rows, keys, columns, order), functions)
    frame = collected(rows)
    if len(frame) <= _SAMPLE_ROWS or not (packing := packing_of(frame, keys)):
        return _keyed(_grouped(frame.lazy(), keys, columns, order), functions)
    counts = {
        name: _distinct_counts(frame, pairs)
        for name, argument in counted.items()
        if (pairs := packing_of(frame, [*keys, argument]))
    }
    rows = frame.lazy().with_columns(packing.word.alias(_PACKED))
    groups = _grouped(rows, [_PACKED], dissoc(columns, *counts), order)
    if counts:
        groups = collected(sorting.order(groups, [_PACKED])).with_columns(**counts).lazy()
    return _keyed(groups.with_columns(**packing.columns(pl.col(_PACKED))), functions)


def _distinct_counts(frame: pl.DataFrame, pairs: Packing) -> pl.Series:
    """Of the last field, for each group of the others, in their order."""
    words = frame.select(pairs.word).to_series().to_numpy(writable=True)
    words.sort()
    distinct = pl.Series(words).set_sorted().unique(maintain_order=True)
    keys: pl.Series = distinct // 2 ** pairs.fields[-1].bits
    return keys.rle().struct.field("len").cast(pl.Int64)


def _would_shrink(frame: pl.DataFrame, keys: Sequence[str]) -> bool:
    if len(frame) <= _SAMPLE_ROWS:
        return True
    groups = hashed(list(map(pl.col, keys))).approx_n_unique()
    samples = (frame.head(_SAMPLE_ROWS * factor) for factor in (1, 16))
    return any(rows.select(groups).item() < _SHRUNK_SHARE * len(rows) for rows in samples)


def _aggregates(functions: Functions, order: Sequence[str], are_rows: bool) -> dict[str, pl.Expr]:
    """Of the table's own rows, or else of what `shrink` has made of them."""
    columns = {}
    for name, (function, argument) in functions.items():
        values = pl.col(argument if are_rows else name)
        if function == "first" and list(order) == ["word"]:
            columns[name] = values.min() if argument == "word" else values.min_by("word")
        elif function == "nunique":
            columns[name] = values.drop_nulls().n_unique().cast(pl.Int64)
        elif function == "median":
            # The mean of the middle two, rounded as in pandas.
            columns[name] = values.quantile(0.5, "midpoint")
        elif function == "count":
            columns[name] = values.count().cast(pl.Int64) if are_rows else values.sum()
        elif function != "key":
            columns[name] = getattr(values, function)()
    return columns


def _grouped(
    rows: Rows, keys: Sequence[str], columns: Mapping[str, pl.Expr], order: Sequence[str]
) -> Rows:
    if order and list(order) != ["word"]:
        rows = sorting.order(rows, order)
    return rows.group_by(keys).agg(**columns) if keys else rows.select(**columns)


def _keyed(groups: Rows, functions: Functions) -> Rows:
    named = {name: pl.col(key) for name, (function, key) in functions.items() if function == "key"}
    return groups.with_columns(**named)
