"""The expression behind `join`, which Dask's optimiser works on until it is lowered."""

import operator
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import dask.dataframe as dd
from dask.dataframe.dask_expr import _expr, new_collection
from dask.dataframe.dask_expr._expr import Expr, Filter, Projection
from dask.dataframe.dask_expr.io.io import FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from dask.tokenize import tokenize

from joinbench_accelerator.dask.cluster_view import ClusterView, SizesInView
from joinbench_accelerator.dask.expressions import identity_of, lowered, request_of
from joinbench_accelerator.dask.order import ROW_BY_ROW, MayBeFree, free_merges, with_merges_freed
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.frames.schema import Schema, schema_of
from joinbench_accelerator.plan.query import Constant, Level
from joinbench_accelerator.plan.route import JoinPlan, plan_join

# ruff: noqa: RUF012 (Dask's `_parameters`)


def lazy_join(schema: Schema, tables: Sequence[Table]) -> dd.DataFrame:
    view = ClusterView(schema.device)
    plan = plan_join(request_of(schema), SizesInView(view, tables))
    joined: dd.DataFrame = new_collection(RadixMerge(*tables, PlannedJoin(schema, view, plan)))
    return joined


@dataclass(frozen=True, eq=False)
class PlannedJoin:
    """It is planned as it is written, from all of both tables' columns.

    So the result's partitions can be counted, and its rows have one order whatever is computed.
    """

    schema: Schema
    view: ClusterView
    plan: JoinPlan
    is_free: bool = False
    """Then it is planned again, from what the optimiser has left of the tables."""

    @cached_property
    def identity(self) -> str:
        return f"{identity_of(self.schema, self.plan)} {self.view.name} {self.is_free}"

    def narrowed(self, columns: Collection[Hashable]) -> "PlannedJoin | None":
        """For only these columns of the result, unless that spares none."""
        if (query := self.schema.query.narrowed(columns)) == self.schema.query:
            return None
        return replace(self, schema=schema_of(self.schema.frames, self.schema.dtypes, query))

    def testable(self, side: int) -> dict[Hashable, Hashable]:
        """The result's columns that a filter can test on this side instead, by their names there.

        On a side that the join may leave empty, that spares rows and does not do the filter's job.
        """
        schema, query, found = self.schema, self.schema.query, {}
        if any(query.unique):
            return {}
        for selected, output in zip(query.selected, schema.outputs, strict=True):
            if len(output.sides) != 1 or query.keeps[1 - (origin := output.sides[0])]:
                continue
            name, dtype = selected.sources[0][1], output.codec.dtype
            if origin != side:
                # Equal floats and objects can be told apart, as 0.0 is from -0.0.
                is_plain = dtype.kind in "biumM" or dtype.name in ("str", "string")
                partners = (key[side] for key in query.keys if key[origin] == name and is_plain)
                name = next(partners, Constant())
            is_column = not isinstance(name, Level | Constant)
            if is_column and repr(schema.dtypes[side][name]) == repr(dtype):
                found[selected.name] = name
        return found


class RadixMerge(MayBeFree, Expr):
    _parameters = ["left", "right", "join"]

    @property
    def is_free(self) -> bool:
        return bool(self.join.is_free)

    @property
    def may_be_freed(self) -> bool:
        return not self.is_free and not self._streams

    @property
    def _streams(self) -> bool:
        """Then its rows are in the order of the large table's, whatever else changes."""
        return not self.join.plan.layout

    def freed(self) -> Table:
        return RadixMerge(self.left, self.right, replace(self.join, is_free=True))

    def joins_on_index(self, side: int) -> bool:
        return any(isinstance(key[side], Level) for key in self.join.schema.query.keys)

    def __dask_tokenize__(self) -> str:
        if not self._determ_token:
            self._determ_token = tokenize(self.join.identity, self.left._name, self.right._name)
        return self._determ_token

    @property
    def _meta(self) -> Any:
        return self.operand("join").schema.meta

    def _divisions(self) -> tuple[None, ...]:
        plan = self.join.plan
        count = plan.layout.partitions if plan.layout else self.operands[1 - plan.small].npartitions
        return (None,) * int(count + 1)

    def _operands_for_repr(self) -> list[str]:
        query = self.join.schema.query
        return [f"keys={list(query.keys)!r}", f"how={query.how!r}"]

    def _tree_repr_argument_construction(self, i: int, op: Any, header: str) -> str:
        return " ".join([header, *self._operands_for_repr()]) if op is self.join else header

    def _lower(self) -> Table:
        schema, plan, tables = self.join.schema, self.join.plan, (self.left, self.right)
        if self.is_free and plan.layout:
            request = replace(request_of(schema), is_free=True, partitions=self.npartitions)
            plan = plan_join(request, SizesInView(self.join.view, tables))
        return lowered(schema, plan, tables, schema.meta)

    def _tune_down(self) -> Table | None:
        if self.is_free or self._streams or list(self.find_operations(_Unfused)):
            return None
        kept: Table = self
        for read in list(self.find_operations(ReadParquet)):
            kept = kept.substitute(read, _Unfused(read))
        return kept

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        # Two free joins that the optimiser had made of one would not line up.
        if self.is_free:
            return None
        simpler = self._pushed_into(parent, dependents)
        return with_merges_freed(parent, dependents) if simpler is None else simpler

    def _pushed_into(self, parent: Expr, dependents: Any) -> Expr | None:
        if isinstance(parent, Filter) and self._filter_passthrough_available(parent, dependents):
            return self._filtered(parent.predicate)
        if not isinstance(parent, Projection | _expr.Index):
            return None
        wanted = _expr.determine_column_projection(self, parent, dependents)
        if not (join := self.join.narrowed(wanted if isinstance(wanted, list) else [wanted])):
            return None
        inputs = (
            table[[name for name in table.columns if name in side.names]]
            for table, side in zip((self.left, self.right), join.schema.tables, strict=True)
        )
        return type(parent)(RadixMerge(*inputs, join), *parent.operands[1:])

    def _filter_passthrough_available(self, parent: Expr, dependents: Any) -> bool:
        if parent.frame._name != self._name or self._tested_by(parent.predicate) is None:
            return False
        # A filter changes the route, and Dask offers it or not according to the columns computed.
        if not self._streams and self._name not in free_merges(dependents):
            return False
        is_alone = _expr.is_filter_pushdown_available(self, parent, dependents)
        return bool(is_alone) and any(map(self._sides_for, _conjuncts(parent.predicate)))

    def _tested_by(self, predicate: Expr) -> set[Hashable] | None:
        """The columns that it reads, or None unless it judges each row by that row alone."""
        if isinstance(predicate, Projection):
            is_ours = predicate.frame._name == self._name and predicate.ndim == 1
            return set(predicate.columns) if is_ours else None
        if isinstance(predicate, _expr._DelayedExpr):
            return set()
        if not isinstance(predicate, ROW_BY_ROW):
            return None
        found = list(map(self._tested_by, predicate.dependencies()))
        return None if None in found else {name for names in found for name in names or ()}

    def _sides_for(self, test: Expr) -> list[int]:
        """Those that can be filtered by it, if that does all that it would do to the result."""
        names, keeps = self._tested_by(test) or set(), self.join.schema.keeps
        sides = [side for side in (0, 1) if names and names <= set(self.join.testable(side))]
        return sides if any(not keeps[1 - side] for side in sides) else []

    def _filtered(self, predicate: Expr) -> Expr:
        tables, remaining = [self.left, self.right], []
        for test in _conjuncts(predicate):
            remaining += [] if (sides := self._sides_for(test)) else [test]
            for side in sides:
                pushed: Any = test
                names = self.join.testable(side)
                for name in self._tested_by(test) or ():
                    pushed = pushed.substitute(self[name], tables[side][names[name]])
                tables[side] = Filter(tables[side], pushed)
        joined: Expr = RadixMerge(*tables, self.join)
        tests = [test.substitute(self, joined) for test in remaining]
        return Filter(joined, reduce(operator.and_, tests)) if tests else joined


def _conjuncts(predicate: Expr) -> Iterator[Expr]:
    if isinstance(predicate, _expr.And) and len(predicate.dependencies()) == 2:
        for part in predicate.dependencies():
            yield from _conjuncts(part)
    else:
        yield predicate


class _Unfused(Expr):
    """Parquet in its own partitions. Dask would read more files at once for fewer columns."""

    _parameters = ["frame"]

    @property
    def _meta(self) -> Any:
        return self.frame._meta

    def _divisions(self) -> Any:
        return self._lower().divisions

    def _lower(self) -> Table:
        return self.frame.operand("_expr") if isinstance(self.frame, FusedIO) else self.frame
