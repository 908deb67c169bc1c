"""Partitioned tables, and the comparison with ``pandas.merge``."""

import warnings
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from unittest.mock import patch
from uuid import uuid4

import dask
import dask.dataframe as dd
import pandas as pd
from dask.utils import key_split

from joinbench import join
from joinbench_accelerator.dask.api import plan_of
from joinbench_accelerator.dask.radix_merge import RadixMerge
from joinbench_accelerator.frames.cpu.codecs import holds_no_nulls
from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
from joinbench_accelerator.frames.gpu.device_frame import DeviceFrame
from joinbench_accelerator.plan.tuning import TUNING

HOWS = ("inner", "left", "right", "outer")


class OnCpu:
    name = "cpu"

    def join(self, left, right, on, how="inner", **options):
        self.joined = join(left, right, on, how, **options)
        return self.joined

    @property
    def plan(self):
        """Of the last join."""
        return plan_of(self.joined)

    def holds(self, values):
        return True

    def tune(self, patch, **sizes):
        patch.setitem(TUNING, self.name, replace(TUNING[self.name], **sizes))


class OnGpu(OnCpu):
    """Each partition is copied to the device, and the result's are brought back in Arrow types."""

    name = "gpu"

    def join(self, left, right, on, how="inner", **options):
        tables = [_mapped(table, DeviceFrame.from_pandas, table._meta) for table in (left, right)]
        with patch("joinbench_accelerator.dask.api._frames_of", return_value=CupyFrames()):
            self.joined = join(*tables, on, how, **options)
        declared = self.joined._meta
        meta = _from_device(DeviceFrame.from_pandas(declared), declared=None)
        return _mapped(self.joined, _from_device, meta, declared=declared.dtypes.to_dict())

    def holds(self, values):
        name = str(values.dtype)
        if name == "object":
            return pd.api.types.infer_dtype(values) == "string"
        return not name.startswith(("complex", "interval", "period", "Sparse", "null"))


def _mapped(table, function, meta, **keywords):
    with dask.config.set({"dataframe.convert-string": False}):
        parts = [dask.delayed(function)(part, **keywords) for part in table.to_delayed()]
        return dd.from_delayed(parts, meta=meta, verify_meta=False)


def _from_device(frame, declared):
    assert declared in (None, {name: series.dtype for name, series in frame.columns.items()})
    columns = {name: series.to_arrow() for name, series in frame.columns.items()}
    return pd.DataFrame(
        {name: pd.arrays.ArrowExtensionArray(column) for name, column in columns.items()}
    )


def partitioned(frame, cuts=2):
    """`cuts` is a number of even partitions, or the rows to cut at. Types stay as they are."""
    if isinstance(cuts, int):
        cuts = [len(frame) * part // cuts for part in range(1, cuts)]
    parts = [frame.iloc[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(frame)])]
    return from_parts(parts, frame.iloc[:0])


def from_parts(parts, meta):
    with dask.config.set({"dataframe.convert-string": False}):
        # Dask would take tables that differ only in their kind of string for one table.
        return dd.from_map(_itself, parts, meta=meta, enforce_metadata=False, args=[uuid4().hex])


def _itself(part, _name):
    return part


def partitions_of(joined, **key_types):
    """The computed partitions. All have the declared types, unless those cannot hold nulls, or
    are of keys whose types are given.
    """
    parts = dask.compute(*joined.to_delayed())
    assert len(parts) == joined.npartitions
    for name, declared in joined.dtypes.items():
        if declared == "category" and not joined[name].cat.known:
            declared = "category"
        elif holds_no_nulls(declared) and any(part[name].hasnans for part in parts):
            declared = parts[0][name].dtype
        elif name in key_types:
            declared = key_types[name]
        for part in parts:
            pd.testing.assert_index_equal(part.columns, joined.columns)
            assert part[name].dtype == declared, name
    return parts


def steps_of(frame, fuse=True):
    return {key_split(key) for key in frame.optimize(fuse=fuse).dask}


def rows_of(*frames):
    """Rows as a multiset, with every kind of null as None."""
    return Counter(
        tuple(None if value is pd.NA or value != value else value for value in row)
        for frame in frames
        for row in zip(*(frame[name].tolist() for name in frame), strict=True)
    )


def merged(left, right, on, how):
    with warnings.catch_warnings(action="ignore"):
        return pd.merge(left, right, on=on, how=how)


def assert_joins_as_pandas(joined, left, right, on, how):
    expected = merged(left, right, on, how)
    assert list(joined.columns) == list(expected.columns)
    key_types = {
        name: expected[name].dtype
        for name in ([on] if isinstance(on, str) else on)
        if type(joined.expr) is RadixMerge and _is_typed_by_its_rows(left[name], right[name], how)
    }
    assert rows_of(*partitions_of(joined, **key_types)) == rows_of(expected)


def _is_typed_by_its_rows(left, right, how):
    are_plain = all(keys.dtype.kind in "iufmM" for keys in (left, right))
    return how in ("right", "outer") and are_plain and left.dtype != right.dtype
