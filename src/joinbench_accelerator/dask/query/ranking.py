"""Sorting, and taking the first rows, with ties where pandas leaves them."""

from collections.abc import Callable
from typing import Any

from dask.dataframe.dask_expr import _expr, _reductions, _shuffle

from joinbench_accelerator.dask.query.grouping import KEY_TYPES
from joinbench_accelerator.dask.query.translated import (
    Translate,
    Translated,
    known,
    labelled,
    require,
)
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.plan.operators import Layout, Sort
from joinbench_accelerator.plan.terms import TEXTS, TIMES, WHOLE, Unsupported, numbered

_SPLIT_EVERY = 8


def _sort(step: Table, rows: Translated, by: Any, ascending: Any, nulls_last: bool = True) -> Sort:
    if (
        not rows.index
        or (step.frame.ndim == 1) != (by is None)
        or not hasattr(step.frame._meta, "index")
    ):
        raise Unsupported("it does not sort a frame or a series")
    labels = by if isinstance(by, list) else [by]
    keys = (
        rows.columns if by is None else tuple(labelled(rows, step.frame, each) for each in labels)
    )
    ups = tuple(ascending) if isinstance(ascending, list) else (ascending,) * len(keys)
    if not keys or len(ups) != len(keys) or not all(isinstance(up, bool) for up in ups):
        raise Unsupported(f"it has ascending={ascending!r}")
    for key in keys:
        known(key, "sorts", (*KEY_TYPES, "int64[pyarrow]"))
    # pandas sorts several keys, and Arrow its own types, with stable methods.
    is_stable = len(keys) > 1 or keys[0].type in (*TEXTS, "int64[pyarrow]")
    return Sort(keys, ups, nulls_last, is_stable)


def _limit(step: Table) -> int:
    if type(step.n) is not int or step.n <= 0:
        raise Unsupported(f"it has n={step.n!r}")
    return int(step.n)


def _sort_values(step: Table, translate: Translate) -> Translated:
    require(step, sort_function=[None], sort_function_kwargs=[None], npartitions=[None, 1])
    require(step, na_position=["first", "last"])
    rows = translate(step.frame)
    if rows.layout.partitions > 1:
        raise Unsupported("it divides several partitions by a sample")
    sort = _sort(step, rows, step.by, step.ascending, step.na_position == "last")
    if step.ignore_index and list(step._meta.index.names) != [None]:
        raise Unsupported("Dask declares the index that it drops")
    ranked, position = rows.ranked(sort)
    return (
        Translated(ranked.table, ranked.columns, (position,), ranked.layout)
        if step.ignore_index
        else ranked
    )


def _sorted_head(step: Table, translate: Translate) -> Translated:
    rows, limit = translate(step.frame), _limit(step)
    require(step, split_every=[None])
    sort = _sort(step, rows, step.operand("_columns"), step.ascending)
    if not sort.is_stable:
        # Each level of Dask's tree sorts again, and may move ties.
        rows, _ = rows.ranked(sort, limit)
        while (count := rows.layout.partitions) > _SPLIT_EVERY:
            batches = tuple(number // _SPLIT_EVERY for number in range(count))
            batch = numbered("bucket", batches[-1] + 1, rows.layout.partition, value=batches)
            layout = Layout(batch, batches[-1] + 1, rows.layout.order)
            rows, _ = Translated(rows.table, rows.columns, rows.index, layout).ranked(sort, limit)
    return rows.repartitioned(1).ranked(sort, limit)[0]


def _extremes(step: Table, translate: Translate) -> Translated:
    rows, ascending = translate(step.frame), isinstance(step, _reductions.NSmallest)
    sort = _sort(step, rows, step.operand("_columns"), ascending)
    for key in sort.keys:
        known(key, "takes the extremes of", (*WHOLE, "float64", *TIMES))
        if key.has_nulls and len(sort.keys) > 1:
            raise Unsupported("one of its several keys may have nulls")
    return rows.repartitioned(1).ranked(sort._replace(is_stable=True), _limit(step))[0]


def _head(step: Table, translate: Translate) -> Translated:
    rows = translate(step.frame)
    if rows.layout.partitions > 1 or step.operand("npartitions") not in (1, -1) or not rows.index:
        raise Unsupported("it needs only the first partitions")
    return rows.ranked(None, _limit(step))[0]


RANKING: dict[type, Callable[[Table, Translate], Translated]] = {
    _shuffle.SortValues: _sort_values,
    _reductions.NFirst: _sorted_head,
    _reductions.NLargest: _extremes,
    _reductions.NSmallest: _extremes,
    _expr.Head: _head,
}
