"""Play a recording's tasks again on another number of workers.

Each task keeps its time and its place in Dask's order. It waits for its inputs, for a thread, for
the scheduler, and for the script to submit it.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any, NamedTuple

from joinbench.measure.task_stream import Task

USUAL_BYTES_PER_S = 500e6
"""Between workers, with serialising, where the recording moved too little to tell."""
SCHEDULER_TASK_S = 0.0005
"""Dask's manual puts the scheduler's work for one task between 0.2 and 1 ms."""
_TELLING_BYTES = 20e6
_REACTION_S = 0.03
"""A script that submits work this soon after a task's end is taken to have waited for that."""


@dataclass(slots=True)
class _Timed:
    worker: str
    submitted_s: float
    start_s: float
    stop_s: float
    needs: Sequence[int]
    output_bytes: int
    delay_s: float = 0
    """What its thread lost before it, for any cause but a transfer."""


class _Submission(NamedTuple):
    released_s: float
    """When its tasks could first start."""
    finished: int
    """How many tasks had ended by then."""
    waited_s: float | None
    """From the last of those until then. None if the script did not wait for them."""


class Replayed(NamedTuple):
    stop_s: float
    transfer_share: float
    """Of the time that threads were busy."""


class Replay:
    def __init__(self, stream: Sequence[Task], threads: Mapping[str, int]) -> None:
        """`threads` are those of each worker that was recorded."""
        self._tasks = tasks = list(map(_timed, stream))
        self._by_start = sorted(range(len(tasks)), key=lambda at: tasks[at].start_s)
        self._by_stop = sorted(range(len(tasks)), key=lambda at: tasks[at].stop_s)
        self.stop_s = tasks[self._by_stop[-1]].stop_s
        self._submissions = self._find_submissions()
        self.idle_s = sum(each.waited_s or 0 for each in self._submissions.values())
        """The script's own time among the tasks, which no number of workers changes."""
        # The scheduler was at least as quick as the recording shows.
        self._scheduler_s = min(SCHEDULER_TASK_S, (self.stop_s - self.idle_s) / len(tasks))

        fetched = _Copies(tasks)
        moved_bytes = {at: fetched.place(at, tasks[at].worker) for at in self._by_start}
        spans = {(task["worker"], *span) for task in stream for span in task["spans"]}
        moving_s = sum(stop - start for _, what, start, stop in spans if what == "transfer")
        is_telling = moving_s and sum(moved_bytes.values()) > _TELLING_BYTES
        self._bytes_per_s = (
            sum(moved_bytes.values()) / moving_s if is_telling else USUAL_BYTES_PER_S
        )
        self._find_delays(threads, moved_bytes)

    def on(self, workers: int, threads: int, pace: float = 1) -> Replayed:
        """`pace` is a factor on each task's own time."""
        tasks, ends_s = self._tasks, [0.0] * len(self._tasks)
        cluster = _Threads(min(workers, len(tasks)), threads)
        copies, releases_s = _Copies(tasks), dict[float, float]()
        waiting = iter(self._submissions.items())
        recorded_s = released_s = latest_s = transfer_s = work_s = 0.0
        finished = 0
        for at in self._by_start:
            task = tasks[at]
            while task.submitted_s not in releases_s:
                submitted_s, submission = next(waiting)
                for each in self._by_stop[finished : submission.finished]:
                    latest_s = max(latest_s, ends_s[each])
                if submission.waited_s is None:
                    released_s += submission.released_s - recorded_s
                else:
                    released_s = max(released_s, latest_s + submission.waited_s)
                releases_s[submitted_s] = released_s
                recorded_s, finished = submission.released_s, submission.finished
            ready_s, candidates = releases_s[task.submitted_s], {cluster.first_free()}
            # The scheduler hands out a graph's tasks one at a time.
            releases_s[task.submitted_s] += self._scheduler_s
            if task.needs:
                last = max(task.needs, key=ends_s.__getitem__)
                largest = max(task.needs, key=lambda each: tasks[each].output_bytes)
                ready_s = max(ready_s, ends_s[last])
                candidates |= copies.holders[last] | copies.holders[largest]

            # A thread that stands idle until the task is ready is lost to other tasks.
            _, worker = min(
                (
                    abs(cluster.free_s(each, ready_s) - ready_s) * bool(task.needs)
                    + max(cluster.free_s(each, ready_s), ready_s)
                    + copies.lacking_bytes(at, each) / self._bytes_per_s,
                    each,
                )
                for each in candidates
            )
            transfer_s += (fetch_s := copies.place(at, worker) / self._bytes_per_s)
            work_s += (busy_s := fetch_s + task.delay_s + pace * (task.stop_s - task.start_s))
            ends_s[at] = cluster.occupy(worker, ready_s, busy_s)
        return Replayed(max(ends_s), work_s and transfer_s / work_s)

    def _find_submissions(self) -> dict[float, _Submission]:
        """By their times, in order."""
        starts_s: defaultdict[float, list[float]] = defaultdict(list)
        for task in self._tasks:
            starts_s[task.submitted_s].append(task.start_s)
        stops_s = [self._tasks[at].stop_s for at in self._by_stop]
        found, earlier = {}, 0
        for submitted_s in sorted(starts_s):
            finished = bisect_right(stops_s, submitted_s)
            last_s = stops_s[finished - 1] if finished else 0
            is_idle = finished >= earlier
            # On an idle cluster, all of a graph waits while the scheduler takes it in.
            released_s = min(starts_s[submitted_s]) if is_idle else submitted_s
            has_waited = is_idle or submitted_s - last_s < _REACTION_S
            waited_s = max(released_s - last_s, 0) if has_waited else None
            found[submitted_s] = _Submission(released_s, finished, waited_s)
            earlier += len(starts_s[submitted_s])
        return found

    def _find_delays(self, threads: Mapping[str, int], moved_bytes: Mapping[int, int]) -> None:
        free_s = {worker: [0.0] * count for worker, count in threads.items()}
        for at in self._by_start:
            task = self._tasks[at]
            of_worker = free_s[task.worker]
            could_s = max(
                of_worker.pop(max(bisect_right(of_worker, task.start_s) - 1, 0)),
                self._submissions[task.submitted_s].released_s,
                *(self._tasks[each].stop_s for each in task.needs),
            )
            insort(of_worker, task.stop_s)
            task.delay_s = max(task.start_s - could_s - moved_bytes[at] / self._bytes_per_s, 0)


def _timed(task: Task) -> _Timed:
    """A task that left its thread pool only waited, and takes no time here."""
    submitted_s, spans = task["submitted_s"], [s for s in task["spans"] if s[0] == "compute"]
    _, start_s, stop_s = spans[-1] if spans else (None, submitted_s, submitted_s)
    return _Timed(
        task["worker"], submitted_s, start_s, stop_s, task["needs"], task["output_bytes"] or 0
    )


class _Copies:
    """Which workers hold each task's result."""

    def __init__(self, tasks: Sequence[_Timed]) -> None:
        self._tasks = tasks
        self.holders: list[set[Any]] = [set() for _ in tasks]

    def lacking_bytes(self, at: int, worker: object) -> int:
        needs = self._tasks[at].needs
        return sum(
            self._tasks[each].output_bytes for each in needs if worker not in self.holders[each]
        )

    def place(self, at: int, worker: object) -> int:
        """Gives the bytes that the worker fetches for it."""
        fetched_bytes = self.lacking_bytes(at, worker)
        for each in (at, *self._tasks[at].needs):
            self.holders[each].add(worker)
        return fetched_bytes


class _Threads:
    """When each thread of each worker is next free."""

    def __init__(self, workers: int, threads: int) -> None:
        self._free_s = [[0.0] * threads for _ in range(workers)]
        self._soonest = [(0.0, worker) for worker in range(workers)]

    def first_free(self) -> int:
        while (soonest := self._soonest[0])[0] != self._free_s[soonest[1]][0]:
            heappop(self._soonest)
        return soonest[1]

    def free_s(self, worker: int, ready_s: float) -> float:
        """Of its thread that would wait least for a task, or else keep it waiting least."""
        of_worker = self._free_s[worker]
        return of_worker[max(bisect_right(of_worker, ready_s) - 1, 0)]

    def occupy(self, worker: int, ready_s: float, busy_s: float) -> float:
        """Gives when the task ends."""
        of_worker, free_s = self._free_s[worker], self.free_s(worker, ready_s)
        of_worker.remove(free_s)
        insort(of_worker, stop_s := max(free_s, ready_s) + busy_s)
        heappush(self._soonest, (of_worker[0], worker))
        return stop_s
