"""Add up a job's tasks by step, in bounded memory however many they are."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dask.utils import key_split

from joinbench.internals.hooks import name_in
from joinbench.measure.records import Step
from joinbench.measure.steps.frames import NO_FILE
from joinbench.measure.steps.idle import SHORT_S, Cause, Timed, losses
from joinbench.measure.steps.origins import Origin, Recent
from joinbench.measure.task_stream import compute_s

MOST_STEPS, MOST_SHOWN, WINDOW = 5000, 200, 20_000
_REST: Origin = ("other steps", None, 0, "", None)
_AFTER_TOKEN = re.compile(r"(?<=[0-9a-f]{32})_.*")
"""Fusion appends a layer's indices to its name."""


def _floats() -> defaultdict[Any, float]:
    return defaultdict(float)


@dataclass(eq=False)
class Tally:
    """Of one step. Times are of threads."""

    name: str
    source: str | None
    order: int
    """In which the script made the steps."""
    function: str = ""
    function_file: str | None = None
    """If the function is the user's."""
    seconds: float = 0.0
    tasks: int = 0
    short_tasks: int = 0
    repeats: int = 0
    repeated_s: float = 0.0
    """In tasks that an earlier graph had computed already."""
    outlying_s: float = 0.0
    """What tasks took beyond the usual time, if that was far beyond."""
    idle_s: defaultdict[Cause, float] = field(default_factory=_floats)
    worst: dict[Cause, tuple[float, float, float, int]] = field(default_factory=dict)
    """Of the task that cost most: that, its seconds, the usual ones, and how many are like it."""
    modes_s: defaultdict[str, float] = field(default_factory=_floats)
    """How long the user's function was seen in `python`, `compiled` code, or `asleep`."""
    lines_s: defaultdict[tuple[str, int], float] = field(default_factory=_floats)
    """Where the user's code was, while it was not in compiled code."""
    file_bytes: int = 0
    made_bytes: int = 0
    """Of results that it made from no other task's."""
    output_bytes: int = 0
    prefixes: set[str] = field(default_factory=set)
    """Dask's names for its tasks."""
    accelerated: dict[bool, bool] = field(default_factory=dict)
    """Whether `accelerate()` would take all its merges and group-bys (True), or all the rest."""

    @property
    def times_computed(self) -> int:
        return round(self.tasks / max(self.tasks - self.repeats, 1)) or 1


@dataclass(slots=True)
class _Part:
    tally: Tally
    name: str
    unit: int
    """The same for the same work on the same rows."""
    seconds: float
    made_bytes: int


class Ledger:
    def __init__(self, source_of: Callable[[str, int], str]) -> None:
        """`source_of` says how a file and a line are shown."""
        self.source_of, self.tallies = source_of, dict[tuple[str, str | None], Tally]()
        self._by_origin: dict[Origin, Tally] = {}
        self._names, self._by_prefix, self._units = Recent(), Recent(), Recent()
        self._window: list[Timed] = []
        self._settled_at = 0.0
        self.short_tasks = 0
        self.waited_s = defaultdict[str, float](float)
        """By worker: the idle time while its tasks' inputs were on their way."""

    def tally_of(self, origin: Origin) -> Tally:
        if not (tally := self._by_origin.get(origin)):
            if len(self._by_origin) >= MOST_STEPS and origin != _REST:
                return self.tally_of(_REST)
            name, path, line, *function = origin
            source = self.source_of(path, line) if path else None
            new = Tally(name, source, len(self.tallies), *function)  # type: ignore[arg-type]
            tally = self._by_origin[origin] = self.tallies.setdefault((name, source), new)
        return tally

    def learn(self, noted: dict[str, Any]) -> None:
        """From `Origins.take`."""
        for name, origin, first in noted["names"]:
            if name not in self._names:
                self._names[name] = (tally := self.tally_of(origin)), first
                self._by_prefix[_prefix(name)] = tally
        for origin, size_bytes in noted["reads"]:
            self.tally_of(origin).file_bytes += size_bytes
        for origin, is_gaining, is_taken in noted.get("accelerated", ()):
            accelerated = self.tally_of(origin).accelerated
            accelerated[is_gaining] = accelerated.get(is_gaining, True) and is_taken

    def add(self, task: dict[str, Any], computation: int) -> None:
        """One of the feed's."""
        seconds, parts = compute_s(task["spans"]), self._parts(task)
        spent, repeated = _floats(), _floats()
        scale = seconds / (sum(part.seconds for part in parts) or 1)
        for part in parts:
            spent[part.tally] += part.seconds * scale
            if self._is_repeat(part.unit, task["graph"]["number"]):
                repeated[part.tally] += part.seconds * scale
            else:
                part.tally.made_bytes += part.made_bytes
            if len(part.tally.prefixes) < 20:
                part.tally.prefixes.add(_prefix(part.name))
        again = {tally: repeated[tally] > spent[tally] / 2 for tally in spent}
        import_s = self._add_samples(task, parts, spent)
        for tally, part_s in spent.items():
            is_repeat = again.get(tally, False)
            tally.seconds += part_s
            tally.tasks += 1
            tally.short_tasks += seconds < SHORT_S
            tally.repeats += is_repeat
            tally.repeated_s += part_s * is_repeat
        main = max(spent, key=spent.__getitem__)
        self.short_tasks += seconds < SHORT_S
        parts[-1].tally.output_bytes += task["output_bytes"] or 0
        self._time(task, main, computation, max(seconds - import_s, 0))

    def settle(self) -> None:
        """Lay the idle time among the latest tasks to their steps."""
        tasks, self._window = self._window, []
        for task, cause, idle_s, usual_s, like in losses(tasks, self._settled_at):
            tally: Tally = task.step  # type: ignore[assignment]
            tally.idle_s[cause] += (idle_s := max(idle_s, 0))
            self.waited_s[task.worker] += idle_s * (cause == "transfer")
            tally.outlying_s += (task.seconds - usual_s) * (cause == "skew")
            this = idle_s, task.seconds, usual_s, like
            tally.worst[cause] = max(this, tally.worst.get(cause, this))
        self._settled_at = max((task.stop for task in tasks), default=self._settled_at)

    def steps(self) -> list[Step]:
        """Longest first."""
        found = [
            Step(
                name=each.name,
                source=each.source,
                seconds=max(each.seconds, 0),
                tasks=each.tasks,
                times_computed=each.times_computed,
            )
            for each in sorted(self.tallies.values(), key=lambda each: -each.seconds)
            if each.tasks or each.seconds
        ]
        if rest := found[MOST_SHOWN:]:
            seconds, tasks = sum(each.seconds for each in rest), sum(each.tasks for each in rest)
            name = f"{len(rest):,} shorter steps"
            last = Step(name=name, source=None, seconds=seconds, tasks=tasks, times_computed=1)
            return sorted([*found[:MOST_SHOWN], last], key=lambda each: -each.seconds)
        return found

    @property
    def input_bytes(self) -> int | None:
        """Files count as they are on disk, and any other input as it is in memory."""
        tallies = self.tallies.values()
        total_bytes = sum(each.file_bytes or each.made_bytes for each in tallies)
        # Less is no data, but what tasks without inputs give: seeds, counts and names.
        return total_bytes if total_bytes > 2**16 or any(t.file_bytes for t in tallies) else None

    def _parts(self, task: dict[str, Any]) -> list[_Part]:
        """A task that no line made, such as a shuffle's, is part of the next step that one did."""
        key = task["key"]
        index = str(key[1:]) if isinstance(key, tuple) else ""
        made_bytes = (task["output_bytes"] or 0) * task["is_root"]
        timed = (task["notes"] or {}).get("parts") or [(name_in(key), None, 1.0, made_bytes)]
        parts: list[_Part] = []
        later = None
        for name, its_index, seconds, made_bytes in reversed(timed):
            name, index = _AFTER_TOKEN.sub("", name), its_index or index
            tally, first = known = self._names.get(name) or later or self._unnamed(name, task)
            later = None if task["graph"]["client"] else known
            unit = hash((first, _prefix(name), index))
            parts.append(_Part(tally, name, unit, seconds, made_bytes))
        return parts[::-1]

    def _unnamed(self, name: str, task: dict[str, Any]) -> tuple[Tally, str]:
        graph, prefix = task["graph"], _prefix(name)
        origin: Origin = tuple(graph["origin"] or ("", *_REST[1:]))  # type: ignore[assignment]
        called = origin[0] or prefix
        if graph["client"]:
            called = f"{graph['client']}: {prefix}"
        elif called.partition("(")[0] in ("submit", "map"):
            called += f"({prefix})" * ("(" not in called)
        # The oldest names of a very large graph are forgotten, but not its functions' names.
        elif not isinstance(task["key"], tuple) and prefix in self._by_prefix:
            return self._by_prefix[prefix], name
        elif fed := next(filter(None, map(self._names.get, task["feeds"])), None):
            return fed[0], fed[1] if isinstance(task["key"], tuple) else name
        return self.tally_of((called, *origin[1:])), name

    def _is_repeat(self, unit: int, graph: int) -> bool:
        if unit not in self._units:
            self._units[unit] = graph
        return bool(self._units[unit] != graph)

    def _add_samples(
        self, task: dict[str, Any], parts: list[_Part], spent: dict[Tally, float]
    ) -> float:
        """Gives the time that went on imports.

        A bag's steps all run within the last one's loop, so only the samples tell them apart.
        """
        import_s = 0.0
        for at, mode, function, place, seconds in _samples(task):
            timed = parts[min(at, len(parts) - 1)].tally
            others = self.tallies.values() if task.get("is_running") else spent
            tally = next((each for each in (timed, *others) if each.function == function), timed)
            if function and tally is not timed:
                spent[timed] -= (moved_s := min(seconds, timed.seconds + spent[timed]))
                spent[tally] = spent.get(tally, 0) + moved_s
            else:
                tally = timed
            if mode == "import":
                import_s += seconds
            elif place or tally.function_file:
                tally.modes_s[mode] += seconds
                if place and mode != "compiled":
                    path = tally.function_file if place[0] == NO_FILE else None
                    tally.lines_s[path or place[0], place[1]] += seconds
        return import_s

    def _time(self, task: dict[str, Any], step: Tally, computation: int, seconds: float) -> None:
        spans = [(what, (start, stop)) for what, start, stop in task["spans"]]
        transfers = [span for what, span in spans if what == "transfer"]
        like = step, _prefix(name_in(task["key"]))
        for start, stop in (span for what, span in spans if what == "compute"):
            figures = start, stop, seconds, transfers, task["input_bytes"], task["threads"]
            self._window.append(Timed(step, like, task["worker"], computation, *figures))
        if len(self._window) >= WINDOW:
            self.settle()


def _samples(task: dict[str, Any]) -> Iterator[tuple[int, str, str, tuple[str, int] | None, float]]:
    for seen, seconds in (task["notes"] or {}).get("seen", {}).items():
        at, mode, function, path, line = seen.split("\0")
        yield int(at), mode, function, (path, int(line)) if path else None, seconds


def _prefix(name: str) -> str:
    """Not through Dask's cache, which would keep 100,000 names."""
    return str(getattr(key_split, "__wrapped__", key_split)(name))
