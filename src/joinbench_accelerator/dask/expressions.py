"""The radix join as expressions of Dask's: one for its optimiser, and those that make tasks."""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import dask.dataframe as dd
from dask.dataframe.dask_expr import _expr, new_collection
from dask.dataframe.dask_expr._expr import Expr, Filter, Projection
from dask.dataframe.dask_expr.io.io import FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from dask.dataframe.dispatch import concat
from dask.task_spec import List, Task, TaskRef
from dask.tokenize import tokenize
from dask.typing import Key
from distributed import Future

from joinbench_accelerator.dask.order import ROW_BY_ROW, MayBeFree, free_merges, with_merges_freed
from joinbench_accelerator.dask.tables import Table, persisted_partitions

if TYPE_CHECKING:
    from joinbench_accelerator.dask.graph import Graph
    from joinbench_accelerator.dask.lowering import Plan
    from joinbench_accelerator.dask.p2p_graph import P2PGraph

# ruff: noqa: RUF012 (Dask's `_parameters`)


@dataclass(frozen=True, eq=False)
class Work:
    """An operand that Dask knows by its identity alone, and so never looks into."""

    make: Callable[..., Any]
    meta: Any
    identity: str
    hashed_by: frozenset[Hashable]

    def __dask_tokenize__(self) -> str:
        return f"{self.identity} {sorted(map(repr, self.hashed_by))}"

    def __repr__(self) -> str:
        return "radix"


@dataclass(frozen=True, eq=False)
class _Held:
    """A persisted table. As an expression it would add a task, and a key, to each partition."""

    name: str
    futures: Sequence[Future[Any]]

    def __dask_keys__(self) -> list[Key]:
        return [future.key for future in self.futures]

    def __dask_tokenize__(self) -> str:
        return self.name


def lazy_join(tables: Sequence[Table], plan: "Plan") -> dd.DataFrame:
    joined: dd.DataFrame = new_collection(RadixMerge(*tables, plan))
    return joined


def exchange_join(tables: Sequence[Table], partitions: int, work: Work) -> Table:
    inputs = (
        _Held(own._name, held) if (held := persisted_partitions(own)) else own for own in tables
    )
    return RadixJoin(*inputs, work, partitions)


def blockwise_join(tables: Sequence[Table], small: int, is_sorted: bool, work: Work) -> Table:
    inputs = (RadixBroadcast(own) if side == small else own for side, own in enumerate(tables))
    return RadixBlockwise(*inputs, work, small, is_sorted)


def before_join(joined: dd.DataFrame) -> "tuple[Graph | P2PGraph, dict[Key, Any]] | None":
    """Of a `lazy_join`: its graph with no step yet added, and the tasks that make its inputs."""
    if not isinstance(join := joined.expr.lower_completely(), RadixJoin):
        return None
    tasks = {key: task for own in join.dependencies() for key, task in own.__dask_graph__().items()}
    return join.new_graph(), tasks | join.held()


class RadixMerge(MayBeFree, Expr):
    _parameters = ["left", "right", "plan"]

    @property
    def is_free(self) -> bool:
        return self.plan.route is None

    def freed(self) -> Table:
        return RadixMerge(self.left, self.right, self.plan.freed())

    def joins_on_index(self, side: int) -> bool:
        return bool(self.plan.joins_on_index(side))

    def __dask_tokenize__(self) -> str:
        if not self._determ_token:
            self._determ_token = tokenize(self.plan.identity, self.left._name, self.right._name)
        return self._determ_token

    @property
    def _meta(self) -> Any:
        return self.operand("plan").schema.meta

    def _divisions(self) -> tuple[None, ...]:
        small = self.plan.small
        count = self.plan.partitions if small is None else self.operands[1 - small].npartitions
        return (None,) * int(count + 1)

    def _operands_for_repr(self) -> list[str]:
        query = self.plan.schema.query
        return [f"keys={list(query.keys)!r}", f"how={query.how!r}"]

    def _tree_repr_argument_construction(self, i: int, op: Any, header: str) -> str:
        return " ".join([header, *self._operands_for_repr()]) if op is self.plan else header

    def _lower(self) -> Table:
        return self.plan.lowered((self.left, self.right))

    def _tune_down(self) -> Expr | None:
        if self.is_free or list(self.find_operations(_Unfused)):
            return None
        kept: Table = self
        for read in list(self.find_operations(ReadParquet)):
            kept = kept.substitute(read, _Unfused(read))
        return kept

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        # Two free joins that the optimiser had made of one would not line up.
        if self.is_free and self.plan.small is None:
            return None
        simpler = self._pushed_into(parent, dependents)
        return with_merges_freed(parent, dependents) if simpler is None else simpler

    def _pushed_into(self, parent: Expr, dependents: Any) -> Expr | None:
        if isinstance(parent, Filter) and self._filter_passthrough_available(parent, dependents):
            return self._filtered(parent.predicate)
        if not isinstance(parent, Projection | _expr.Index):
            return None
        wanted = _expr.determine_column_projection(self, parent, dependents)
        if not (plan := self.plan.narrowed(wanted if isinstance(wanted, list) else [wanted])):
            return None
        inputs = (
            own[[name for name in own.columns if name in table.names]]
            for own, table in zip((self.left, self.right), plan.schema.tables, strict=True)
        )
        return type(parent)(RadixMerge(*inputs, plan), *parent.operands[1:])

    def _filter_passthrough_available(self, parent: Expr, dependents: Any) -> bool:
        if parent.frame._name != self._name or self._tested_by(parent.predicate) is None:
            return False
        # A filter changes the route, and Dask offers it or not according to the columns computed.
        if self.plan.small is None and self._name not in free_merges(dependents):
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
        return None if None in found else {name for own in found for name in own or ()}

    def _sides_for(self, test: Expr) -> list[int]:
        """Those that can be filtered by it, if that does all that it would do to the result."""
        names, keeps = self._tested_by(test) or set(), self.plan.schema.keeps
        sides = [side for side in (0, 1) if names and names <= set(self.plan.testable(side))]
        return sides if any(not keeps[1 - side] for side in sides) else []

    def _filtered(self, predicate: Expr) -> Expr:
        tables, remaining = [self.left, self.right], []
        for test in _conjuncts(predicate):
            remaining += [] if (sides := self._sides_for(test)) else [test]
            for side in sides:
                own: Any = test
                names = self.plan.testable(side)
                for name in self._tested_by(test) or ():
                    own = own.substitute(self[name], tables[side][names[name]])
                tables[side] = Filter(tables[side], own)
        joined: Expr = RadixMerge(*tables, self.plan)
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


class _Step(Expr):
    _prefix = ""

    @cached_property
    def _name(self) -> str:
        return f"radix-{self._prefix}-{self.deterministic_token}"

    @property
    def _meta(self) -> Any:
        return self.operand("work").meta

    @property
    def unique_partition_mapping_columns_from_shuffle(self) -> set[Hashable]:
        return set(self.work.hashed_by if "work" in self._parameters else ())


class RadixJoin(_Step):
    _parameters = ["left", "right", "work", "partitions"]
    _prefix = "partition"

    def new_graph(self) -> "Graph | P2PGraph":
        keys = [own.__dask_keys__() for own in (self.left, self.right)]
        graph: Graph | P2PGraph = self.work.make(self.deterministic_token, keys)
        return graph

    def held(self) -> dict[Key, Any]:
        tables = (own for own in self.operands if isinstance(own, _Held))
        return {future.key: future for own in tables for future in own.futures}

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * int(self.operand("partitions") + 1)

    def _layer(self) -> dict[Key, Any]:
        return self.held() | self.new_graph().completed(self._name)


class RadixBroadcast(_Step):
    """A small table in one piece. Dask would fuse its making into every task that reads it."""

    _parameters = ["frame"]
    _prefix = "broadcast"

    @property
    def _meta(self) -> Any:
        return self.frame._meta

    def _divisions(self) -> tuple[None, ...]:
        return None, None

    def _task(self, key: Key, index: int) -> Task:
        return Task(key, _whole, List(*map(TaskRef, self.frame.__dask_keys__())))


def _whole(frames: list[Any]) -> Any:
    filled = list(filter(len, frames)) or frames
    return concat(filled, uniform=True) if filled[1:] else filled[0]


class RadixBlockwise(_Step, _expr.Blockwise):
    _parameters = ["left", "right", "work", "small", "is_sorted"]
    _prefix = "blockwise"

    def _broadcast_dep(self, dep: Expr) -> bool:
        return isinstance(dep, RadixBroadcast)

    def _divisions(self) -> tuple[Any, ...]:
        large = self.operands[1 - self.small]
        return tuple(large.divisions) if self.is_sorted else (None,) * (large.npartitions + 1)

    def _task(self, name: Key, index: int) -> Task:
        return Task(
            name, self.work.make, *(self._blockwise_arg(own, index) for own in self.operands[:2])
        )
