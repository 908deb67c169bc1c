"""Terms as Polars' expressions, with pandas' answers where the two differ."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from joinbench_accelerator.frames.cpu.arrow_tables import arrow_type, to_arrow, to_pandas
from joinbench_accelerator.plan.terms import Term

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OPERATORS = {name: getattr(operator, name) for name in (*_COMPARISONS, "xor", "invert")}
_OPERATORS |= {"and": operator.and_, "or": operator.or_}
_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "neg", "abs")


@cache
def polars_type(type: str) -> pl.DataType:
    return pl.Series(pa.array([], arrow_type(type))).dtype


def expression(term: Term) -> pl.Expr:
    function, dtype = term.function, polars_type(term.type)
    if function in ("column", "scalar"):
        return pl.col(term.name)
    if function == "literal":
        return pl.lit(term.value, pl.Int64 if dtype.is_temporal() else dtype).cast(dtype)
    arguments = list(map(expression, term.arguments))
    if function in _OPERATORS:
        result: pl.Expr = _OPERATORS[function](*arguments)
    elif function in _ARITHMETIC:
        result = getattr(operator, function)(*arguments)
        result = result.fill_nan(None) if dtype.is_float() else result
    elif function in _IN_BATCHES:
        batch = partial(_in_batch, _IN_BATCHES[function], term)
        result = pl.map_batches(arguments, batch, return_dtype=dtype, is_elementwise=True)
    else:
        result = _FUNCTIONS[function](term, *arguments)
    return result


def predicate(term: Term) -> pl.Expr:
    """A filter drops nulls anyway, and a scan can skip row groups only by a bare comparison."""
    if term.function in ("and", "or"):
        joined: pl.Expr = _OPERATORS[term.function](*map(predicate, term.arguments))
        return joined
    if term.function == "fill" and term.arguments[1].value is False:
        return predicate(term.arguments[0])
    # Polars would do the arithmetic on a row group's bounds, where integers may wrap round.
    return expression(term).fill_null(False) if _has_arithmetic(term) else expression(term)


def _has_arithmetic(term: Term) -> bool:
    return term.function in _ARITHMETIC or any(map(_has_arithmetic, term.arguments))


def _is_in(term: Term, values: pl.Expr) -> pl.Expr:
    dtype = polars_type(term.arguments[0].type)
    listed = term.value.tolist() if term.value.dtype == object else term.value
    return values.is_in(pl.Series(listed).cast(dtype).implode())


def _time_part(term: Term, times: pl.Expr) -> pl.Expr:
    part: pl.Expr = (
        times.dt.weekday() - 1 if term.value == "weekday" else getattr(times.dt, term.value)()
    )
    return part.cast(polars_type(term.type))


def _bucket(term: Term, numbers: pl.Expr) -> pl.Expr:
    return pl.lit(pl.Series(term.value, dtype=pl.Int64)).gather(numbers)


_FUNCTIONS: dict[str, Callable[..., pl.Expr]] = {
    "cast": lambda term, values: values.cast(polars_type(term.type)),
    "fill": lambda term, values, other: values.fill_null(other),
    "is_null": lambda term, values: values.is_null(),
    "where": lambda term, test, values, other: pl.when(test).then(values).otherwise(other),
    "is_in": _is_in,
    "startswith": lambda term, text: text.str.starts_with(term.value),
    "endswith": lambda term, text: text.str.ends_with(term.value),
    "contains": lambda term, text: text.str.contains(term.value, literal=True),
    "matches": lambda term, text: text.str.contains(term.value),
    "slice": lambda term, text: text.str.slice(*term.value),
    "length": lambda term, text: text.str.len_chars().cast(pl.Int64),
    "time_part": _time_part,
    "pack": lambda term, high, low: high * 2**term.value + low,
    "partition": lambda term, row: row // 2**term.value,
    "bucket": _bucket,
}


def _in_batch(function: Callable[..., Any], term: Term, columns: list[pl.Series]) -> pl.Series:
    with np.errstate(all="ignore"):
        return pl.Series(function(term, *columns), nan_to_null=True)


def _in_pandas(values: pl.Series, term: Term) -> pd.Series:
    return pd.Series(to_pandas(values.to_arrow(), term.type), copy=False)


def _dask_hash(term: Term, *keys: pl.Series) -> Any:
    """Dask hashes numbers as floats, so that equal ones of two types meet."""
    rows = max(map(len, keys), key=lambda count: count != 1)
    columns = {}
    for number, (values, key) in enumerate(zip(keys, term.arguments, strict=True)):
        values = values if len(values) == rows else values.new_from_index(0, rows)
        is_number = values.dtype.is_numeric() or values.dtype == pl.Boolean
        columns[number] = (
            values.cast(pl.Float64).to_numpy() if is_number else _in_pandas(values, key)
        )
    # Looking for repeated strings is wasted where there are few. Nulls are hashed only that way.
    texts = [values for values in keys if values.dtype == pl.String]
    repeat = any(text.has_nulls() for text in texts) or all(
        2 * text.to_frame().select(pl.all().approx_n_unique()).item() < rows for text in texts
    )
    frame = pd.DataFrame(columns, copy=False)
    hashes = pd.util.hash_pandas_object(frame, index=False, categorize=repeat)
    return (hashes.to_numpy() % np.uint64(term.value)).view(np.int64)


def _by_accessor(term: Term, values: pl.Series) -> Any:
    accessor, method, arguments, options = term.value
    series = _in_pandas(values, term.arguments[0])
    return to_arrow(getattr(getattr(series, accessor), method)(*arguments, **options), term.type)


# Polars multiplies by a divisor's reciprocal, so that 49 / 49 is not 1. It also has other rules for
# halves, letter case and white space.
_IN_BATCHES: dict[str, Callable[..., Any]] = {
    "divide": lambda term, left, right: left.to_numpy() / right.to_numpy(),
    "round": lambda term, values: values.to_numpy().round(term.value),
    "sqrt": lambda term, values: np.sqrt(values.to_numpy()),
    "dask_hash": _dask_hash,
    "accessor": _by_accessor,
}
