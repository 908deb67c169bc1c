"""Play a recording's tasks again on another number of workers.

Each task keeps its time and its place in Dask's order. It waits for the script to submit it, for
its inputs, for a thread and for the scheduler.

The script's own time is the same on any number of workers. An input on another worker is fetched at
the recorded rate, or at the 100 MB/s that Dask assumes if too little was moved to tell. The
scheduler hands out a task every 0.5 ms, or as fast as it was seen to.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from toolz import groupby

from joinbench.measure.task_stream import Task

USUAL_BYTES_PER_S = 100e6
"""What Dask's scheduler assumes too, where too little has moved between workers to tell."""
SCHEDULER_TASK_S = 0.0005
"""Dask's manual puts the scheduler's work for one task between 0.2 and 1 ms."""
_TELLING_BYTES = 20e6
_REACTION_S = 0.03
"""A script that submits work this soon after a task's end is taken to have waited for that."""
_INSTANT_S = 1e-9


@dataclass(slots=True, eq=False)
class _Recorded:
    worker: str
    submitted_s: float
    start_s: float
    stop_s: float
    needs: list["_Recorded"]
    output_bytes: int
    needed_by: list["_Recorded"] = field(default_factory=list)
    rank: int = 0
    """Among the tasks, by their starts."""
    delay_s: float = 0
    """What its thread lost before it, for any cause but a transfer."""


class _Submission(NamedTuple):
    tasks: list[_Recorded]
    released_s: float
    """When they could first start."""
    finished: int
    """How many tasks the script had waited for: 0 if it went on by its own clock."""
    after_s: float
    """From the last of those, or else from the submission before, until it was released."""


class Replayed(NamedTuple):
    stop_s: float
    transfer_share: float
    """Of the time that threads were busy."""


class Replay:
    def __init__(self, stream: Sequence[Task], threads: Mapping[str, int]) -> None:
        """`threads` are those of each worker that was recorded."""
        self.tasks = sorted(_read(stream), key=lambda task: task.start_s)
        self.by_stop = sorted(self.tasks, key=lambda task: task.stop_s)
        self.stop_s = self.by_stop[-1].stop_s
        self.idle_s = 0.0
        """The script's own time among the tasks, which no number of workers changes."""
        self.submissions = self._find_submissions()
        # The scheduler was at least as quick as the recording shows.
        self.scheduler_s = min(SCHEDULER_TASK_S, (self.stop_s - self.idle_s) / len(stream))
        copies = _Copies()
        moved_bytes = [copies.fetch_for(task, task.worker) for task in self.tasks]
        # One fetch may serve several tasks.
        spans = {(task["worker"], *span) for task in stream for span in task["spans"]}
        moving_s = sum(stop - start for _, what, start, stop in spans if what == "transfer")
        is_told = moving_s and sum(moved_bytes) > _TELLING_BYTES
        self.bytes_per_s = sum(moved_bytes) / moving_s if is_told else USUAL_BYTES_PER_S
        self._find_delays(threads, moved_bytes)

    def on(self, workers: int, threads: int, pace: float = 1) -> Replayed:
        """`pace` is a factor on each task's own time."""
        return _Cluster(self, min(workers, len(self.tasks)), threads, pace).run()

    def _find_submissions(self) -> list[_Submission]:
        stops_s = [task.stop_s for task in self.by_stop]
        found, earlier, before_s = [], 0, 0.0
        for submitted_s, tasks in sorted(groupby(lambda t: t.submitted_s, self.tasks).items()):
            finished = bisect_right(stops_s, submitted_s)
            last_s, is_idle = stops_s[finished - 1] if finished else 0, finished >= earlier
            # On an idle cluster all of a graph waits, for the scheduler and for imports.
            released_s = max(before_s, tasks[0].start_s if is_idle else submitted_s)
            if not is_idle and (not finished or submitted_s - last_s > _REACTION_S):
                finished, last_s = 0, before_s
            found.append(_Submission(tasks, released_s, finished, released_s - last_s))
            self.idle_s += (released_s - last_s) * is_idle
            earlier, before_s = earlier + len(tasks), released_s
        return found

    def _find_delays(self, threads: Mapping[str, int], moved_bytes: Sequence[int]) -> None:
        released_s = {task: each.released_s for each in self.submissions for task in each.tasks}
        free_s = {worker: [0.0] * count for worker, count in threads.items()}
        for rank, (task, fetched_bytes) in enumerate(zip(self.tasks, moved_bytes, strict=True)):
            # Its thread is taken to be the one that fell free last before it.
            of_worker = free_s[task.worker]
            thread_s = of_worker.pop(max(bisect_right(of_worker, task.start_s) - 1, 0))
            insort(of_worker, task.stop_s)
            ready_s = max(thread_s, released_s[task], *(each.stop_s for each in task.needs))
            task.rank = rank
            task.delay_s = max(task.start_s - ready_s - fetched_bytes / self.bytes_per_s, 0)


def _read(stream: Sequence[Task]) -> list[_Recorded]:
    """A worker's clock is only near the scheduler's, so the times are put in a possible order."""
    tasks: list[_Recorded] = []
    for each in stream:
        needs = [tasks[at] for at in each["needs"]]
        submitted_s = max([each["submitted_s"], *(need.submitted_s for need in needs)])
        # A task that left its thread pool only waited, and has no such span.
        spans = [span[1:] for span in each["spans"] if span[0] == "compute"] or [(0, 0)]
        start_s = max(spans[-1][0], submitted_s)
        stop_s = start_s + max(spans[-1][1] - spans[-1][0], _INSTANT_S)
        size_bytes = each["output_bytes"] or 0
        tasks.append(_Recorded(each["worker"], submitted_s, start_s, stop_s, needs, size_bytes))
        for need in needs:
            need.needed_by.append(tasks[-1])
    return tasks


class _Copies:
    """Which workers hold each task's result."""

    def __init__(self) -> None:
        self._held: defaultdict[object, set[_Recorded]] = defaultdict(set)

    def fetch_for(self, task: _Recorded, worker: object) -> int:
        """Gives the bytes that the worker lacked."""
        held = self._held[worker]
        lacking_bytes = sum(each.output_bytes for each in task.needs if each not in held)
        held.update(task.needs, [task])
        return lacking_bytes


class _Cluster:
    """As in Dask, a task waits where its largest input is, and an idle worker may steal it."""

    def __init__(self, replay: Replay, workers: int, threads: int, pace: float) -> None:
        self._replay, self._pace, self._copies = replay, pace, _Copies()
        self._free = dict.fromkeys(range(workers), threads)
        """How many threads each has free, if any."""
        self._unmet = [len(task.needs) + 1 for task in replay.tasks]
        """By rank, as is all else: its inputs and its submission."""
        self._homes: dict[int, int] = {}
        self._ends_s: dict[int, float] = {}
        self._ready: list[int] = []
        self._queues: defaultdict[int | None, list[int]] = defaultdict(list)
        """The ready tasks again, by where they wait. Those with no input wait nowhere."""
        self._running: list[tuple[float, int]] = []
        self._now_s = self._scheduler_s = self._busy_s = self._transfer_s = 0.0

    def run(self) -> Replayed:
        finished, last_s, released_s = 0, 0.0, 0.0
        for submission in self._replay.submissions:
            for task in self._replay.by_stop[finished : submission.finished]:
                while task.rank not in self._ends_s:
                    self._finish_one()
                last_s = max(last_s, self._ends_s[task.rank])
            finished = max(finished, submission.finished)
            since_s = last_s if submission.finished else released_s
            released_s = max(released_s, since_s + submission.after_s)
            while self._running and self._running[0][0] <= released_s:
                self._finish_one()
            self._now_s = max(self._now_s, released_s)
            self._offer(submission.tasks)
        while self._running:
            self._finish_one()
        return Replayed(self._now_s, self._transfer_s / self._busy_s)

    def _finish_one(self) -> None:
        self._now_s, rank = heappop(self._running)
        self._ends_s[rank], worker = self._now_s, self._homes[rank]
        self._free[worker] = self._free.get(worker, 0) + 1
        self._offer(self._replay.tasks[rank].needed_by, worker)

    def _offer(self, tasks: list[_Recorded], *woken: int) -> None:
        """Each has one thing less to wait for."""
        homes = [*woken]
        for task in tasks:
            self._unmet[task.rank] -= 1
            if not self._unmet[task.rank]:
                largest = max(task.needs, key=lambda need: need.output_bytes, default=None)
                homes += [self._homes[largest.rank]] if largest else []
                heappush(self._queues[homes[-1] if largest else None], task.rank)
                heappush(self._ready, task.rank)
        for home in homes:
            while home in self._free and self._start_first(home):
                pass
        while self._free and self._first(self._ready) is not None:
            worker = next(iter(self._free))
            if not self._start_first(worker):
                self._start(self._ready[0], worker)

    def _first(self, queue: list[int]) -> int | None:
        while queue and queue[0] in self._homes:
            heappop(queue)
        return queue[0] if queue else None

    def _start_first(self, worker: int) -> bool:
        """Of those that wait there or nowhere. False if there is none."""
        firsts = (self._first(self._queues[place]) for place in (worker, None))
        if (rank := min((each for each in firsts if each is not None), default=None)) is not None:
            self._start(rank, worker)
        return rank is not None

    def _start(self, rank: int, worker: int) -> None:
        task, self._homes[rank] = self._replay.tasks[rank], worker
        self._free[worker] -= 1
        if not self._free[worker]:
            del self._free[worker]
        start_s = max(self._now_s, self._scheduler_s)
        self._scheduler_s = start_s + self._replay.scheduler_s
        fetch_s = self._copies.fetch_for(task, worker) / self._replay.bytes_per_s
        busy_s = fetch_s + task.delay_s + self._pace * (task.stop_s - task.start_s)
        self._busy_s, self._transfer_s = self._busy_s + busy_s, self._transfer_s + fetch_s
        heappush(self._running, (start_s + busy_s, rank))
