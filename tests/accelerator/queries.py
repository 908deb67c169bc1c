"""An accelerated query's answer against stock Dask's."""

import random
import warnings
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd

from joinbench_accelerator import accelerate
from joinbench_accelerator.dask.query import takeover
from joinbench_accelerator.dask.query.translation import UNPLANNED
from joinbench_accelerator.operators import aggregation
from joinbench_accelerator.plan import planner
from tests.accelerator.query.programs import Program


@contextmanager
def as_if_large(seed=0):
    """Tables of a few rows are taken, and are planned in the ways that large ones would be."""
    draw = random.Random(seed)
    with (
        patch.object(takeover, "FEWEST_ROWS", 0),
        patch.object(planner, "FEWEST_TASK_ROWS", draw.choice([1, 8, 1000])),
        patch.object(planner, "BROADCAST_ROWS", draw.choice([0, 10, 1000])),
        patch.object(aggregation, "_SAMPLE_ROWS", draw.choice([2, 1000])),
    ):
        yield


def assert_same(given, expected):
    assert type(given) is type(expected)
    if isinstance(index := getattr(expected, "index", None), pd.MultiIndex):
        # `unstack` shows their order.
        for ours, theirs in zip(_used_levels(given.index), _used_levels(index), strict=True):
            pd.testing.assert_index_equal(ours, theirs)
    if isinstance(expected, list | tuple):
        assert len(given) == len(expected)
        for pair in zip(given, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(given, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        # Dask's shuffle names some partitions of a nameless series NaN.
        expected = expected.rename(None) if pd.isna(expected.name) is True else expected
        given = given.rename(None) if pd.isna(given.name) is True else given
        pd.testing.assert_series_equal(given, expected, check_exact=True)
    else:
        assert (pd.isna(given) and pd.isna(expected)) or given == expected


def _used_levels(index):
    pairs = zip(index.levels, index.codes, strict=True)
    return [level[np.unique(codes[codes >= 0])] for level, codes in pairs]


def check_pipeline(seed, tables, stock=nullcontext, compare=assert_same):
    """Gives the steps, or None if Dask itself fails. A third are compared by partition."""

    def answer(result):
        is_whole = seed % 3 or not hasattr(result, "index")
        return result.compute() if is_whole else dask.compute(*result.to_delayed())

    by_tasks = dask.config.set({"dataframe.shuffle.method": "tasks"})
    with warnings.catch_warnings(action="ignore"), by_tasks:
        try:
            with stock():
                expected = answer((program := Program(seed, tables)).result)
        except Exception:
            return None
        eagerly = patch.object(takeover.Takeover, "_check_gain", lambda *_: None)
        try:
            with as_if_large(seed), eagerly, accelerate() as acceleration:
                compare(answer(program.again()), expected)
            unplanned = [step for step in acceleration.steps if UNPLANNED in step.reason]
            assert not unplanned, unplanned
        except Exception as error:
            error.add_note(f"Seed {seed}:\n{program}")
            raise
    return acceleration.steps
