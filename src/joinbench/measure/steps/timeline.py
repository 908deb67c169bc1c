"""A job from start to end: its tasks, and what the script did while the cluster had none."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from dask.utils import key_split

from joinbench.measure.records import Computation
from joinbench.measure.steps.ledger import Ledger, Tally
from joinbench.measure.steps.script import Doing
from joinbench.measure.task_stream import compute_s

Update = dict[str, Any]
"""What is new since the one before, as plain values. `Timeline.add` takes it."""
MOST_TRACED = 20_000
"""So many tasks of a job are stored one by one."""
MOST_COMPUTATIONS, MOST_STACKS = 10_000, 5000
_REPLY_S = 0.1
"""A wait that goes on for longer than this after the last task is for its result's bytes."""


class Timeline:
    """Times are on the clock of the job's own process."""

    def __init__(self, ledger: Ledger, began_at: float) -> None:
        self.ledger, self.has_had_cluster = ledger, False
        self.begin(began_at)
        self.computations: list[Computation] = []
        self.traced: list[dict[str, Any]] = []
        self.readouts: dict[str, dict[str, Any]] = {}
        """Each worker's latest."""
        self.loads = defaultdict[str, Counter[str]](Counter)
        """Each worker's tasks, their time and their inputs' bytes."""
        self.clients = defaultdict[str, Counter[str]](Counter)
        """Likewise, if every client's are recorded."""
        self.profile_s = defaultdict[str, float](float)
        self.waits_s = defaultdict[Tally, float](float)
        """By the clock: how long the cluster stood idle for each of the script's steps."""
        self.attached_s = 0.0
        """By the clock: how long there was a cluster, but for its start and the imports."""
        self.threads = 0
        """The most that it had."""
        self._doing: Doing | None = None
        self._waited_s = 0.0
        self.used: set[str] = set()
        """The clusters that have had any of its tasks. A notebook may have others open."""
        self._clusters: dict[str, int] = {}
        self._busy: set[str] = set()
        self._running: dict[str, list[dict[str, Any]]] = {}
        self._positions: dict[Any, int] = {}
        self._waiting: list[dict[str, Any]] = []

    def begin(self, at: float) -> None:
        self.began_at = self.at = self._idle_since = at

    def add(self, update: Update) -> None:
        """From a tap, or from the script's process, or both."""
        for noted in (update, *update.get("workers", {}).values()):
            if "names" in noted:
                self.ledger.learn(noted)
        self._waiting += [{"at": at, "doing": doing} for at, doing in update.get("script", ())]
        if not (cluster := update.get("cluster")):
            return
        if update["events"]:
            self.used.add(cluster)
        for address, readout in update["workers"].items() if cluster in self.used else ():
            for stack, seconds in readout["profile"].items():
                has_room = stack in self.profile_s or len(self.profile_s) < MOST_STACKS
                self.profile_s[stack if has_room else stack.partition(";")[0]] += seconds
            self.readouts[address] = readout["totals"]
        end = {"at": update["at"], "threads": update["threads"], "is_last": update["is_last"]}
        events = [_shifted(each, update, cluster) for each in (*update["events"], end)]
        self._running[cluster] = [_shifted(each, update, cluster) for each in update["running"]]
        if cluster in self._clusters and update["threads"]:
            self._clusters[cluster] = update["threads"]
            self.threads = max(self.threads, update["threads"] * (cluster in self.used))
        events += [each for each in self._waiting if each["at"] <= events[-1]["at"]]
        self._waiting = [
            each for each in self._waiting if each["at"] > end["at"] - update["ahead_s"]
        ]
        for event in sorted(events, key=lambda each: each["at"]):
            self._pass(event["at"])
            self._take(event)

    def close(self) -> None:
        """Tasks that never ended count for as long as they were seen to run."""
        for task in (task for tasks in self._running.values() for task in tasks):
            self._add_task(task | {"is_running": True})
        self._running.clear()
        self._end_wait(is_for_tasks=False)
        self.ledger.settle()

    def _pass(self, until: float) -> None:
        seconds, self.at = max(until - self.at, 0), max(until, self.at)
        if not self._clusters:
            return
        what = self._doing[0] if self._doing else ""
        if self._busy:
            self._extend()
        elif what == "waiting":
            self._waited_s += seconds
        elif what:
            self._idle(what, seconds)
        self.attached_s += seconds * (bool(self._busy) or what != "start-up")

    def _idle(self, what: str, seconds: float) -> None:
        if self._doing and seconds:
            tally = self.ledger.tally_of((what, *self._doing[1:], "", None))
            tally.seconds += seconds * (self.threads or max(self._clusters.values(), default=0))
            self.waits_s[tally] += seconds

    def _end_wait(self, *, is_for_tasks: bool) -> None:
        """A script waits on an idle cluster for its graph to be taken in, or for a result."""
        seconds, self._waited_s = self._waited_s, 0.0
        self._idle("planning" if is_for_tasks or seconds < _REPLY_S else "gather", seconds)

    def _take(self, event: dict[str, Any]) -> None:
        if "doing" in event:
            self._end_wait(is_for_tasks=False)
            self._doing = event["doing"]
        elif "key" in event:
            self._add_task(event)
        elif event.get("is_busy"):
            self._end_wait(is_for_tasks=True)
            if not self._busy and len(self.computations) < MOST_COMPUTATIONS:
                at_s, idle_s = self.at - self.began_at, self.at - self._idle_since
                new = Computation(start_s=at_s, stop_s=at_s, idle_s=idle_s, tasks=0, compute_s=0)
                self.computations.append(new)
            self._busy.add(event["cluster"])
        elif "is_busy" in event:
            self._busy.discard(event["cluster"])
            self._idle_since = self.at
        elif event["is_last"]:
            self._clusters.pop(event["cluster"], None)
            self._busy.discard(event["cluster"])
        else:
            self._clusters[event["cluster"]] = event["threads"]
            self.has_had_cluster = True

    def _extend(self, tasks: int = 0, seconds: float = 0) -> None:
        last = self.computations[-1]
        self.computations[-1] = replace(
            last,
            stop_s=self.at - self.began_at,
            tasks=last.tasks + tasks,
            compute_s=last.compute_s + seconds,
        )

    def _add_task(self, task: dict[str, Any]) -> None:
        # One that has left the thread pool only waits for others.
        if (task["notes"] or {}).get("has_seceded"):
            task["spans"] = [span for span in task["spans"] if span[0] != "compute"]
        seconds, computation = compute_s(task["spans"]), len(self.computations) - 1
        self.threads = max(self.threads, task["threads"])
        self.ledger.add(task, computation)
        self._extend(1, seconds)
        load = {"tasks": 1, "compute_s": seconds, "task_input_bytes": task["input_bytes"]}
        self.loads[task["worker"]].update(load)
        if client := task["graph"]["client"]:
            self.clients[client].update({"tasks": 1, "seconds": seconds})
        if len(self.traced) < MOST_TRACED:
            needs = [self._positions[key] for key in task["needs"] if key in self._positions]
            self._positions[task["key"]] = len(self.traced)
            self.traced.append(
                {name: task[name] for name in ("worker", "input_bytes", "output_bytes")}
                | {
                    "name": key_split(task["key"]),
                    "spans": [[what, *map(self._since, span)] for what, *span in task["spans"]],
                    "needs": needs,
                    "submitted_s": self._since(task["graph"]["at"] - task["ahead_s"]),
                    "computation": computation,
                }
            )

    def _since(self, moment: float) -> float:
        return round(max(moment - self.began_at, 0), 6)


def _shifted(event: dict[str, Any], update: Update, cluster: str) -> dict[str, Any]:
    """From the scheduler's clock to the job's."""
    event["cluster"], event["ahead_s"] = cluster, (ahead_s := update["ahead_s"])
    event["at"] -= ahead_s
    if ahead_s and "spans" in event:
        event["spans"] = [[what, a - ahead_s, b - ahead_s] for what, a, b in event["spans"]]
    return event
