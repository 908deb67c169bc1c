"""Running the calls of one of a stage's tasks."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias

import pyarrow as pa

from joinbench_accelerator.operators import aggregation, joining, rows, sorting

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(rows.scan, rows.from_pandas, rows.concat, rows.select, rows.keep, rows.constant),
        *(rows.split_by_hash, rows.split_by_number, rows.shard),
        *(rows.as_frame, rows.as_scalar, rows.as_totals),
        *(joining.join, joining.only, joining.key_filter, joining.sieve, joining.sieve_by),
        *(aggregation.aggregate, aggregation.shrink, aggregation.combine),
        *(sorting.order, sorting.contenders, sorting.rank),
    )
}


_Call: TypeAlias = tuple[str, Sequence[Any]]


def _finest_sieves_first(calls: Sequence[_Call]) -> Iterator[_Call]:
    for function, run in groupby(calls, itemgetter(0)):
        is_sieve = function == "sieve"
        yield from sorted(run, key=lambda call: call[1][0][0].share if is_sieve else 0)


def run_calls(calls: Sequence[_Call]) -> Any:
    """Each but the first is also given the result of the one before."""
    before: list[Any] = []
    for function, arguments in _finest_sieves_first(calls):
        before = [_FUNCTIONS[function](*before, *arguments)]
    (result,) = before
    return rows.as_table(result) if isinstance(result, rows.Rows) else result


# Polars reads its number of threads when each of its two pools is first used.
rows.collected(rows.concat([pa.table({"number": [0]})]).group_by("number").len())
