"""Dask's query planner: a join as one of its expressions, and what its own expressions hold."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Expr, Projection, determine_column_projection
from dask.dataframe.utils import UNKNOWN_CATEGORIES
from dask.tokenize import tokenize
from dask.typing import Key
from distributed import Future

if TYPE_CHECKING:
    from joinbench.radix.graph import Graph, Plan

# The first of these that an optimised merge holds names it.
_MERGE_METHODS = {
    "BroadcastJoin": "broadcast",
    "HashJoinP2P": "p2p shuffle",
    "P2PShuffle": "p2p shuffle",
    "TaskShuffle": "task shuffle",
    "DiskShuffle": "disk shuffle",
    "BlockwiseMerge": "blockwise",
}


def merge_method(optimised: dd.DataFrame) -> str:
    steps = {type(step).__name__ for step in optimised.expr.walk()}
    return next((method for step, method in _MERGE_METHODS.items() if step in steps), "unknown")


def persisted_partitions(table: dd.DataFrame) -> list[Future[Any]] | None:
    """In order, if the table is just as `persist` gave it."""
    if type(expr := table.expr).__name__ != "FromGraph":
        return None
    futures = [expr.operand("layer").get(key) for key in expr.operand("keys")]
    return futures if all(isinstance(future, Future) for future in futures) else None


def has_unknown_categories(dtype: object) -> bool:
    """Dask's mark for a column whose partitions each have categories of their own."""
    return isinstance(dtype, pd.CategoricalDtype) and UNKNOWN_CATEGORIES in dtype.categories


def lazy_join(tables: Sequence[Any], plan: "Plan") -> dd.DataFrame:
    """Each table is a Dask frame, or else is passed on to the plan as it is."""
    inputs = (own.expr if isinstance(own, dd.DataFrame) else own for own in tables)
    joined: dd.DataFrame = new_collection(RadixJoin(*inputs, plan))
    return joined


def before_join(joined: dd.DataFrame) -> tuple["Graph", dict[Key, Any]]:
    """Of a `lazy_join`: its graph with no step yet added, and the tasks that make its inputs."""
    join: Any = joined.expr.lower_completely()
    tasks = {key: task for own in join.dependencies() for key, task in own.__dask_graph__().items()}
    return join.new_graph(), tasks


class RadixJoin(Expr):
    _parameters = ["left", "right", "plan"]  # noqa: RUF012

    def new_graph(self) -> "Graph":
        plan: Plan = self.plan
        return plan.graph(self.deterministic_token, (self.left, self.right))

    def __dask_tokenize__(self) -> str:
        if not self._determ_token:
            inputs = [each._name for each in self.dependencies()]
            self._determ_token = tokenize(self.plan.identity, inputs, list(self.plan.schema.labels))
        return self._determ_token

    @cached_property
    def _name(self) -> str:
        return f"radix-partition-{self.deterministic_token}"

    @property
    def _meta(self) -> Any:
        return self.operand("plan").schema.meta

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * int(self.plan.partitions + 1)

    def _operands_for_repr(self) -> list[str]:
        return [f"on={self.plan.on!r}", f"how={self.plan.how!r}"]

    def _tree_repr_argument_construction(self, i: int, op: Any, header: str) -> str:
        return " ".join([header, *self._operands_for_repr()]) if op is self.plan else header

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        """Leave behind the columns that nothing will read."""
        if not isinstance(parent, Projection):
            return None
        wanted = determine_column_projection(self, parent, dependents)
        if not (plan := self.plan.narrowed(wanted if isinstance(wanted, list) else [wanted])):
            return None
        inputs = (
            own[[n for n in own.columns if n in table.names]] if isinstance(own, Expr) else own
            for own, table in zip((self.left, self.right), plan.schema.tables, strict=True)
        )
        return Projection(RadixJoin(*inputs, plan), parent.operand("columns"))

    def _layer(self) -> dict[Key, Any]:
        return self.new_graph().completed(self._name)
