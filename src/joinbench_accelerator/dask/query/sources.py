"""Tables that Dask makes, as sources of a query.

Dask only declares types, and a partition may have others: a left merge turns integers to floats
where it finds no match, and a user's function may give anything. So a source is taken only where
its types can be looked up, or follow from those that can.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import _concat, _expr, _repartition, _shuffle
from dask.dataframe.dask_expr.io.io import FromGraph, FromPandas, FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from distributed import Future

from joinbench_accelerator.dask.cluster_view import current_client
from joinbench_accelerator.dask.query.parquet import stored_in
from joinbench_accelerator.dask.query.translated import Translated, from_source, typed
from joinbench_accelerator.dask.tables import Table, dtypes_in, persisted_partitions, step_name
from joinbench_accelerator.frames.cpu.arrow_tables import type_of
from joinbench_accelerator.plan.operators import Source
from joinbench_accelerator.plan.terms import (
    INTEGERS,
    LARGEST_SUMMED,
    TIMES,
    TYPES,
    Term,
    Unsupported,
    unavailable,
)

_MOST_POSITION_BITS = 36
# They move, drop or relabel rows and columns, and so give them the types that they had.
_KEEP_TYPES = (
    *(_expr.Projection, _expr.Filter, _expr.DropnaFrame, _expr.DropnaSeries, _expr.Sample),
    *(_expr.RenameFrame, _expr.ColumnsSetter, _expr.ToFrame, _expr.ClearDivisions, _expr.Query),
    *(_expr.Partitions, _expr.Head, _expr.Tail, _repartition.Repartition),
    *(_shuffle.RearrangeByColumn, _shuffle.SortValues, _shuffle.SetIndex),
)
_NEW_INDEX = (_shuffle.SetIndex, _shuffle.SortValues, _shuffle.RearrangeByColumn)
_Key: TypeAlias = tuple[Any, ...]
"""A column's source: ("column", its label), or ("level", its number in the index)."""


class Held(NamedTuple):
    """What a column holds."""

    type: str
    has_nulls: bool
    is_unbounded: bool = False


class Contents(NamedTuple):
    """What is known of a table, or of one partition."""

    rows: int
    most_partition_rows: int | None
    columns: dict[_Key, Held]
    """Only those that have one type throughout."""


class Sources:
    """Those of one query."""

    def __init__(self) -> None:
        self.steps: dict[str, Table] = {}
        """By identity."""
        self._contents: dict[str, Contents] = {}

    def given(self, step: Table) -> Translated:
        meta, whole = step._meta, step
        if type(meta) not in (pd.DataFrame, pd.Series):
            raise Unsupported("its input is not a table of pandas'")
        if meta.ndim == 2 and (meta.columns.has_duplicates or meta.columns.nlevels > 1):
            raise Unsupported("the columns' names repeat or have several levels")
        if meta.attrs:
            raise Unsupported("its input has attrs")
        if isinstance(step, FromPandas):
            # The optimiser makes several of one frame, each with the columns that it needs.
            whole = step.substitute_parameters({"columns": None, "_series": False})
        contents = self._contents_of(whole)
        if not contents.columns:
            raise Unsupported(f"the types of the partitions of {step_name(step)} are not known")
        most = contents.most_partition_rows
        bits = _MOST_POSITION_BITS if most is None else most.bit_length()
        self.steps[whole._name] = whole
        source = Source(whole._name, step.npartitions, contents.rows, bits)

        def term(key: _Key, dtype: Any) -> Term:
            held = contents.columns.get(key)
            if type_of(dtype) and (not held or held.type != type_of(dtype)):
                what = "its index" if key[0] == "level" else repr(key[1])
                return unavailable(f"the partitions of its input may not hold {what} as {dtype}")
            typed_term = typed(key, dtype, bool(held and held.has_nulls))
            return replace(typed_term, is_unbounded=bool(held and held.is_unbounded))

        labelled = zip(step.columns, dtypes_in(step), strict=True)
        levels = map(meta.index.get_level_values, range(meta.index.nlevels))
        columns = [term(("column", label), dtype) for label, dtype in labelled]
        index = [term(("level", number), level.dtype) for number, level in enumerate(levels)]
        return from_source(source, columns, index)

    def _contents_of(self, step: Table) -> Contents:
        if step._name not in self._contents:
            self._contents[step._name] = self._looked_up(step)
        return self._contents[step._name]

    def _looked_up(self, step: Table) -> Contents:
        if isinstance(step, FromPandas):
            return _of_pandas(step)
        if isinstance(step, FromGraph):
            return _of_persisted(step)
        if isinstance(step, FusedIO) and isinstance(step.operand("_expr"), FromPandas):
            return _of_pandas(step.operand("_expr"))._replace(most_partition_rows=None)
        if isinstance(step, ReadParquet | FusedIO):
            return _of_parquet(step)
        if type(step) is _concat.Concat and step.axis == 0 and step.ndim == 2:
            return _stacked(list(map(self._contents_of, step.dependencies())))
        if type(step) not in _KEEP_TYPES:
            raise Unsupported(f"Dask only declares the types that {step_name(step)} gives")
        rows, _, columns = self._contents_of(step.frame)
        if isinstance(step, _expr.RenameFrame | _expr.ToFrame):
            labels = dict(zip(step.frame.columns, step.columns, strict=True))
            columns = {
                (kind, labels[name] if kind == "column" else name): held
                for (kind, name), held in columns.items()
                if kind == "level" or name in labels
            }
        if isinstance(step, _NEW_INDEX):
            columns = {key: held for key, held in columns.items() if key[0] == "column"}
        return Contents(rows, None, columns)


def _survey(frame: Any) -> Contents:
    # pandas would carry `attrs` over to some results.
    if type(frame) not in (pd.DataFrame, pd.Series) or frame.attrs:
        return Contents(1, 1, {})
    levels = enumerate(map(frame.index.get_level_values, range(frame.index.nlevels)))
    # pandas would carry an index's frequency over to some results.
    named: dict[_Key, Any] = {("level", n): at for n, at in levels if not getattr(at, "freq", None)}
    columns = frame.items() if frame.ndim == 2 else [(frame.name, frame)]
    named |= {("column", label): values for label, values in columns}
    found = {key: _held(values) for key, values in named.items()}
    return Contents(len(frame), len(frame), {key: held for key, held in found.items() if held})


def _held(values: pd.Series | pd.Index) -> Held | None:
    if not (type_name := type_of(values.dtype)):
        return None
    if type_name.startswith("float"):
        array = values.to_numpy()
        largest = max(np.fmax.reduce(array, initial=0), -np.fmin.reduce(array, initial=0))
        return Held(type_name, True, float(largest) > LARGEST_SUMMED)
    is_plain = type_name in (*INTEGERS, "bool")
    return Held(type_name, bool(values.hasnans) if type_name in TIMES else not is_plain)


def _stacked(parts: Sequence[Contents]) -> Contents:
    """An empty partition counts too, since its type may decide that of a concatenation."""
    columns = {}
    for key, first in parts[0].columns.items():
        found = [held for part in parts if (held := part.columns.get(key))]
        if len(found) == len(parts) and all(held.type == first.type for held in found):
            has_nulls = any(held.has_nulls for held in found)
            columns[key] = Held(first.type, has_nulls, any(held.is_unbounded for held in found))
    return Contents(sum(part.rows for part in parts), None, columns)


def _of_parquet(step: Table) -> Contents:
    """Dask declares the types of the first file, and reads each file as it is."""
    rows, terms = stored_in(step)
    columns = {
        key: Held(term.type, term.has_nulls, term.is_unbounded)
        for key, term in terms.items()
        if term.type in TYPES
    }
    return Contents(rows, None, columns)


def _of_pandas(step: Table) -> Contents:
    rows, _, columns = _survey(step.frame._data)
    # Dask turns objects and other strings to its own as it cuts the partitions.
    texts = {
        key: held for key, held in _survey(step._meta).columns.items() if held.type == "string"
    }
    return Contents(rows, int(np.diff(step._locations()).max()), columns | texts)


def _of_persisted(step: Table) -> Contents:
    """It is kept on the expression, which lives as long as the partitions do."""
    kept: dict[str, Contents] = step.__dict__
    if "joinbench_contents" not in kept:
        if futures := persisted_partitions(step):
            parts = _surveyed(futures)
        else:
            parts = [_survey(step.operand("layer").get(key)) for key in step.operand("keys")]
        most_rows = max(part.rows for part in parts)
        kept["joinbench_contents"] = _stacked(parts)._replace(most_partition_rows=most_rows)
    return kept["joinbench_contents"]


def _surveyed(futures: list[Future[Any]]) -> list[Contents]:
    client = current_client()
    if not client or client.asynchronous or any(each.status != "finished" for each in futures):
        raise Unsupported("its persisted input is not yet computed, so its types are not known")
    # No task is used, as one would wait for a free thread.
    keys = [future.key for future in futures]
    found: dict[Any, Any] = {}
    for held in client.run(_survey_held, keys, on_error="ignore").values():
        found |= held
    if len(found) < len(set(keys)):
        raise Unsupported("its persisted input is not all in memory, so its types are not known")
    return [found[key] for key in keys]


def _survey_held(keys: list[Any], dask_worker: Any) -> dict[Any, Contents]:
    in_memory = getattr(dask_worker.data, "fast", dask_worker.data)
    return {key: _survey(dask_worker.data[key]) for key in keys if key in in_memory}
