"""Warnings that other work went on beside a run. They go wherever its times are used."""

import re
from collections.abc import Iterable, Iterator

from joinbench.common.words import seconds
from joinbench.measure.records import RunRecord

OVERLAP = re.compile(r"Run \w+(?= went on at the same time)")
"""Finds the other run in the warning that `Journal` gives."""


def disturbances_of(record: RunRecord, engines: Iterable[str]) -> list[str]:
    overlaps = [warning for warning in record.warnings if OVERLAP.match(warning)]
    return [*other_tasks_warning(record, engines), *overlaps[:1]]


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
