"""The profile: a flame graph of the workers' call stacks, and the functions that they ended in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

from toolz import groupby

from joinbench.common.words import seconds
from joinbench.measure.records import PROFILE_PERIOD_S, RunRecord
from joinbench.measure.steps.frames import OF_JOB
from joinbench.report.html.charts import Chart, colour, figure, lines, text

MOST_FRAMES = 400
MOST_FUNCTIONS = 8
_HINT = "Click a frame to open it."

Stack = tuple[str, ...]


@dataclass(frozen=True)
class ProfileSection:
    chart: Chart
    functions: list[dict[str, str]]


def profiles(record: RunRecord) -> Iterator[ProfileSection]:
    """Over all of an engine's accepted samples, since one short sample is seen only a few times."""
    for engine in record.engines:
        traces = [t for t in record.traces if record.samples[t.sample].engine == engine]
        counted = record.counted(engine)
        accepted = [trace for trace in traces if record.samples[trace.sample] in counted]
        seen: Counter[str] = Counter()
        for trace in accepted or traces:
            seen.update(trace.profile)
        if seen.total():
            stacks = {tuple(stack.split(";")): count for stack, count in seen.items()}
            note = f"Threads were seen in tasks for {seconds(seen.total() * PROFILE_PERIOD_S)}"
            note += "." if accepted else ", in samples that do not count."
            yield ProfileSection(
                Chart(engine, _flames(stacks), note, hint=_HINT), _functions(stacks)
            )


def _flames(stacks: dict[Stack, int]) -> dict[str, object]:
    """The heaviest frames. One that only hands all of its time to one other is left out."""
    total = sum(stacks.values())
    ids, parents, frames, counts, colours = ["0"], [""], ["all tasks"], [total], ["#6b7380"]
    waiting: list[tuple[int, Stack, int, list[Stack]]] = []

    def offer_children(parent: int, depth: int, beneath: list[Stack]) -> None:
        children = groupby(lambda stack: stack[: depth + 1], (s for s in beneath if len(s) > depth))
        for path, below in children.items():
            # The first frame is the task's name. It always stays, as do the user's own functions.
            while depth and path not in stacks and len({s[len(path)] for s in below}) == 1:
                if f" ({OF_JOB}" in path[-1]:
                    break
                path = below[0][: len(path) + 1]
            heappush(waiting, (-sum(stacks[stack] for stack in below), path, parent, below))

    offer_children(0, 0, list(stacks))
    while waiting and len(ids) < MOST_FRAMES:
        less, path, parent, below = heappop(waiting)
        colours.append(colours[parent] if parent else colour(parents.count("0")))
        parents.append(ids[parent])
        ids.append(str(len(ids)))
        frames.append(path[-1])
        counts.append(-less)
        offer_children(len(ids) - 1, len(path), below)
    flames = {
        "type": "icicle",
        "ids": ids,
        "parents": parents,
        "labels": [text(frame.partition(" (")[0]) for frame in frames],
        "values": counts,
        "hovertext": [
            lines(frame, f"{count / total:.1%}")
            for frame, count in zip(frames, counts, strict=True)
        ],
        "hoverinfo": "text",
        "branchvalues": "total",
        "maxdepth": 7,
        "tiling": {"orientation": "v", "pad": 1},
        "marker": {"colors": colours, "line": {"width": 0}},
        "leaf": {"opacity": 1},
        "textfont": {"color": "#fff", "size": 12},
        "textposition": "middle center",
        "pathbar": {"visible": False},
    }
    return figure([flames], {}, {}, 270, uniformtext={"minsize": 10, "mode": "hide"})


def _functions(stacks: dict[Stack, int]) -> list[dict[str, str]]:
    ends: Counter[str] = Counter()
    for stack, count in stacks.items():
        ends[stack[-1]] += count
    return [
        {"innermost function": frame, "share": f"{count / ends.total():.1%}"}
        for frame, count in ends.most_common(MOST_FUNCTIONS)
    ]
