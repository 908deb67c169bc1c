"""Whether a pipeline differs from stock Dask's only in a way that the manual lists."""

from contextlib import suppress
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr._merge import Merge
from pandas._libs import join

from tests.accelerator.queries import check_pipeline
from tests.accelerator.query.programs import Program


def outcome_of(seed, tables):
    """In words, and the steps. A difference that is not listed raises."""
    try:
        steps = check_pipeline(seed, tables)
    except AssertionError:
        for outcome, check in _LISTED.items():
            with suppress(AssertionError):
                if steps := check(seed, tables):
                    return outcome, steps
        raise
    return ("failed in Dask", []) if steps is None else ("agreed", steps)


def _with_pandas_order_mended(seed, tables):
    """An inner merge with as many rows as its left table takes each of those to be there once."""
    stock = join.inner_join

    def inner_join(left, right, groups, sort=True):
        pairs = stock(left, right, groups, sort=sort)
        if sort or len(pairs[0]) != len(left):
            return pairs
        return tuple(rows[np.lexsort(pairs[::-1])] for rows in pairs)

    with patch.object(join, "inner_join", inner_join):
        return check_pipeline(seed, tables)


def _with_no_shuffle_skipped(seed, tables):
    """Shuffling rows that are truly in place changes nothing."""
    shuffling = patch.object(Merge, "_on_condition_already_partitioned", lambda *_: False)
    return check_pipeline(seed, tables, stock=lambda: shuffling)


def _but_for_types(seed, tables):
    merges = (step for step in Program(seed, tables).result.expr.walk() if isinstance(step, Merge))
    inputs = (table for merge in merges for table in merge.dependencies())
    return any(map(_is_mistyped, inputs)) and check_pipeline(seed, tables, compare=_same_values)


def _is_mistyped(table):
    partitions = dask.compute(*dask.dataframe.dask_expr.new_collection(table).to_delayed())
    return any(not each.dtypes.equals(table._meta.dtypes) for each in partitions)


def _same_values(given, expected):
    if isinstance(expected, tuple):
        for pair in zip(given, expected, strict=True):
            _same_values(*pair)
    elif isinstance(expected, pd.DataFrame | pd.Series):
        frames = map(pd.DataFrame, (given, expected))
        lax = {"check_dtype": False, "check_index_type": False, "check_exact": True}
        pd.testing.assert_frame_equal(*frames, **lax)
    else:
        assert given == expected


_LISTED = {
    "pandas left its order": _with_pandas_order_mended,
    "Dask skipped a shuffle": _with_no_shuffle_skipped,
    "partitions had several types": _but_for_types,
}
