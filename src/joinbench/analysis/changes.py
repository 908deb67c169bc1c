"""Which of a job's steps took another time than before, and which lines of its code changed."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache
from statistics import median
from typing import NamedTuple

from toolz import groupby

from joinbench.measure.records import RunRecord, Step

LEAST_OF_STEP, LEAST_OF_JOB = 0.1, 0.02
"""A smaller change than either of these shares is taken for noise."""
MOST_CHANGES = 10
_DEFINITION = re.compile(r"(?:async def|def|class) (\w+)")

_Pair = tuple[Step | None, Step | None]


@dataclass(frozen=True)
class StepChange:
    """A step whose time changed by over 10% of itself, and by 2% of all steps' time. Up to ten are
    listed.

    A step is matched by its name, and followed through the edit. It stays the same step when its
    line moves or is rewritten, or its file is renamed. If its function is renamed, one step is gone
    and another is new.
    """

    step: str
    source: str | None
    """Where it is now, or else where it was."""
    before_s: float
    """The median time of all threads together. It is 0 if that run had no such step."""
    after_s: float
    engine: str

    def __str__(self) -> str:
        step = f"{self.step} at {self.source}" if self.source else self.step
        if not self.before_s:
            return f"{step} is new, and took {self.after_s:.3g} s"
        if not self.after_s:
            return f"{step}, which took {self.before_s:.3g} s, is gone"
        return f"{step} went from {self.before_s:.3g} s to {self.after_s:.3g} s"


@dataclass(frozen=True)
class Edit:
    source: str
    """Its first line, in the later code."""
    removed: list[str]
    added: list[str]


class Changes(NamedTuple):
    steps: list[StepChange]
    """Largest first."""
    edits: list[Edit]
    """First those in or beside the steps that changed most."""


def changes_between(
    before: Sequence[RunRecord],
    after: Sequence[RunRecord],
    engines: Sequence[str],
    growth: float = 1,
) -> Changes:
    """From runs that have their code. A step may follow the input's `growth`, and not be listed."""
    code = _CodeChange(before[0], after[0])
    found = [
        change
        for engine in engines
        for change in _changed(
            median_steps(before, engine), median_steps(after, engine), code, engine, growth
        )
    ]
    steps = sorted(found, key=lambda each: -abs(each.after_s - each.before_s))[:MOST_CHANGES]
    return Changes(steps, code.edits(steps))


def paired_steps(
    was: RunRecord, now: RunRecord, before: list[Step], after: list[Step]
) -> Iterator[_Pair]:
    """Each step `before` with what it has become `after` the edits between the two runs."""
    return _CodeChange(was, now).paired(before, after)


def place_of(source: str | None) -> tuple[str, int]:
    """Its file and line, or 0 if it has none."""
    file, _, line = (source or "").rpartition(":")
    return file, int(line) if line.isdecimal() else 0


def line_at(source: str | None, files: dict[str, list[str]]) -> str:
    file, line = place_of(source)
    return "".join(files.get(file, [])[line - 1 : line]).strip()


def lines_of(run: RunRecord) -> dict[str, list[str]]:
    return {file.name: file.text.split("\n") for file in run.code}


def median_steps(runs: Sequence[RunRecord], engine: str) -> list[Step]:
    """With their median times."""
    samples = [sample for run in runs for sample in run.counted(engine) if sample.steps]
    alike = groupby(
        lambda step: (step.name, step.source), (step for each in samples for step in each.steps)
    )
    return [
        replace(
            steps[0],
            seconds=median([step.seconds for step in steps] + [0] * (len(samples) - len(steps))),
        )
        for steps in alike.values()
    ]


def _changed(
    before: list[Step], after: list[Step], code: "_CodeChange", engine: str, growth: float
) -> Iterator[StepChange]:
    least_s = LEAST_OF_JOB * sum(step.seconds for step in before)
    # A run of an earlier release has no steps, which is not to say that they took no time.
    for was, now in code.paired(before, after) if before and after else ():
        before_s, after_s = (step.seconds if step else 0.0 for step in (was, now))
        low_s, high_s = sorted((before_s, growth * before_s))
        is_clear = max(low_s - after_s, after_s - high_s) > max(LEAST_OF_STEP * before_s, least_s)
        if is_clear and (step := now or was):
            yield StepChange(step.name, step.source, before_s, after_s, engine)


class _CodeChange:
    def __init__(self, before: RunRecord, after: RunRecord) -> None:
        self._old, self._new = lines_of(before), lines_of(after)
        self._is_same = before.code_checksum == after.code_checksum
        self._blocks = cache(self._find_blocks)

    def paired(self, before: list[Step], after: list[Step]) -> Iterator[_Pair]:
        """By name, and then by the line's new place, its text, or its order among the rest."""
        old, new = (
            sorted(side, key=lambda step: place_of(step.source)) for side in (before, after)
        )
        keys: list[tuple[Callable[[str | None], Hashable], Callable[[str | None], Hashable]]] = [
            (self._moved_to, place_of),
            (lambda at: line_at(at, self._old) or object(), lambda at: line_at(at, self._new)),
            (lambda _: None, lambda _: None),
        ]
        for old_key, new_key in keys:
            waiting = defaultdict(list)
            for step in old:
                waiting[step.name, old_key(step.source)].append(step)
            unpaired = []
            for step in new:
                if alike := waiting[step.name, new_key(step.source)]:
                    yield alike.pop(0), step
                else:
                    unpaired.append(step)
            left = {step for steps in waiting.values() for step in steps}
            old, new = [step for step in old if step in left], unpaired
        yield from ((step, None) for step in old)
        yield from ((None, step) for step in new)

    def edits(self, steps: Sequence[StepChange]) -> list[Edit]:
        found = []
        for file in {**self._new, **self._old} if self._old and self._new else ():
            old, new = self._old.get(file, []), self._new.get(file, [])
            for tag, old_start, old_stop, start, stop in self._blocks(file):
                removed, added = old[old_start:old_stop], new[start:stop]
                if tag != "equal" and "".join(removed + added).strip():
                    edit = Edit(f"{file}:{start + 1}", removed, added)
                    found.append((_remoteness(edit, new, steps), edit))
        return [edit for _, edit in sorted(found, key=lambda each: each[0])]

    def _moved_to(self, source: str | None) -> tuple[str, int] | None:
        file, line = place_of(source)
        if file not in self._old or file not in self._new:
            return (file, line) if self._is_same or not line else None
        for tag, old_start, old_stop, start, _ in self._blocks(file):
            if tag == "equal" and old_start < line <= old_stop:
                return file, line - old_start + start
        return None

    def _find_blocks(self, file: str) -> Sequence[tuple[str, int, int, int, int]]:
        old, new = self._old.get(file, []), self._new.get(file, [])
        if old == new:
            return [("equal", 0, len(old), 0, len(new))]
        return SequenceMatcher(None, old, new).get_opcodes()


def _remoteness(edit: Edit, lines: list[str], steps: Sequence[StepChange]) -> int:
    """The rank of the first step that it touches."""
    file, first = place_of(edit.source)
    outer = (line for line in reversed(lines[:first]) if line[:1].strip() and line[0] not in "#)")
    definition = _DEFINITION.match(next(outer, ""))

    def touches(step: StepChange) -> bool:
        step_file, line = place_of(step.source)
        is_beside = step_file == file and first - 1 <= line <= first + len(edit.added)
        return is_beside or bool(definition and definition[1] in re.findall(r"\w+", step.step))

    return next((at for at, step in enumerate(steps) if touches(step)), len(steps))
