"""What a recorded job would take on other numbers of workers, each with cores of its own."""

from math import log2
from statistics import median_low

from joinbench.analysis.memory import FULL_SHARE
from joinbench.analysis.replay import Replay
from joinbench.measure.records import Range, RunRecord, WhatIf

NOISE, DOUBT_PER_DOUBLING = 1.1, 1.1
SLOW_NETWORK = 2
"""The upper end of a range allows for transfers that take this many times as long."""
CROWDING = 1.3
"""Likewise for tasks on one machine, whose cores share memory and caches, or are hyperthreads."""


def what_if(record: RunRecord) -> list[WhatIf]:
    """On half, twice and four times the workers."""
    if not Scaling.is_possible(record):
        return []
    scaling = Scaling(record)
    counts = (scaling.workers // 2, 2 * scaling.workers, 4 * scaling.workers)
    found = {workers: scaling.seconds(workers) for workers in counts if workers}
    return [
        WhatIf(workers=workers, seconds=seconds, worker_hours=seconds.times(workers / 3600))
        for workers, seconds in found.items()
    ]


class Scaling:
    """The script's own time stays as it was, and the cluster's changes as that of the replay."""

    def __init__(self, record: RunRecord) -> None:
        (sample, *_), (trace, *_) = record.samples, record.traces
        self._record, self._loads = record, list(sample.loads.values())
        self.workers = len(record.first_workers)
        self._threads = median_low(worker.threads for worker in record.workers)
        threads = record.threads_of({task["worker"] for task in trace.task_stream})
        self._replay = replay = Replay(trace.task_stream, threads)
        self._replayed_s = replay.on(self.workers, self._threads).stop_s - replay.idle_s
        # The trace of a large job holds only its first tasks.
        self._unseen_s = sum(
            max(each.stop_s - max(each.start_s, replay.stop_s), 0) for each in trace.computations
        )
        self._busy_s = replay.stop_s - replay.idle_s + self._unseen_s
        self._script_s = max((sample.seconds or 0) - self._busy_s, 0)
        is_one_node = len({worker.node for worker in record.workers}) == 1
        self._shared_cores = record.workers[0].node_cores if is_one_node else None

    @staticmethod
    def is_possible(record: RunRecord) -> bool:
        tasks = record.traces[0].task_stream if record.traces else []
        is_timed = any(what == "compute" for task in tasks for what, *_ in task["spans"])
        is_whole = all(
            "submitted_s" in task and all(each in range(at) for each in task.get("needs", [None]))
            for at, task in enumerate(tasks)
        )
        return bool(is_timed and is_whole and record.first_workers and record.samples)

    def seconds(self, workers: int, scale: float = 1) -> Range:
        """With `scale` times the data, in partitions of the same size."""
        # So many copies of the job, each on its share of the workers.
        share = max(round(workers / scale), 1)
        busy = self._busy(share).times(scale * share / workers)
        assert busy.value is not None and busy.low is not None and busy.high is not None
        low_s, high_s = busy.low, busy.high
        if scale != 1:
            # The partitions may have grown instead, and the script's own time with them.
            grown = self._busy(workers).times(scale)
            low_s, high_s = min(low_s, grown.low or 0), max(high_s, grown.high or 0)
        is_bounded = not self._would_spill(workers, scale)
        return Range(
            self._script_s + busy.value,
            (self._script_s * min(scale, 1) + low_s) / NOISE,
            (self._script_s * max(scale, 1) + high_s) * NOISE if is_bounded else None,
        )

    def _busy(self, workers: int) -> Range:
        replayed = self._replay.on(workers, self._threads, self._pace(workers))
        stretch = self._busy_s / self._replayed_s if self._replayed_s > 0 else 0
        value_s = max(replayed.stop_s - self._replay.idle_s, 0) * stretch
        transfer_s = value_s * min(replayed.transfer_share, 0.5)
        doubt = DOUBT_PER_DOUBLING ** abs(log2(workers / self.workers))
        low_s = (value_s - transfer_s) / doubt
        high_s = (value_s + (SLOW_NETWORK - 1) * transfer_s) * doubt
        # Tasks that the trace lacks may gain in full from more workers, or not at all.
        seen = 1 - self._unseen_s / self._busy_s if self._busy_s else 1
        least, most = sorted((1, self.workers / workers))
        low_s = seen * low_s + self._unseen_s * least / doubt
        high_s = seen * high_s + self._unseen_s * most * doubt
        if self._shared_cores and workers > self.workers:
            # On the one machine that was recorded, more workers bring no more cores.
            cpu_s = sum(
                load.compute_s if load.cpu_s is None else load.cpu_s for load in self._loads
            )
            high_s = max(high_s, min(CROWDING * cpu_s / self._shared_cores, self._busy_s) * doubt)
        return Range(value_s, min(low_s, value_s), max(high_s, value_s))

    def _pace(self, workers: int) -> float:
        """Fewer workers on a crowded machine wait less for its cores."""
        cores, threads = self._shared_cores, self.workers * self._threads
        compute_s = sum(load.compute_s for load in self._loads)
        if not cores or not compute_s or workers >= self.workers or threads < cores:
            return 1
        waited_s: float = sum(load.task_cpu_wait_s or 0 for load in self._loads)
        still = max(workers * self._threads - cores, 0) / max(threads - cores, 1)
        return float(max(1 - (1 - still) * waited_s / compute_s, cores / threads / 2))

    def _would_spill(self, workers: int, scale: float) -> bool:
        limits_bytes = [worker.memory_limit_bytes for worker in self._record.workers]
        if workers >= scale * self.workers or not all(limits_bytes) or not self._loads:
            return False
        idle_bytes = max(load.idle_host_bytes or 0 for load in self._loads)
        held_bytes = sum(max((load.peak_host_bytes or 0) - idle_bytes, 0) for load in self._loads)
        room_bytes = FULL_SHARE * min(filter(None, limits_bytes)) - idle_bytes
        return bool(scale * held_bytes / workers > room_bytes)
