"""Dask's steps as our operators, one by one, with a reason for each that has none."""

import pandas as pd
from dask.dataframe.dask_expr import _expr
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr.io.io import FromGraph, FromPandas, FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquet

from joinbench_accelerator.dask.merge import OfferedMerge
from joinbench_accelerator.dask.query.grouping import GROUPING
from joinbench_accelerator.dask.query.joins import merged
from joinbench_accelerator.dask.query.parquet import scanned
from joinbench_accelerator.dask.query.ranking import RANKING
from joinbench_accelerator.dask.query.row_wise import ROW_WISE
from joinbench_accelerator.dask.query.sources import Sources
from joinbench_accelerator.dask.query.translated import Translated
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.plan.terms import Unsupported

UNPLANNED = "planning it raised"
_LARGEST_PLAN = 200
_STEPS = ROW_WISE | GROUPING | RANKING | {Merge: merged, OfferedMerge: merged}


def is_scan(step: Table) -> bool:
    return isinstance(step.operand("_expr") if isinstance(step, FusedIO) else step, ReadParquet)


def is_given(step: Table) -> bool:
    """Whether it is data that the user already has, and no work."""
    is_wrapped = isinstance(step, FusedIO) and isinstance(step.operand("_expr"), FromPandas)
    return is_wrapped or isinstance(
        step, FromPandas | FromGraph | _expr._DelayedExpr | _expr.Literal
    )


class Translation:
    """Of one query."""

    def __init__(self) -> None:
        self.sources = Sources()
        self._done: dict[str, Translated | str] = {}
        self._given: dict[str, Translated | str] = {}

    def of(self, step: Table) -> Translated | str:
        """Or else why not."""
        if step._name not in self._done:
            try:
                self._done[step._name] = self._translated(step)
            except Unsupported as error:
                self._done[step._name] = str(error)
            except Exception as error:
                # If the fault is the query's, Dask will raise it in its own words.
                self._done[step._name] = f"{UNPLANNED} {error!r}"
        return self._done[step._name]

    def _translated(self, step: Table) -> Translated:
        if is_scan(step):
            return scanned(step)
        if not (build := _STEPS.get(type(step))):
            raise Unsupported("it is not on the list of steps that are tested")
        rows = build(step, self._input)
        if rows.table.size > _LARGEST_PLAN:
            raise Unsupported("its plan is too large")
        if type(step) not in ROW_WISE:
            if type(step._meta).__module__.partition(".")[0] not in ("pandas", "numpy", "builtins"):
                raise Unsupported("its tables are not held by pandas")
            if rows.layout.partitions != step.npartitions:
                raise Unsupported("Dask declares other partitions than it would make")
        if isinstance(step._meta, pd.DataFrame) and len(rows.columns) != len(step._meta.columns):
            raise Unsupported("Dask declares other columns than it would make")
        return rows

    def _input(self, step: Table) -> Translated:
        if isinstance(rows := self.of(step), Translated):
            return rows
        if step._name not in self._given:
            try:
                self._given[step._name] = self.sources.given(step)
            except Unsupported as error:
                self._given[step._name] = str(error)
        if isinstance(given := self._given[step._name], str):
            raise Unsupported(given)
        return given
