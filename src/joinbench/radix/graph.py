"""The join as a Dask expression, and its tasks:

    survey -> decide -> split -> piece (-> relay -> piece ...) -> match -> tally -> partition

The scheduler imports this module, so nothing that it imports may need Numba or CuPy.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from operator import getitem
from typing import Any

from dask._task_spec import DataNode, List, Task, TaskRef
from dask.dataframe.dask_expr._expr import Expr, Projection, determine_column_projection
from dask.tokenize import tokenize
from dask.typing import Key
from toolz import partition_all

from joinbench.radix import exchange, result
from joinbench.radix.backend import Frame
from joinbench.radix.layout import Layout, Persisted
from joinbench.radix.schema import Schema, schema_of
from joinbench.radix.strategy import decide, survey

_TALLIES_AT_ONCE = 64
_REPEATED_UP_TO = 4
# Dask takes a large group of tasks that has fewer dependencies than this for loaders of data, and
# sends them to any worker, however large their inputs.
_ROOTISH_BELOW = 5


Step = Callable[..., Any]


def on_device(step: Step, schema: Schema, *arguments: Any) -> Any:
    with schema.kernels.running(step.__name__, arguments):
        return step(schema, *arguments)


class RadixJoin(Expr):
    """`left` and `right` are each an expression, or a `Persisted` table."""

    _parameters = ["left", "right", "metas", "on", "how", "schema", "layout", "identity"]  # noqa: RUF012

    def __dask_tokenize__(self) -> str:
        if not self._determ_token:
            inputs = [each._name for each in self.dependencies()]
            self._determ_token = tokenize(self.identity, inputs, list(self.schema.labels))
        return self._determ_token

    @cached_property
    def _name(self) -> str:
        return f"radix-partition-{self.deterministic_token}"

    @property
    def _meta(self) -> Frame:
        return self.operand("schema").meta

    def _divisions(self) -> tuple[None, ...]:
        layout, schema = self.operand("layout"), self.operand("schema")
        count: int = layout.slots * layout.cuts + any(schema.keeps)
        return (None,) * (count + 1)

    def _operands_for_repr(self) -> list[str]:
        return [f"on={self.on!r}", f"how={self.how!r}"]

    def _tree_repr_argument_construction(self, i: int, op: Any, header: str) -> str:
        name = self._parameters[i]
        return f"{header} {name}={op!r}" if name in ("on", "how") else header

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        """Leave behind the columns that nothing will read."""
        if not isinstance(parent, Projection):
            return None
        wanted = determine_column_projection(self, parent, dependents)
        # A frame with no columns could not carry its length through `concat`.
        wanted = {*(wanted if isinstance(wanted, list) else [wanted]), self.on[0]}
        if wanted >= set(self.columns):
            return None
        schema = schema_of(self.schema.frames, self.metas, self.on, self.how, wanted)
        left, right = (
            own if isinstance(own, Persisted) else own[[n for n in own.columns if n in table.names]]
            for own, table in zip((self.left, self.right), schema.tables, strict=True)
        )
        narrow = self.substitute_parameters({"left": left, "right": right, "schema": schema})
        return Projection(narrow, parent.operand("columns"))

    def _layer(self) -> dict[Key, Any]:
        graph = Graph(self)
        graph.add_partitions(self._name, graph.add_exchange(graph.add_strategy()))
        return graph.tasks


class Graph:
    def __init__(self, join: RadixJoin) -> None:
        self._token = join.deterministic_token
        self._schema: Schema = join.operand("schema")
        self._layout: Layout = join.operand("layout")
        tables = join.operand("left"), join.operand("right")
        self.tasks: dict[Key, Any] = {
            future.key: future
            for own in tables
            if isinstance(own, Persisted)
            for future in own.futures
        }
        keys = [
            [future.key for future in own.futures]
            if isinstance(own, Persisted)
            else own.__dask_keys__()
            for own in tables
        ]
        self._sources = self._layout.sources(tables)
        self._frames = [
            [
                List(*(TaskRef(own[number]) for number in numbers))
                for own, numbers in zip(keys, source.partitions, strict=True)
            ]
            for source in self._sources
        ]

    def _key(self, step: str, *index: int) -> Key:
        return (f"radix-{step}-{self._token}", *index)

    def _add(self, key: Key, step: Step, *arguments: Any) -> TaskRef:
        self.tasks[key] = Task(key, step, *arguments)
        return TaskRef(key)

    def _add_shared(self, key: Key, inputs: int, step: Step, *arguments: Any) -> Task | TaskRef:
        """A small step that many tasks need. With few inputs each repeats it, to save a wait."""
        if inputs <= _REPEATED_UP_TO:
            return Task(None, step, *arguments)
        return self._add(key, step, *arguments)

    def add_strategy(self) -> Task | TaskRef:
        surveys = [
            self._add(self._key("survey", number), on_device, survey, self._schema, *frames)
            for number, frames in enumerate(self._frames)
        ]
        homes = DataNode(None, [source.slot for source in self._sources])
        facts = self._layout.fans, self._layout.cluster.thread_bytes, homes, List(*surveys)
        return self._add_shared(self._key("decide", 0), len(surveys), decide, self._schema, *facts)

    def add_description(self) -> Key:
        key = self._key("describe", 0)
        self.tasks[key] = Task(key, str, self.add_strategy())
        return key

    def add_exchange(self, strategy: Task | TaskRef) -> dict[int, list[TaskRef]]:
        """Returns the pieces that each slot ends up with."""
        layout, shared = self._layout, (self._schema, strategy, self._layout.fans)
        senders = []
        for number, (source, frames) in enumerate(zip(self._sources, self._frames, strict=True)):
            home = layout.digit(source.slot, 0)
            task = self._add(
                self._key("split", number), on_device, exchange.split, *shared, home, *frames
            )
            senders.append((source.slot, task))
        received = self._add_pieces(0, senders)
        for stage in range(1, len(layout.fans)):
            senders = []
            for slot in sorted(received):
                rest = stage, layout.digit(slot, stage), List(*received[slot])
                task = self._add(
                    self._key("relay", stage, slot), on_device, exchange.relay, *shared, *rest
                )
                senders.append((slot, task))
            received = self._add_pieces(stage, senders)
        return received

    def _add_pieces(
        self, stage: int, senders: list[tuple[int, TaskRef]]
    ) -> dict[int, list[TaskRef]]:
        ways = self._layout.fans[stage]
        received: dict[int, list[TaskRef]] = defaultdict(list)
        threads = sum(self._layout.cluster.threads.values())
        for number, (slot, sender) in enumerate(senders):
            pieces = []
            for way in range(ways):
                # Small groups keep pieces by their senders: see _ROOTISH_BELOW.
                group = (number * ways + way) // threads if len(senders) < _ROOTISH_BELOW else 0
                key = (f"radix-piece-{self._token}-{stage}-{group}", number, way)
                self.tasks[key] = Task(key, getitem, sender, way)
                pieces.append(TaskRef(key))
            # Dask would put off each piece until it is needed, and so read a spilled sender back
            # once for each. Waiting on a task that needs them all has them taken together.
            after = []
            if self._layout.may_spill:
                packed = self._key("packed", stage, number)
                after.append(self._add(packed, exchange.no_piece, *pieces))
            for way, piece in enumerate(pieces):
                received[self._layout.with_digit(slot, stage, way)] += [*after, piece]
        return received

    def add_partitions(self, name: str, received: dict[int, list[TaskRef]]) -> None:
        schema, slots, cuts = self._schema, self._layout.slots, self._layout.cuts
        shares = [
            self._add(
                self._key("match", slot),
                on_device,
                result.match,
                schema,
                slots,
                cuts,
                List(*received[slot]),
            )
            for slot in range(slots)
        ]
        tallies = [
            self._add(self._key("tally", 0, slot), result.tally_of, share)
            for slot, share in enumerate(shares)
        ]
        level = 1
        while len(tallies) > _TALLIES_AT_ONCE:
            tallies = [
                self._add(self._key("tally", level, number), result.total, List(*some))
                for number, some in enumerate(partition_all(_TALLIES_AT_ONCE, tallies))
            ]
            level += 1
        verdict = self._add_shared(
            self._key("tally", level, 0), slots, result.judge, schema, slots * cuts, List(*tallies)
        )
        # One more dependency keeps partitions by their shares: see _ROOTISH_BELOW.
        after = [TaskRef(self._key("survey", 0))] * (2 * slots < _ROOTISH_BELOW)
        for number in range(slots * cuts):
            cut, slot = divmod(number, slots)
            self._add(
                (name, number),
                on_device,
                result.partition,
                schema,
                shares[slot],
                cut,
                verdict,
                *after,
            )
        if any(schema.keeps):
            self._add(
                (name, slots * cuts), on_device, result.unmatched_copies, schema, shares[0], verdict
            )
