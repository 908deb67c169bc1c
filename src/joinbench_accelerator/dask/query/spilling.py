"""A stage's shards through Dask's P2P shuffle, which keeps them on the disks of their readers.

The scheduler imports this module, so nothing that it imports may need Polars.
"""

import pickle
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from distributed.shuffle._core import (
    P2PBarrierTask,
    ShuffleId,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    get_worker_plugin,
    handle_transfer_errors,
    handle_unpack_errors,
    p2p_barrier,
)
from distributed.shuffle._limiter import ResourceLimiter

from joinbench_accelerator.internals.distributed import machine_bytes

_BUFFERED_SHARE = 1 / 64
"""Of a worker's memory, on the way out and again on the way to the disk. Dask's own is 1 GiB."""


def sending(name: str, tasks: Sequence[Task], count: int) -> dict[Key, Task]:
    """Each of the tasks gives `count` shards. They are sent in its place, so Dask holds none."""
    shuffle = ShuffleId(name)
    senders = [
        Task(task.key, _send, task, shuffle, number, _data_producer=task.data_producer)
        for number, task in enumerate(tasks)
    ]
    receipts, spec = (task.ref() for task in senders), _ShardsSpec(shuffle, True, count)
    barrier = P2PBarrierTask(barrier_key(shuffle), p2p_barrier, shuffle, *receipts, spec=spec)
    return {task.key: task for task in (*senders, barrier)}


def receiving(name: str, number: int) -> Task:
    """Within another task, it gives every sender's shard of that number."""
    return Task(None, _receive, name, number, TaskRef(barrier_key(ShuffleId(name))))


def _send(shards: Sequence[pa.Table], name: ShuffleId, sender: int) -> int:
    with handle_transfer_errors(name):
        return get_worker_plugin().add_partition(shards, sender, name)


def _receive(name: ShuffleId, number: int, run_id: int) -> Any:
    with handle_unpack_errors(name):
        return get_worker_plugin().get_output_partition(name, run_id, number)


@dataclass(frozen=True)
class _ShardsSpec(ShuffleSpec[int]):
    count: int

    @property
    def output_partitions(self) -> Generator[int]:
        yield from range(self.count)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return workers[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> "_ShardsRun":
        worker = plugin.worker
        limit_bytes = int(_BUFFERED_SHARE * (worker.memory_manager.memory_limit or machine_bytes()))
        run = _ShardsRun(
            id=self.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=str(Path(worker.local_directory, f"shuffle-{self.id}-{run_id}")),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=ResourceLimiter(limit_bytes),
            memory_limiter_comms=ResourceLimiter(limit_bytes),
            disk=True,
            loop=worker.loop,
        )
        run.worker_for = worker_for
        return run


class _ShardsRun(ShuffleRun[int, Any]):
    """A shard travels, and is stored, as a pickle of its sender's number and its rows."""

    worker_for: dict[int, str]

    def _get_assigned_worker(self, i: int) -> str:
        return self.worker_for[i]

    def _shard_partition(self, data: Any, partition_id: int) -> dict[str, tuple[int, Any]]:
        by_worker = defaultdict(list)
        for number, shard in enumerate(data):
            # The first sender's shards show the columns, even if nobody has rows.
            if len(shard) or not partition_id:
                stored = pickle.dumps((partition_id, shard), pickle.HIGHEST_PROTOCOL)
                by_worker[self.worker_for[number]].append((number, np.frombuffer(stored, np.uint8)))
        return {worker: (partition_id, shards) for worker, shards in by_worker.items()}

    async def send(self, address: str, shards: list[tuple[int, Any]]) -> Any:
        try:
            return await super().send(address, shards)
        finally:
            # Each of Dask's ten sending loops would keep its last message until it had another.
            for _, sent in shards:
                sent.clear()

    async def _receive(self, data: list[tuple[int, Any]]) -> None:
        self.raise_if_closed()
        for sender, shards in data:
            if sender not in self.received:
                self.received.add(sender)
                await self._write_to_disk(
                    {(number,): stored.tobytes() for number, stored in shards}
                )

    def _get_output_partition(self, partition_id: int, key: Key, **_: Any) -> list[pa.Table]:
        """In the order of their senders, so that floats are added up alike each time."""
        stored = sorted(self._read_from_disk((partition_id,)), key=itemgetter(0))
        return [shard for _, shard in stored]

    def read(self, path: Path) -> tuple[Any, int]:
        shards = []
        with path.open("rb") as file:
            while file.peek(1):
                shards.append(pickle.load(file))
            return shards, file.tell()

    def deserialize(self, buffer: Any) -> Any:
        return pickle.loads(buffer)
