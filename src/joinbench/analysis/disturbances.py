"""Warnings that other work went on beside a run. They go wherever its times are used."""

import re
from collections.abc import Iterable, Iterator, Sequence

from joinbench.common.words import listed, seconds
from joinbench.measure.records import RunRecord

OVERLAP = re.compile(r"Runs? [\w, ]+(?= went on at the same time)")
"""Finds the other runs in the warning that `Journal` gives."""


def with_one_overlap(warnings: Sequence[str]) -> list[str]:
    """A run stores a warning for each other run. The first of them then speaks for all."""
    found = {text: each[0] for text in warnings if (each := OVERLAP.match(text))}
    if len(found) < 2:
        return list(warnings)
    first, ids = next(iter(found)), [run.removeprefix("Run ") for run in found.values()]
    merged = first.replace(found[first], f"Runs {listed(ids, 3)}", 1)
    return [merged if text == first else text for text in warnings if text not in list(found)[1:]]


def disturbances_of(record: RunRecord, engines: Iterable[str]) -> list[str]:
    overlaps = filter(OVERLAP.match, with_one_overlap(record.warnings))
    return [*other_tasks_warning(record, engines), *overlaps]


def other_tasks_warning(record: RunRecord, engines: Iterable[str]) -> Iterator[str]:
    """How much other clients took of these engines' counted samples, if any ran."""
    samples = [sample for engine in engines for sample in record.counted(engine)]
    taken_s = sum(sample.other_tasks_s or 0 for sample in samples)
    if not taken_s and not any(sample.other_tasks for sample in samples):
        return
    threads = sum(worker.threads for worker in record.first_workers)
    available_s = threads * sum(sample.seconds or 0 for sample in samples)
    # Earlier releases did not time them.
    how_much = f", which took {seconds(taken_s)}" if taken_s else ""
    if taken_s and available_s:
        how_much += f", or {min(taken_s / available_s, 1):.0%} of its threads' time on the clock"
    yield f"The cluster was running other tasks too{how_much}. Measure it when it is idle."
