"""A plan as expressions of Dask's that make its tasks."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import dask.dataframe as dd
from dask.dataframe.dask_expr import _expr
from dask.dataframe.dask_expr._expr import Expr
from dask.dataframe.dispatch import concat
from dask.dataframe.multi import merge_chunk
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from distributed import Future

from joinbench_accelerator.dask.graph import Graph, on_device
from joinbench_accelerator.dask.p2p_graph import P2PGraph
from joinbench_accelerator.dask.tables import Table, persisted_partitions
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES, Constant, Level
from joinbench_accelerator.plan.route import JoinPlan, JoinRequest
from joinbench_accelerator.radix.as_dask import has_object_keys
from joinbench_accelerator.radix.broadcast import join_partition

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


def request_of(schema: Schema) -> JoinRequest:
    widths = [table.widths_bytes for table in schema.tables]
    needs_tally = list(map(schema.needs_tally, SIDES))
    return JoinRequest(schema.query, widths, needs_tally, has_object_keys(schema))


def identity_of(schema: Schema, plan: JoinPlan) -> str:
    """Tasks of one name must be the same tasks. The types follow from the tables' own names."""
    return f"{schema.frames} {schema.query} {plan!r}"


def lowered(
    schema: Schema,
    plan: JoinPlan,
    tables: Sequence[Table],
    meta: Any,
    is_sorted: bool = False,
    hashed_by: frozenset[Hashable] = frozenset(),
    arguments: dict[str, Any] | None = None,
) -> Table:
    """A stream keeps its large table's divisions if it `is_sorted`.

    `arguments` are those of Dask's merge, if the join stands in for one.
    """
    work = partial(Work, meta=meta, identity=identity_of(schema, plan), hashed_by=hashed_by)
    if not (layout := plan.layout):
        step = partial(on_device, join_partition, schema, LEFT if plan.small else RIGHT)
        if arguments:
            step = partial(_merge_partition, schema, arguments)
        inputs = (
            RadixBroadcast(table) if side == plan.small else table
            for side, table in enumerate(tables)
        )
        return RadixBlockwise(*inputs, work(step), plan.small, is_sorted)
    graph = (
        partial(P2PGraph, schema, layout)
        if plan.route == "p2p"
        else partial(Graph, schema, layout, plan.small)
    )
    inputs = (
        _Held(table._name, held) if (held := persisted_partitions(table)) else table
        for table in tables
    )
    return RadixJoin(*inputs, work(graph), layout.partitions)


def _merge_partition(schema: Schema, arguments: dict[str, Any], *frames: Any) -> Any:
    """Dask gives the columns that these partitions have, and the types of an empty one."""
    for frame, dtypes in zip(frames, schema.dtypes, strict=True):
        declared = [name for name in dtypes if not isinstance(name, Level | Constant)]
        if frame.columns.tolist() != declared or not len(frame):
            return merge_chunk(*frames, result_meta=schema.meta, **arguments)
    # In the order of pandas, which Dask keeps here.
    leading = RIGHT if schema.query.how == "right" else LEFT
    return on_device(join_partition, schema, leading, *frames)


def before_join(joined: dd.DataFrame) -> tuple[Graph | P2PGraph, dict[Key, Any]] | None:
    """Of a `join`: its graph with no step yet added, and the tasks that make its inputs."""
    if not isinstance(join := joined.expr.lower_completely(), RadixJoin):
        return None
    tasks = {
        key: task for table in join.dependencies() for key, task in table.__dask_graph__().items()
    }
    return join.new_graph(), tasks | join.held()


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

    def new_graph(self) -> Graph | P2PGraph:
        keys = [table.__dask_keys__() for table in (self.left, self.right)]
        graph: Graph | P2PGraph = self.work.make(self.deterministic_token, keys)
        return graph

    def held(self) -> dict[Key, Any]:
        tables = (table for table in self.operands if isinstance(table, _Held))
        return {future.key: future for table in tables for future in table.futures}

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
            name,
            self.work.make,
            *(self._blockwise_arg(table, index) for table in self.operands[:2]),
        )
