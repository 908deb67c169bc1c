"""Reduce the task stream that `watch` records."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low
from typing import Any

Task = dict[str, Any]
MOST_TASKS_KEPT = 100_000
OUTSIZED = 1.5
"""A task is outsized if it reads and writes this many times what others of its step do."""


def at_barriers(tasks: list[Task]) -> list[Any]:
    """Marks the radix join's barriers as the transfers that they wait for. Gives their spans."""
    barriers = [task for task in tasks if task["name"] == "shuffle-barrier-radix"]
    for task in barriers:
        task["spans"] = [["transfer", start, stop] for _, start, stop in task["spans"]]
    return [span for task in barriers for span in task["spans"]]


def stream_figures(tasks: list[Task], threads: int, shared: Sequence[Any] = ()) -> dict[str, Any]:
    """The metrics that one worker's tasks give. All workers wait for the `shared` transfers."""
    spans = [span for task in tasks for span in task["spans"]]
    return {
        "tasks": len(tasks),
        "task_input_bytes": sum(task["input_bytes"] for task in tasks),
        "compute_s": compute_s(spans),
        "wait_s": _wait_s([*spans, *shared], threads),
    }


def stalled_s(tasks: list[Task]) -> float:
    """How long no thread of the whole cluster computed, while data was on its way."""
    return _wait_s([span for task in tasks for span in task["spans"]], 1)


def outsized_s(tasks: list[Task]) -> dict[str, float]:
    """By worker: the time that each step's largest task took for its extra bytes.

    Dask evens out the workers' totals where it can, so a hot key shows best in a single task.
    """
    steps: defaultdict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        steps[task["group"]].append(task)
    found: defaultdict[str, float] = defaultdict(float)
    for step in steps.values():
        largest, usual_bytes = max(step, key=_bytes), median_low(map(_bytes, step))
        if _bytes(largest) > OUTSIZED * usual_bytes:
            extra = 1 - usual_bytes / _bytes(largest)
            found[largest["worker"]] += extra * compute_s(largest["spans"])
    return found


def _bytes(task: dict[str, Any]) -> int:
    return int(task["input_bytes"] + (task["output_bytes"] or 0))


def compute_s(spans: list[Any]) -> float:
    return sum((stop - start for what, start, stop in spans if what == "compute"), 0.0)


def _wait_s(spans: list[Any], threads: int) -> float:
    """Transfers overlap compute, and cost only where a thread stands idle beside one."""
    changes = sorted(
        (moment, what, step)
        for what, start, stop in spans
        if what in ("compute", "transfer")
        for moment, step in ((start, 1), (stop, -1))
    )
    under_way = {"compute": 0, "transfer": 0}
    total = previous = 0.0
    for moment, what, step in changes:
        if under_way["transfer"] > 0:
            total += max(threads - under_way["compute"], 0) * (moment - previous)
        under_way[what] += step
        previous = moment
    return total


def kept_part(tasks: list[Task], started_at: float) -> list[Task]:
    """The tasks to store, in seconds from their sample's start. Figures are of all of them."""
    # Workers know the scheduler's time only to within a heartbeat's delay.
    origin = min([started_at, *(span[1] for task in tasks for span in task["spans"])])
    return [
        {name: value for name, value in task.items() if name != "group"}
        | {
            "spans": [
                [what, round(start - origin, 6), round(stop - origin, 6)]
                for what, start, stop in task["spans"]
            ]
        }
        for task in tasks[:MOST_TASKS_KEPT]
    ]
