"""Partitions that are not of their declared types, which Dask's own merge takes as they are."""

from collections.abc import Hashable, Sequence

import pandas as pd
from dask.dataframe.utils import UNKNOWN_CATEGORIES

from joinbench_accelerator.frames.base import Dtype, Frame
from joinbench_accelerator.frames.cpu.conversion import is_same
from joinbench_accelerator.frames.schema import Schema, schema_of
from joinbench_accelerator.plan.query import Level

Found = dict[Hashable, list[Dtype]]
"""The types that some partitions of a table hold, by column."""


def found_in(schema: Schema, frames: Sequence[Sequence[Frame]]) -> list[Found]:
    """For each side. None is looked for unless the join stands in for Dask's."""
    found: list[Found] = [{}, {}]
    for table in schema.tables if schema.query.replaces_dask else ():
        for frame in map(table.filled, filter(len, frames[table.side])):
            dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))
            for name in table.names:
                if isinstance(name, Level):
                    dtypes[name] = schema.frames.series(frame, name).dtype
                # A key that is missing is refused as the partition is read.
                if name in dtypes:
                    found[table.side].setdefault(name, []).append(dtypes[name])
    return found


def gained_nulls(schema: Schema, side: int, frames: Sequence[Frame]) -> set[Hashable]:
    """As `Schema.gained_nulls`. Only pandas changes a column's type to hold them."""
    names = {
        output.name: schema.tables[side].fields[output.fields[side]].name
        for output in schema.outputs
        if side in output.fields and output.codec.dtype_with_nulls(True) is not output.codec.dtype
    }
    return {
        output
        for frame in frames
        for output, name in names.items()
        if isinstance(frame, pd.DataFrame) and (isinstance(name, Level) or name in frame)
        if (series := schema.frames.series(frame, name)).dtype != schema.dtypes[side][name]
        and series.hasnans
    }


def retyped(schema: Schema, sources: Sequence[Sequence[Found]]) -> Schema:
    """For the types that all the sources have found. It is the same schema if none differs."""
    changes: list[dict[Hashable, Dtype]] = [{}, {}]
    for table in schema.tables:
        for name in table.names:
            dtypes = [dtype for source in sources for dtype in source[table.side].get(name, ())]
            if not all(is_same(dtype, schema.dtypes[table.side][name]) for dtype in dtypes):
                changes[table.side][name] = _common(dtypes)
    if not any(changes):
        return schema
    dtypes = [
        {**declared, **changed} for declared, changed in zip(schema.dtypes, changes, strict=True)
    ]
    return schema_of(schema.frames, dtypes, schema.query)


def _common(dtypes: list[Dtype]) -> Dtype:
    common = pd.concat(pd.Series(dtype=dtype) for dtype in dict.fromkeys(dtypes)).dtype
    if all(dtype.name == "category" for dtype in dtypes) and common.name != "category":
        return pd.CategoricalDtype([UNKNOWN_CATEGORIES])
    return common
