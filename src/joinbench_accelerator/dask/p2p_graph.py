"""The exchange's tasks, as many as the inputs and the result have partitions, and a few more:

    survey -> decide -> send (-> refine -> send) -> barrier -> count -> tally -> partition

The scheduler imports this module, so nothing that it imports may need Numba or CuPy.

- `survey` samples the keys of 4 partitions of each table, or of 2 if a thread has under 1 GiB.
- `decide` finds the hot keys, and chooses the number of buckets.
- `send` adds a partition's rows to a batch, which is scattered by slot and sent.
- `refine` chooses a Bloom filter or a broadcast for the second table, once the first is sent. The
  first is the one that seems smaller, or the right one, or one that comes from a shuffle.
- `count` reads a slot's keys, and counts its share of the result. So keys are read twice, and the
  other columns once.
- `tally` checks that no row was lost or doubled, refuses a result that cannot fit, and shares the
  partitions among the slots by their rows.
- `partition` reads a few buckets, matches them and builds its rows.
"""

from collections.abc import Sequence
from typing import Any

from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from joinbench_accelerator.dask import p2p_sending as sending
from joinbench_accelerator.dask import p2p_steps as steps
from joinbench_accelerator.dask.graph import on_device
from joinbench_accelerator.dask.shuffle import barrier_task
from joinbench_accelerator.exchange.p2p.exchange import Exchange
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import SlotLayout
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.radix.survey import survey


class P2PGraph:
    def __init__(
        self, schema: Schema, layout: SlotLayout, token: str, keys: Sequence[Sequence[Key]]
    ) -> None:
        """Given the keys of each table's partitions."""
        layout = layout.recounted(list(map(len, keys)))
        self._spec = sending.JoinSpec.of(schema, layout, f"radix-{token}")
        self._token, self._keys = token, keys
        self.tasks: dict[Key, Any] = {}

    def _add(self, key: Key, *call: Any) -> TaskRef:
        self.tasks[key] = Task(key, *call)
        return TaskRef(key)

    def _name(self, step: str) -> str:
        return f"radix-{step}-{self._token}"

    def completed(self, name: str) -> dict[Key, Any]:
        """Every task. Those that give the result's partitions have this name."""
        spec, counting = self._spec, self._name("count")
        barrier = barrier_task(spec, Exchange, steps.barrier, spec.name, counting, *self._sent())
        self.tasks[barrier.key], sent = barrier, TaskRef(barrier.key)
        # All that follow depend on the barrier, so that Dask starts them again with the exchange.
        counts = [self._add((counting, n), steps.count, sent, n) for n in range(spec.slots)]
        cuts = self._add(self._name("tally"), steps.tally, sent, name, List(*counts))
        for number in range(spec.outline.partitions):
            self._add((name, number), steps.partition, sent, cuts, number)
        return self.tasks

    def _sent(self) -> tuple[List, TaskRef]:
        """Every receipt, and the last decision. As the barrier's inputs, a restart remakes them."""
        spec, receipts = self._spec, list[TaskRef]()
        orders = self._add(self._name("decide"), sending.decide, spec, List(*self._add_surveys()))
        for side in SIDES[:: -1 if spec.outline.first else 1]:
            name = f"{self._name('send')}-{side}"
            receipts += [
                self._add((name, number), sending.send, spec, orders, side, number, TaskRef(key))
                for number, key in enumerate(self._keys[side])
            ]
            if side == spec.outline.first:
                given = spec, orders, List(*receipts)
                orders = self._add(self._name("refine"), sending.refine, *given)
        return List(*receipts), orders

    def _add_surveys(self) -> list[TaskRef]:
        surveys = []
        for side, numbers in enumerate(self._spec.outline.sampled):
            for number in numbers:
                frames = (List(TaskRef(self._keys[side][number])), List())[:: 1 - 2 * side]
                call = on_device, survey, self._spec.schema, (), (0, 0), *frames
                surveys.append(self._add((self._name("survey"), side, number), *call))
        return surveys

    def add_description(self) -> Key:
        key = self._name("describe")
        self.tasks[key] = DataNode(key, "radix p2p shuffle")
        return key
