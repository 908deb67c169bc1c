"""The settings that are worth trying for a spec, one dimension at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolz import get_in

from joinbench.analysis.capacity import thread_bytes
from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.settings import job_settings
from joinbench.common.errors import BadInput
from joinbench.devices import get_device
from joinbench.engines import ONE_MACHINE, STOCK_ENGINES
from joinbench.many_runs.tuning.search import Changes, Dimension
from joinbench.measure.records import RunRecord
from joinbench.single_run.preflight import Checked, check
from joinbench.spec.reading import with_value
from joinbench.workloads.join.tables import choose_partitions
from joinbench.workloads.join.workload import JoinWorkload

PARTITION_FACTORS = (2, 4)
GPU_SHARES = (0.5, 0.9)
MOST_LAYOUTS = 4


def starting_point(checked: Checked) -> Checked:
    """A gain is over the plan that Dask chooses, and trials are no part of a series.

    `radix` is no setting of Dask's, so it is only tuned for a spec that starts with it.
    """
    workload = checked.workload
    if workload.kind not in ("join", "tpch", "custom"):
        raise BadInput(
            "workload.kind: tune is for joins, TPC-H and your own job. Sweep this kind's own keys."
        )
    engine, *_ = checked.spec.workload.engines or STOCK_ENGINES
    if engine in ONE_MACHINE:
        raise BadInput(f"workload.engines: {engine} has none of Dask's settings to tune.")
    if engine in STOCK_ENGINES:
        files = workload.dataset if isinstance(workload, JoinWorkload) else None
        # Dask nearly always chooses P2P, which would fail.
        engine = "dask-tasks" if files and files.nested_columns() else "dask"
    return changed(checked, {"workload.engines": [engine], "track": False})


def changed(start: Checked, changes: Changes) -> Checked:
    given = start.spec.model_dump(mode="json")
    for key, value in changes.items():
        given = with_value(given, key, value)
    return check(given, same_data=start)


@dataclass(frozen=True)
class Space:
    start: Checked
    record: RunRecord
    """A run of the starting settings, which tells what the workers are."""

    def dimensions(self) -> list[Dimension]:
        """Those that usually matter most come first, in case the budget runs out."""
        return [partial(self._around, options) for options in self.options().values()]

    def options(self) -> dict[str, list[Changes]]:
        """The values of each dimension, the starting one included."""
        is_gpu, engines = self.record.device == "gpu", self.start.spec.workload.engines or ()
        found: dict[str, list[Changes]] = {
            "partitions": [{"workload.partitions": count} for count in self._partitions()],
            "shuffle": [
                {"workload.engines": [name]}
                for name in STOCK_ENGINES
                if engines[0] in STOCK_ENGINES
            ],
            "allocator": [
                {"cluster.allocator": name} for name in ("stock", "keep-heap") if not is_gpu
            ],
            "threads": [] if is_gpu else list(self._layouts()),
            "protocol": [{"cluster.protocol": name} for name in ("tcp", "ucx")],
            "pool": self._gpu_shares("rmm_pool_size"),
            "spill": self._gpu_shares("device_memory_limit"),
        }
        if self.start.spec.cluster.provider == "attach":
            found = {name: found[name] for name in ("partitions", "shuffle")}
        options = {}
        for name, values in found.items():
            current = {key: self._value(key) for value in values for key in value}
            others = [value for value in values if value != current and self._can_run(value)]
            if others:
                options[name] = [current, *others]
        return options

    def _around(self, options: Sequence[Changes], leader: Changes) -> list[Changes]:
        candidates = [self.simplified({**leader, **option}) for option in options]
        return [each for each in candidates if each != leader and self._can_run(each)]

    def simplified(self, changes: Changes) -> Changes:
        """Without what the start has anyway, so that equal settings compare equal."""
        return {key: value for key, value in changes.items() if value != self._value(key)}

    def _value(self, key: str) -> Any:
        return get_in(key.split("."), self.start.spec.model_dump(mode="json"))

    def _can_run(self, changes: Changes) -> bool:
        """Not UCX without its extra, say, or an allocator that the provider cannot set."""
        try:
            changed(self.start, changes)
        except BadInput:
            return False
        return True

    @property
    def _threads(self) -> list[int]:
        return [worker.threads for worker in self.record.first_workers]

    def _partitions(self) -> list[int | None]:
        if not isinstance(self.start.workload, JoinWorkload):
            return []
        dataset, device = (
            self.start.workload.sized(len(self._threads)).dataset,
            get_device("gpu" if self.record.device in ("gpu", "emulated") else "cpu"),
        )
        usual = choose_partitions(
            dataset,
            "left",
            sum(self._threads),
            device,
            thread_bytes(self.record.workers, device.name),
        )
        fewer = [usual // 2] if usual >= 2 * sum(self._threads) else []
        return [None, *fewer, *(usual * factor for factor in PARTITION_FACTORS)]

    def _layouts(self) -> Iterator[Changes]:
        """The same cores and memory, as more or fewer processes."""
        cluster, workload = self.start.spec.cluster, self.start.spec.workload
        workers, threads = len(self._threads), self._threads[0]
        # A worker cannot span nodes: those of a job, or of a node, are all that can be merged.
        nodes = len({worker.node for worker in self.record.workers})
        together = 1 if workers % nodes else workers // nodes
        if cluster.provider in SYSTEMS:
            together = job_settings(cluster).keywords["processes"]
        cores = together * threads
        counts = [count for count in range(1, cores + 1) if cores % count == 0]
        steps = {(len(counts) - 1) * step // (MOST_LAYOUTS - 1) for step in range(MOST_LAYOUTS)}
        for count in sorted({counts[step] for step in steps} - {threads}):
            layout: dict[str, Any] = {
                "cluster.workers": workers * threads // count,
                "cluster.threads_per_worker": count,
            }
            memory_bytes = self.record.workers[0].memory_limit_bytes
            if memory_bytes and (cluster.memory_limit or cluster.provider != "local"):
                layout["cluster.memory_limit"] = memory_bytes * count // threads
            if cluster.provider in SYSTEMS:
                layout |= {
                    "cluster.jobqueue.processes": cores // count,
                    "cluster.jobqueue.cores": cores,
                }
            if workload.rows_per_worker:
                layout |= {
                    "workload.rows_per_worker": None,
                    "workload.rows": workload.rows_per_worker * workers,
                }
            yield layout

    def _gpu_shares(self, key: str) -> list[Changes]:
        sizes_bytes = [worker.gpu_memory_bytes for worker in self.record.workers]
        if self.record.device != "gpu" or not all(sizes_bytes):
            return []
        least_bytes = min(filter(None, sizes_bytes))
        values = [None, *(int(share * least_bytes) for share in GPU_SHARES)]
        return [{f"cluster.gpu.{key}": value} for value in values]
