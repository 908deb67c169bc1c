"""A stand-in for dask-cudf. Importing it teaches Dask about cuDF's frames, as the real one does."""

import cudf
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from cudf.core.dtypes import is_own_kind
from cudf.core.frame import hash_values, to_device, to_host
from dask.dataframe import dispatch
from dask.sizeof import sizeof

_KINDS = {cudf.DataFrame: dd.DataFrame, cudf.Series: dd.Series, cudf.Index: dd.Index}

for _kind, _collection in _KINDS.items():
    dd.get_collection_type.register(_kind, lambda _, collection=_collection: collection)
    dispatch.get_parallel_type.register(_kind, lambda _, collection=_collection: collection)
    sizeof.register(_kind, _kind._size_bytes)


@dispatch.make_meta_dispatch.register(tuple(_KINDS))
def _make_meta(frame, index=None):
    return to_device(dispatch.make_meta(frame._host))


@dispatch.meta_nonempty.register(tuple(_KINDS))
def _meta_nonempty(frame):
    for dtype in frame.dtypes if frame.ndim == 2 else [frame.dtype]:
        if isinstance(dtype, pd.ArrowDtype) and is_own_kind(dtype.pyarrow_dtype):
            raise TypeError(f"Don't know how to handle column of type {dtype}")
    if frame.ndim == 1:
        return to_device(dispatch.meta_nonempty(frame._host))
    # Dask knows nothing of the types that are cuDF's own.
    arrow_columns = [name for name, dtype in frame.dtypes.items() if hasattr(dtype, "to_arrow")]
    filled = dispatch.meta_nonempty(frame._host.drop(columns=arrow_columns))
    nulls = {name: frame._host[name].reindex(filled.index) for name in arrow_columns}
    return to_device(filled.assign(**nulls)[list(frame.columns)])


@dispatch.concat_dispatch.register(tuple(_KINDS))
def _concat(frames, axis=0, ignore_index=False, **_):
    return cudf.concat(frames, axis=axis, ignore_index=ignore_index)


@dispatch.hash_object_dispatch.register(tuple(_KINDS))
def _hash(frame, index=True):
    return hash_values(frame.reset_index() if index else frame)


@dispatch.group_split_dispatch.register(cudf.DataFrame)
def _split(frame, groups, count, ignore_index=False):
    groups = to_host(groups.astype("int32")).to_numpy()
    pieces = dispatch.group_split_dispatch(frame._host, groups, count, ignore_index=ignore_index)
    return {group: to_device(piece) for group, piece in pieces.items()}


@dispatch.to_pyarrow_table_dispatch.register(cudf.DataFrame)
def _to_arrow(frame, preserve_index=None):
    return pa.Table.from_pandas(frame._host, preserve_index=preserve_index)


@dispatch.from_pyarrow_table_dispatch.register(cudf.DataFrame)
def _from_arrow(meta, table, self_destruct=None):
    return to_device(dispatch.from_pyarrow_table_dispatch(meta._host, table))
