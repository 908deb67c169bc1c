"""Why threads stood idle while the cluster had work."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal, NamedTuple

Cause = Literal["skew", "few-partitions", "small-tasks", "transfer"]
SHORT_S = 0.02
"""A task that is shorter than this waits for the scheduler about as long as it runs, or longer."""
OUTLIER = 3.0
"""So many times the usual time of its like makes a task an outlier."""
_LARGE_BYTES = 2**20


@dataclass(eq=False, slots=True)
class Timed:
    """One task."""

    step: Hashable
    like: Hashable
    """Tasks that share this do the same to different data, at about the same time."""
    worker: str
    computation: int
    start: float
    stop: float
    seconds: float
    """Without what it took to import modules."""
    transfers: list[tuple[float, float]]
    input_bytes: int
    threads: int
    """Of the whole cluster."""


class Loss(NamedTuple):
    task: Timed
    cause: Cause
    idle_s: float
    usual_s: float
    like: int
    """How many tasks are like it."""


def losses(tasks: Sequence[Timed], since: float) -> Iterator[Loss]:
    """Every idle second of a thread after `since`, laid at the door of a task."""
    beside, waited = _idle_s(tasks, since)
    alike = defaultdict[Hashable, list[float]](list)
    for task in tasks:
        alike[task.computation, task.like].append(task.seconds)
    usual = {like: median_low(times_s) for like, times_s in alike.items()}
    for task in tasks:
        usual_s, count = usual[like := (task.computation, task.like)], len(alike[like])
        cause: Cause = "skew" if task.seconds > OUTLIER * usual_s else "few-partitions"
        share = task.seconds / ((task.stop - task.start) or 1)
        if task.seconds < (10 if cause == "skew" else 1) * SHORT_S:
            cause, share = "small-tasks", 1
        yield Loss(task, cause, beside[task] * share, usual_s, count)
        if waited[task]:
            yield Loss(task, "transfer", waited[task], usual_s, count)


def _idle_s(tasks: Sequence[Timed], since: float) -> list[dict[Timed, float]]:
    """By task: the idle time while it ran, and that while its inputs were on their way.

    Tasks that run at once share it evenly. Where none runs, it is the next one's.
    """
    changes = sorted(
        (max(moment, since), at, is_transfer, step)
        for at, task in enumerate(tasks)
        for is_transfer, spans in enumerate(
            [[(task.start, task.stop)], task.transfers if task.input_bytes > _LARGE_BYTES else []]
        )
        for span in spans
        for moment, step in zip(span, (-1, 1), strict=True)
    )
    found = [dict.fromkeys(tasks, 0.0), dict.fromkeys(tasks, 0.0)]
    under_way, each_s = [0, 0], [0.0, 0.0]
    before, previous = since, None
    for moment, at, is_transfer, step in changes:
        task = tasks[at]
        idle_s = max(task.threads - under_way[0], 0) * (moment - before)
        if any(under_way):
            blamed = int(under_way[1] > 0)
            each_s[blamed] += idle_s / under_way[blamed]
        elif previous == task.computation and task.seconds < SHORT_S:
            found[0][task] += idle_s
        found[is_transfer][task] += step * each_s[is_transfer]
        under_way[is_transfer] -= step
        before, previous = moment, task.computation
    return found
