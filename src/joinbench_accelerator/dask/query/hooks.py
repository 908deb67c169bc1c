"""Where Dask hands a query to its optimiser, so that we can take part of it over."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import dask._expr
import dask.base
import distributed.client
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._collection import FrameBase

from joinbench_accelerator.dask.query import metas
from joinbench_accelerator.dask.tables import Table

_MARK = "joinbench_accelerations"


def tuned(query: Table) -> Table:
    """As Dask would go on to lower it."""
    with metas.remembering_metas():
        return _stock_optimize_until(query, "tuned-logical")


_stock_optimize_until = dask._expr.optimize_until


def install(
    current: Callable[[], Sequence[Any]],
    concerned: Callable[[Table, Sequence[Any]], Sequence[Any]],
    taken_over: Callable[[Table, Sequence[Any]], Table],
) -> None:
    """A collection remembers which accelerations were `current` as it was made.

    `concerned` adds those that have other claims on a query. The hooks stay, since a query may be
    computed after its block, and do nothing to one that concerns none.
    """
    metas.install()
    stock_init, stock_optimize = FrameBase.__init__, FrameBase.optimize
    stock_to_expr = dask.base.collections_to_expr

    @wraps(stock_init)
    def init(self: Any, expr: Table) -> None:
        stock_init(self, expr)
        if accelerations := current():
            vars(self)[_MARK] = tuple(accelerations)

    def accelerations_of(collections: Sequence[Any], query: Table) -> Sequence[Any]:
        marks = [vars(each).get(_MARK, ()) for each in collections]
        # What has been optimised is lowered, and has nothing left to take.
        if all(mark is None for mark in marks):
            return ()
        return concerned(query, [each for mark in marks for each in mark or ()])

    def optimised(query: Table, accelerations: Sequence[Any], is_fused: bool) -> Table:
        physical = taken_over(tuned(query), accelerations).lower_completely().simplify()
        return physical.fuse() if is_fused else physical

    @wraps(stock_optimize)
    def optimize(self: Any, fuse: bool = True) -> Any:
        if not (accelerations := accelerations_of([self], self.expr)):
            return stock_optimize(self, fuse)
        result = new_collection(optimised(self.expr, accelerations, fuse))
        vars(result)[_MARK] = None
        return result

    @wraps(stock_to_expr)
    def collections_to_expr(collections: Any, *arguments: Any, **options: Any) -> Table:
        query = stock_to_expr(collections, *arguments, **options)
        is_sequence = type(query) is dask._expr._ExprSequence
        if is_sequence and all(isinstance(each, FrameBase) for each in collections):
            vars(query)[_MARK] = accelerations_of(list(collections), query)
        return query

    @wraps(_stock_optimize_until)
    def optimize_until(expr: Table, stage: Any) -> Table:
        query = expr.operands[0] if type(expr) is dask._expr.FinalizeCompute else expr
        accelerations = vars(query).get(_MARK) if isinstance(query, dask._expr.Expr) else None
        if not accelerations or stage not in ("simplified-physical", "fused"):
            return _stock_optimize_until(expr, stage)
        return optimised(expr, accelerations, stage == "fused")

    FrameBase.__init__, FrameBase.optimize = init, optimize  # type: ignore[method-assign]
    dask._expr.optimize_until = optimize_until
    for module in (dask.base, distributed.client):
        vars(module)["collections_to_expr"] = collections_to_expr
