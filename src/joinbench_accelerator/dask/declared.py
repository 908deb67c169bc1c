"""One of Dask's merges in the join's own terms, if the join gives what Dask has declared.

Each reason why not ends the sentence "It stays with Dask, as ...".
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from joinbench_accelerator.errors import BadInput
from joinbench_accelerator.frames.cpu.codecs import holds_no_nulls
from joinbench_accelerator.frames.cpu.conversion import is_same
from joinbench_accelerator.frames.cpu.pandas_frames import PandasFrames
from joinbench_accelerator.frames.schema import Schema, dtypes_of, schema_of
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDE_NAMES, Level, Query, query_of

_TYPES_KEYS_AS_RADIX_DOES = pd.__version__.startswith("3.0.")


def declared_schema(arguments: dict[str, Any], metas: Sequence[Any], meta: Any) -> Schema:
    """Raises `BadInput` unless the result is the one that Dask has declared."""
    if not all(type(table) is pd.DataFrame for table in metas):
        raise BadInput("the tables are not held by pandas")
    if any(frame.columns.nlevels > 1 or frame.columns.has_duplicates for frame in (*metas, meta)):
        raise BadInput("the columns' names repeat or have several levels")
    if all(table.attrs for table in metas):
        raise BadInput("both tables have attrs, which pandas may keep")
    query = _query(arguments, metas)
    dtypes = dtypes_of(metas)
    if not _TYPES_KEYS_AS_RADIX_DOES and any(_is_retyped(key, dtypes) for key in query.keys):
        raise BadInput("this pandas has its own rules for an index or a time of two types")
    try:
        schema = schema_of(PandasFrames(), dtypes, query)
    except BadInput:
        raise BadInput("radix does not compare keys of these types") from None
    (declared,) = dtypes_of([meta])
    if query.columns != list(meta.columns) or len(query.index_names) not in (0, meta.index.nlevels):
        raise BadInput("radix would give other columns")
    for selected, output in zip(query.selected, schema.outputs, strict=True):
        is_mixed = output.side_dtypes and output.side_dtypes[LEFT].kind in "iuf"
        if is_mixed and isinstance(selected.sources[0][1], Level):
            raise BadInput("pandas types a level that meets other numbers by their values")
    for output, dtype in zip(schema.outputs, declared.values(), strict=False):
        ours = output.codec.dtype
        # Whether Dask declares integers to have gained nulls is chance.
        gained_nulls = holds_no_nulls(ours) and dtype == output.codec.dtype_with_nulls(True)
        possible = ours, *(output.side_dtypes or {}).values()
        if not any(is_same(given, dtype) for given in possible) and not gained_nulls:
            raise BadInput(f"radix would give {output.name} as {ours}, and Dask as {dtype}")
    names = tuple(meta.index.names[: len(query.index_names)])
    return replace(schema, query=replace(query, index_names=names))


def _is_retyped(key: tuple[Any, Any], dtypes: Sequence[Any]) -> bool:
    left, right = (dtypes[side][name] for side, name in enumerate(key))
    has_level = any(isinstance(name, Level) for name in key)
    return bool(left != right) and (has_level or left.kind in "mM")


def _query(arguments: dict[str, Any], metas: Sequence[Any]) -> Query:
    given = (arguments[f"{side}_on"] for side in SIDE_NAMES)
    on = [keys if keys is None or isinstance(keys, list) else [keys] for keys in given]
    for meta, names in zip(metas, on, strict=True):
        known = (*meta.columns, *meta.index.names)
        if not all(pd.api.types.is_hashable(name) and name in known for name in names or ()):
            raise BadInput("a key is not given by its name")
    levels = [list(meta.index.names) for meta in metas]
    if on == [None, None] and max(map(len, levels)) > 1 and levels[LEFT] != levels[RIGHT]:
        raise BadInput("the indexes have different levels")
    query = query_of(metas, arguments["how"], on, arguments["suffixes"], arguments["indicator"])
    if on.count(None) == 1 and query.keeps[side := on.index(None)]:
        # It gives them another row's label, or moves the level to a column in some partitions.
        if query.keys[1:] or isinstance(query.keys[0][1 - side], Level):
            raise BadInput("pandas labels the rows of this index that meet no key in its own way")
        query = replace(query, kept_index=(side, levels[side][0]))
    return replace(query, replaces_dask=True)
