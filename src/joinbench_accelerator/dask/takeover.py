"""Which of Dask's merges the radix join may take over: those that it does as well, and faster.

Each reason for leaving one to Dask ends the sentence "It stays with Dask, as ...".
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from joinbench_accelerator.dask.merge import StockPlan
from joinbench_accelerator.dask.site import Site
from joinbench_accelerator.dask.tables import local_bytes
from joinbench_accelerator.errors import BadInput
from joinbench_accelerator.frames.cpu.codecs import holds_no_nulls
from joinbench_accelerator.frames.cpu.conversion import is_same
from joinbench_accelerator.frames.cpu.pandas_frames import PandasFrames
from joinbench_accelerator.frames.schema import Schema, dtypes_of, schema_of
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDE_NAMES, Query, query_of
from joinbench_accelerator.plan.route import sizes_bytes
from joinbench_accelerator.radix.as_dask import can_sort

_TINY_BYTES = 2**20


def is_streamed(how: str, plan: StockPlan) -> bool:
    """Dask may broadcast the left table of a semi-join, whose rows it then gives more than once."""
    return plan.kind == "broadcast" and not (how == "leftsemi" and plan.small == LEFT)


def order_refusal(schema: Schema, plan: StockPlan) -> str | None:
    """Where a later step may care for the order of rows, and radix cannot give Dask's."""
    if plan.is_free:
        return None
    if is_streamed(schema.query.how, plan):
        return (
            None if plan.is_single else "it broadcasts several partitions, in an order of its own"
        )
    if schema.query.how == "outer" and not can_sort(schema):
        return "it sorts an outer merge, and the keys are objects"
    return None


def shape_refusal(how: str, plan: StockPlan) -> str | None:
    if plan.kind == "aligned":
        return "the tables are already aligned"
    if not is_streamed(how, plan):
        return "it keeps the index in order" if plan.is_sorted else None
    sizes = list(map(local_bytes, plan.tables))
    if None not in sizes and sum(own or 0 for own in sizes) < _TINY_BYTES:
        return "the tables are tiny, and need no shuffle"
    return "it sorts an outer merge of single partitions" if how == "outer" else None


def size_refusal(how: str, plan: StockPlan, site: Site) -> str | None:
    """With no cluster, P2P could not start again on finding partitions of other types."""
    if site.name or is_streamed(how, plan):
        return None
    fits = 2 * sizes_bytes(site, plan.tables)[1] <= site.cluster.memory_bytes
    return None if fits else "the tables may not fit in memory, and there is no cluster"


def declared_schema(arguments: dict[str, Any], metas: Sequence[Any], meta: Any) -> Schema:
    """Raises `BadInput` unless the result is the one that Dask has declared."""
    if not all(type(own) is pd.DataFrame for own in metas):
        raise BadInput("the tables are not held by pandas")
    if any(own.columns.nlevels > 1 or own.columns.has_duplicates for own in (*metas, meta)):
        raise BadInput("the columns' names repeat or have several levels")
    query = _query(arguments, metas)
    try:
        schema = schema_of(PandasFrames(), dtypes_of(metas), query)
    except BadInput:
        raise BadInput("radix does not compare keys of these types") from None
    (declared,) = dtypes_of([meta])
    if query.columns != list(meta.columns) or len(query.index_names) not in (0, meta.index.nlevels):
        raise BadInput("radix would give other columns")
    for output, dtype in zip(schema.outputs, declared.values(), strict=False):
        own = output.codec.dtype
        # Whether Dask declares integers to have gained nulls is chance.
        gained_nulls = holds_no_nulls(own) and dtype == output.codec.dtype_with_nulls(True)
        possible = own, *(output.side_dtypes or {}).values()
        if not any(is_same(given, dtype) for given in possible) and not gained_nulls:
            raise BadInput(f"radix would give {output.name} as {own}, and Dask as {dtype}")
    names = tuple(meta.index.names[: len(query.index_names)])
    return replace(schema, query=replace(query, index_names=names))


def _query(arguments: dict[str, Any], metas: Sequence[Any]) -> Query:
    given = (arguments[f"{side}_on"] for side in SIDE_NAMES)
    on = [own if own is None or isinstance(own, list) else [own] for own in given]
    for meta, names in zip(metas, on, strict=True):
        known = (*meta.columns, *meta.index.names)
        if not all(pd.api.types.is_hashable(name) and name in known for name in names or ()):
            raise BadInput("a key is not given by its name")
    levels = [list(meta.index.names) for meta in metas]
    if on == [None, None] and max(map(len, levels)) > 1 and levels[LEFT] != levels[RIGHT]:
        raise BadInput("the indexes have different levels")
    query = query_of(metas, arguments["how"], on, arguments["suffixes"], arguments["indicator"])
    return replace(query, replaces_dask=True)
