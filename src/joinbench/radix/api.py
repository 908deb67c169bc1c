"""`join`, and the checks on its arguments."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, get_args

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.local import get_sync
from dask.tokenize import tokenize
from distributed import Client

from joinbench.common.errors import BadInput
from joinbench.internals.dask import before_join, lazy_join
from joinbench.radix.backend import Frames
from joinbench.radix.cpu.frames import PandasFrames
from joinbench.radix.graph import Plan
from joinbench.radix.layout import Cluster, Persisted, layout_of
from joinbench.radix.schema import SIDE_NAMES, How, schema_of


def join(
    left: dd.DataFrame | pd.DataFrame,
    right: dd.DataFrame | pd.DataFrame,
    on: Hashable | Sequence[Hashable],
    how: How = "inner",
) -> dd.DataFrame:
    """Join two tables on the column or list of columns `on`, with the radix join.

    The rows, columns and types are those of ``pandas.merge``, in any row order. Nothing is computed
    until the result is. It is laid out for the current client's workers, and is fastest when both
    tables have been persisted and waited for. dask-cudf tables are joined on their GPUs.
    """
    keys = list(on) if pd.api.types.is_list_like(on) else [on]  # type: ignore[arg-type]
    if faults := list(_faults(left, right, keys, how)):
        raise BadInput(*faults)
    # Dask would turn every object into a string.
    with dask.config.set({"dataframe.convert-string": False}):
        tables = [
            own if isinstance(own, dd.DataFrame) else dd.from_pandas(own, npartitions=1, sort=False)
            for own in (left, right)
        ]
    frames: Frames = PandasFrames()
    if _is_cudf(tables[0]):
        from joinbench.radix.gpu.cudf_frames import CudfFrames

        frames = CudfFrames()
    return join_tables(frames, tables, list(dict.fromkeys(keys)), how)


def join_tables(
    frames: Frames, tables: Sequence[dd.DataFrame], keys: list[Any], how: How
) -> dd.DataFrame:
    """Of tables whose partitions are `frames`."""
    metas = list(map(make_meta, tables))
    schema = schema_of(frames, metas, keys, how)
    client = _current_client()
    inputs = [Persisted.of(table, client) or table for table in tables]
    layout = layout_of(Cluster.of(client, frames.device), inputs)
    # Tasks of one name must be the same tasks, so the name covers all that shapes the graph.
    places = [(own.workers, own.sizes_bytes) for own in inputs if isinstance(own, Persisted)]
    identity = tokenize(*tables, keys, how, repr((schema.tables, layout, places)))
    return lazy_join(inputs, Plan(metas, keys, how, schema, layout, identity))


def plan_of(joined: dd.DataFrame) -> str:
    """The strategy follows from the inputs alone, so it is found by deciding once more."""
    graph, tasks = before_join(joined)
    key = graph.add_description()
    get: Any = client.get if (client := _current_client()) else get_sync
    return str(get(tasks | graph.tasks, key))


def _meta_of(table: Any) -> Any:
    return make_meta(table) if isinstance(table, dd.DataFrame) else table


def _is_cudf(table: Any) -> bool:
    kind = type(_meta_of(table))
    return kind.__module__.startswith("cudf") and kind.__name__ == "DataFrame"


def _faults(left: Any, right: Any, keys: list[Any], how: str) -> Iterator[str]:
    if how not in get_args(How):
        yield f"how is {how!r}. Use one of {', '.join(get_args(How))}."
    has_keys = bool(keys) and all(key is not None and isinstance(key, Hashable) for key in keys)
    if not has_keys:
        yield "on must name the column, or the list of columns, to join on."
    for side, table in zip(SIDE_NAMES, (left, right), strict=True):
        meta = _meta_of(table)
        if not isinstance(meta, pd.DataFrame) and not _is_cudf(meta):
            yield f"The {side} table is a {type(table).__name__}. Pass a Dask DataFrame."
        elif meta.columns.nlevels > 1:
            yield f"The {side} table's columns have several levels. Flatten their names."
        else:
            yield from _column_faults(side, meta, keys if has_keys else [])
    if _is_cudf(left) != _is_cudf(right):
        on_gpus, other = SIDE_NAMES[:: 1 if _is_cudf(left) else -1]
        yield (
            f"The {on_gpus} table is held by cuDF, and the {other} one is not. "
            "Move one of them with to_backend."
        )


def _column_faults(side: str, meta: pd.DataFrame, keys: list[Hashable]) -> Iterator[str]:
    for name, uses in Counter(meta.columns).items():
        if uses > 1:
            yield f"The {side} table has {uses} columns named {name!r}. Rename or drop some."
    for key in keys:
        if key in meta.columns:
            continue
        remedy = f"Its columns are {', '.join(map(repr, meta.columns))}."
        if key in meta.index.names:
            remedy = "That is its index: call reset_index() first."
        yield f"The {side} table has no column {key!r} to join on. {remedy}"


def _current_client() -> Client | None:
    with suppress(ValueError):
        client: Client = Client.current()
        return client
    return None
