"""The exchange's tasks, as many as the inputs and the result have partitions, and a few more:

    send -> barrier -> count -> tally -> partition

The scheduler imports this module, so nothing that it imports may need Numba or CuPy.
"""

from collections.abc import Sequence
from typing import Any

from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from joinbench_accelerator.dask import p2p_steps as steps
from joinbench_accelerator.dask.shuffle import barrier_task
from joinbench_accelerator.exchange.p2p.exchange import Exchange
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import SlotLayout


class P2PGraph:
    def __init__(
        self, schema: Schema, layout: SlotLayout, token: str, keys: Sequence[Sequence[Key]]
    ) -> None:
        """Given the keys of each table's partitions."""
        layout = layout.recounted(list(map(len, keys)))
        self._spec = steps.JoinSpec.of(schema, layout, f"radix-{token}")
        self._token, self._keys = token, keys
        self.tasks: dict[Key, Any] = {}

    def _add(self, task: Task) -> TaskRef:
        self.tasks[task.key] = task
        return TaskRef(task.key)

    def completed(self, name: str) -> dict[Key, Any]:
        """Every task. Those that give the result's partitions have this name."""
        spec, sending = self._spec, f"radix-send-{self._token}"
        receipts = [
            self._add(Task((sending, side, number), steps.send, spec, side, number, TaskRef(key)))
            for side, keys in enumerate(self._keys)
            for number, key in enumerate(keys)
        ]
        counting = f"radix-count-{self._token}"
        sent = self._add(
            barrier_task(spec, Exchange, steps.barrier, spec.name, counting, List(*receipts))
        )
        # All that follow depend on the barrier, so that Dask starts them again with the exchange.
        counts = [self._add(Task((counting, n), steps.count, sent, n)) for n in range(spec.slots)]
        cuts = self._add(Task(f"radix-tally-{self._token}", steps.tally, sent, name, List(*counts)))
        for number in range(spec.partitions):
            self._add(Task((name, number), steps.partition, sent, cuts, number))
        return self.tasks

    def add_description(self) -> Key:
        key = f"radix-describe-{self._token}"
        self.tasks[key] = DataNode(key, "radix p2p shuffle")
        return key
