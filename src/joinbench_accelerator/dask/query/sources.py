"""Tables that Dask makes, as sources of a query.

Dask only declares types, and a partition may have others: a left merge turns integers to floats
where it finds no match, and a user's function may give anything. So a source is taken only where
its types can be looked up, or follow from those that can.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import _concat, _expr, _groupby, _reductions, _repartition, _shuffle
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr.io.io import FromGraph, FromPandas, FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from distributed import Future

from joinbench_accelerator.dask.cluster_view import current_client
from joinbench_accelerator.dask.query.translated import Translated
from joinbench_accelerator.dask.tables import Table, dtypes_in, persisted_partitions
from joinbench_accelerator.frames.cpu.arrow_tables import type_of
from joinbench_accelerator.plan.operators import ROW, Layout, Source
from joinbench_accelerator.plan.terms import (
    INTEGERS,
    TIMES,
    UNSURE,
    Term,
    Unsupported,
    column,
    numbered,
    unavailable,
)

_USUAL_PARTITION_ROWS = 2**20
_MOST_POSITION_BITS = 36
# They move, drop or relabel rows and columns, and so give them the types that they had.
_KEEP_TYPES = (
    *(_expr.Projection, _expr.Filter, _expr.DropnaFrame, _expr.DropnaSeries, _expr.Sample),
    *(_expr.RenameFrame, _expr.ColumnsSetter, _expr.ToFrame, _expr.ClearDivisions, _expr.Query),
    *(_expr.Partitions, _expr.Head, _expr.Tail, _repartition.Repartition),
    *(_shuffle.RearrangeByColumn, _shuffle.SortValues, _shuffle.SetIndex),
)
_Seen: TypeAlias = dict[Any, tuple[str | None, bool]]


class Contents(NamedTuple):
    """What is known of a table's partitions."""

    rows: int
    most_partition_rows: int | None
    columns: dict[tuple[Any, ...], tuple[str | None, bool]]
    """By source: its type if all partitions agree, and whether it may have nulls."""


def typed(source: tuple[Any, ...], dtype: Any, has_nulls: bool) -> Term:
    type = type_of(dtype)
    if type is None or (type == "bool" and has_nulls):
        what = "its index" if source[0] == "level" else repr(source[1])
        return unavailable(f"{what} is of type {dtype}{' with nulls' * (type == 'bool')}")
    if type in INTEGERS and has_nulls:
        type = UNSURE
    # A NaN is no null to Parquet.
    return column(source, type, has_nulls or type.startswith("float"))


def from_source(source: Source, columns: Sequence[Term], index: Sequence[Term]) -> Translated:
    bits = source.position_bits + (source.partitions - 1).bit_length()
    row = column(ROW, "int64", False, bits)
    partition = numbered("partition", source.partitions, row, value=source.position_bits)
    layout = Layout(partition, source.partitions, (row,))
    return Translated(source, tuple(columns), tuple(index), layout)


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
        if isinstance(step, FromPandas):
            # The optimiser makes several of one frame, each with the columns that it needs.
            whole = step.substitute_parameters({"columns": None, "_series": False})
        contents = self._contents_of(whole)
        most = contents.most_partition_rows
        bits = _MOST_POSITION_BITS if most is None else most.bit_length()
        self.steps[whole._name] = whole
        source = Source(whole._name, step.npartitions, contents.rows, bits)

        def term(source: tuple[Any, ...], dtype: Any) -> Term:
            type, has_nulls = contents.columns.get(source, (None, True))
            if type_of(dtype) and type != type_of(dtype):
                what = "its index" if source[0] == "level" else repr(source[1])
                return unavailable(f"the partitions of its input may not hold {what} as {dtype}")
            return typed(source, dtype, has_nulls)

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
        if isinstance(step, ReadParquet | FusedIO):
            # A missing integer or flag would change a partition's type.
            declared = _declared(step).items()
            columns = {
                key: (type, True) for key, type in declared if type not in (*INTEGERS, "bool")
            }
            return Contents(step.npartitions * _USUAL_PARTITION_ROWS, None, columns)
        is_stacked = type(step) is _concat.Concat and step.axis == 0 and step.ndim == 2
        if type(step) not in _KEEP_TYPES and not is_stacked:
            raise Unsupported(f"Dask only declares the types that {step_name(step)} gives")
        inputs = [
            self._contents_of(each)
            for each in (step.dependencies() if is_stacked else [step.frame])
        ]
        columns = {}
        for key, type_name in _declared(step).items():
            found = [each.columns.get(key, (None, True)) for each in inputs]
            is_relabelled = (
                isinstance(step, _expr.RenameFrame | _expr.ToFrame) and key[0] == "column"
            )
            is_new_index = key[0] == "level" and (
                isinstance(
                    step, _shuffle.SetIndex | _shuffle.SortValues | _shuffle.RearrangeByColumn
                )
            )
            if is_relabelled:
                before = step.frame.columns[step.columns.index(key[1])]
                found = [inputs[0].columns.get(("column", before), (None, True))]
            if not is_new_index and all(each == type_name for each, _ in found):
                columns[key] = type_name, any(has_nulls for _, has_nulls in found)
        return Contents(sum(each.rows for each in inputs), None, columns)


def step_name(step: Table) -> str:
    """As a user would know it."""
    if isinstance(step, FusedIO):
        return step_name(step.operand("_expr"))
    name = type(step).__name__
    for kind, known_as in (
        (ReadParquet, "ReadParquet"),
        (Merge, "Merge"),
        (FromGraph, "Persisted"),
    ):
        name = known_as if isinstance(step, kind) else name
    words = "".join(
        f"_{letter.lower()}" if letter.isupper() and not name.isupper() else letter.lower()
        for letter in name
    ).lstrip("_")
    if hasattr(type(step), "_parameters") and "accessor" in step._parameters:
        return f"{step.accessor}.{step.attr}"
    is_grouped = isinstance(step, _groupby.GroupByBase) and not words.startswith("group")
    if isinstance(step, _reductions.NLargest | _groupby.NUnique):
        words = words.replace("_", "")
    return f"groupby.{words}" if is_grouped else words


def _declared(step: Table) -> dict[tuple[Any, ...], str | None]:
    if type(step._meta) not in (pd.DataFrame, pd.Series):
        raise Unsupported("its input is not a table of pandas'")
    return {key: type_name for key, (type_name, _) in _survey(step._meta)[1].items()}


def _survey(frame: Any) -> tuple[int, _Seen]:
    """A partition's rows, and the type of each column with whether it has nulls."""
    if type(frame) not in (pd.DataFrame, pd.Series):
        return 1, {}
    index = frame.index
    named = {("level", n): index.get_level_values(n) for n in range(index.nlevels)}
    columns = frame.items() if frame.ndim == 2 else [(frame.name, frame)]
    named |= {("column", label): values for label, values in columns}
    seen: _Seen = {}
    for key, values in named.items():
        type_name = type_of(values.dtype)
        # pandas would carry the frequency over to some results.
        if type_name and not getattr(values, "freq" if key[0] == "level" else "\0", None):
            is_plain = type_name in (*INTEGERS, "bool")
            seen[key] = type_name, bool(values.hasnans) if type_name in TIMES else not is_plain
    return len(frame), seen


def _merged(surveys: Sequence[tuple[int, _Seen]]) -> Contents:
    """An empty partition counts too, since its type may decide that of a concatenation."""
    columns = {}
    for key, (type_name, _) in surveys[0][1].items():
        found = [seen.get(key, (None, True)) for _, seen in surveys]
        if all(each == type_name for each, _ in found):
            columns[key] = type_name, any(has_nulls for _, has_nulls in found)
    rows = [rows for rows, _ in surveys]
    return Contents(sum(rows), max(rows), columns)


def _of_pandas(step: Table) -> Contents:
    rows, seen = _survey(step.frame._data)
    # Dask turns objects and other strings to its own as it cuts the partitions.
    texts = {key: (name, True) for key, name in _declared(step).items() if name == "string"}
    return Contents(rows, int(np.diff(step._locations()).max()), seen | texts)


def _of_persisted(step: Table) -> Contents:
    """It is kept on the expression, which lives as long as the partitions do."""
    if "joinbench_contents" not in vars(step):
        futures = persisted_partitions(step)
        layer = step.operand("layer")
        if futures:
            surveys = _surveyed(futures)
        else:
            frames = [layer.get(key) for key in step.operand("keys")]
            surveys = [
                _survey(getattr(frame, "value", frame) if not hasattr(frame, "index") else frame)
                for frame in frames
            ]
        vars(step)["joinbench_contents"] = _merged(surveys)
    contents: Contents = vars(step)["joinbench_contents"]
    return contents


def _surveyed(futures: list[Future[Any]]) -> list[tuple[int, _Seen]]:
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


def _survey_held(keys: list[Any], dask_worker: Any) -> dict[Any, tuple[int, _Seen]]:
    in_memory = getattr(dask_worker.data, "fast", dask_worker.data)
    return {key: _survey(dask_worker.data[key]) for key in keys if key in in_memory}
