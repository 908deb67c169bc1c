"""What Dask's own expressions hold."""

import re
from typing import Any, TypeAlias

from dask.dataframe.dask_expr import _expr
from dask.dataframe.dask_expr._accessor import FunctionMap, PropertyMap
from dask.dataframe.dask_expr._groupby import GroupByBase
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr._reductions import ApplyConcatApply
from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues, ShuffleBase
from dask.dataframe.dask_expr.io.io import FromGraph, FromPandas, FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquet, ReadParquetPyarrowFS
from dask.sizeof import sizeof
from distributed import Future

from joinbench_accelerator.frames.cpu.codecs import has_unknown_categories

Table: TypeAlias = Any
"""The expression behind a Dask frame."""


def dtypes_in(table: Table) -> list[Any]:
    """Of its columns. A scalar has none."""
    if isinstance(table, _expr._DelayedExpr) or not table.ndim:
        return []
    return list(table._meta.dtypes) if table.ndim == 2 else [table._meta.dtype]


def has_unknown_categories_in(table: Table) -> bool:
    return any(map(has_unknown_categories, dtypes_in(table)))


def _origin(table: Table, steps: Any) -> Table:
    while isinstance(table, steps) and "frame" in table._parameters:
        table = table.frame
    return table


def persisted_partitions(table: Table, or_derived: bool = False) -> list[Future[Any]] | None:
    """In order, if the table is some columns of what `persist` gave.

    With `or_derived`, it may also be made from that row by row.
    """
    origin = _origin(table, (_expr.Elemwise, _expr.Filter) if or_derived else (_expr.Projection,))
    if not isinstance(origin, FromGraph) or origin.npartitions != table.npartitions:
        return None
    futures = [origin.operand("layer").get(key) for key in origin.operand("keys")]
    return futures if all(isinstance(future, Future) for future in futures) else None


def is_streamed(table: Table) -> bool:
    """Whether it comes from no shuffle, and so is made only as Dask has threads to spare."""
    shuffles = ShuffleBase, BaseSetIndexSortValues, Merge, ApplyConcatApply
    package = __name__.partition(".")[0]
    return not any(
        (isinstance(step, shuffles) or type(step).__module__.startswith(package))
        and not isinstance(step, _expr.Blockwise)
        for step in table.walk()
    )


def local_bytes(table: Table) -> int | None:
    """The size of the pandas frame that the table is made from row by row, if it is."""
    origin = _origin(table, (_expr.Elemwise, _expr.Filter))
    if not isinstance(origin, FromPandas) or origin.npartitions != table.npartitions:
        return None
    return int(sizeof(origin.operand("frame")._data))


def parquet_files(table: Table) -> tuple[Any, list[str], list[Any]] | None:
    """If it is made row by row from Parquet: Arrow's file system, the paths, and the types read."""
    origin = _origin(table, (_expr.Elemwise, _expr.Filter))
    read = origin.operand("_expr") if isinstance(origin, FusedIO) else origin
    if not isinstance(read, ReadParquet):
        return None
    dtypes = dtypes_in(read)
    if isinstance(read, ReadParquetPyarrowFS):
        return read.fs, [piece.fragment.path for piece in read._dataset_info["fragments"]], dtypes
    dataset = read._dataset_info.get("ds")
    return dataset and (dataset.filesystem, dataset.files, dtypes)


def origins_of(table: Table) -> list[Table]:
    """The tables that it is made from, and that are made from no other."""
    return [step for step in table.walk() if isinstance(step, _expr.IO)]


def step_name(step: Table) -> str:
    """Near to what a user would have written, such as `groupby.sum`."""
    if isinstance(step, FusedIO):
        return step_name(step.operand("_expr"))
    if isinstance(step, FunctionMap | PropertyMap):
        return f"{step.accessor}.{step.attr}"
    kind = next((kind for kind in (ReadParquet, Merge) if isinstance(step, kind)), type(step))
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()
    is_grouped = isinstance(step, GroupByBase) and not words.startswith("group")
    return f"groupby.{words}" if is_grouped else words
