"""Whether two runs did the same work, and whether a run had the settings that it stands for."""

from collections.abc import Collection, Mapping
from typing import Any

from joinbench.analysis.input_size import differ_in_size
from joinbench.common.words import size
from joinbench.measure.records import RunRecord, Sample
from joinbench.workloads import workload_of
from joinbench.workloads.base import Answer

ANSWER_CHANGED = "The answer has changed since"
_MEMORY_MARGIN = 0.25
"""Batch systems round a limit. Dask cuts one down to the machine's memory."""
_CHECKSUM_OF_NONE = "139d1c0f40084512"
"""Earlier releases took the None that a writer returns for the job's answer, and accepted it."""


def is_verified(sample: Sample) -> bool:
    return sample.status == "accepted" and sample.checksum != _CHECKSUM_OF_NONE


def unlike_work(first: RunRecord, second: RunRecord, varied: Collection[str]) -> list[str]:
    """Why their times have no ratio, sizes first. The `varied` keys are what is being studied."""
    runs = (first, second)
    one, other = (workload_of(run.spec) for run in runs)
    if one.kind != other.kind:
        return [f"workload.kind {one.kind} against {other.kind}"]
    is_studied = any(key.startswith("workload.") for key in varied)
    if not one.has_known_answer:
        why = _other_answer(first, second)
        return [f"their answers differ, as in the second {why}"] if why else []
    found = _unlike_sizes(first, second, is_studied)
    for key, value in one.comparable_by().items():
        values = [value, other.comparable_by().get(key)]
        if None not in values and values[0] != values[1] and not is_studied:
            found.append(f"workload.{key} {values[0]} against {values[1]}")
    if ("dask-noop" in first.engines) != ("dask-noop" in second.engines):
        found.append("dask-noop joins nothing")
    return found


def answer_change(before: RunRecord, after: RunRecord) -> str | None:
    was, now = _answer_of(before), _answer_of(after)
    # An earlier release did not look at what a job writes.
    if was and now and now.is_written and not was.is_written:
        return None
    why = _other_answer(before, after)
    return why and f"{ANSWER_CHANGED} run {before.id[:8]}: {why}."


def _answer_of(run: RunRecord) -> Answer | None:
    """Of a workload whose samples all agree."""
    counted = (sample for sample in run.samples if sample.status in ("accepted", "unverified"))
    return next((sample.answer for sample in counted if sample.checksum != _CHECKSUM_OF_NONE), None)


def _other_answer(before: RunRecord, after: RunRecord) -> str | None:
    was, now = _answer_of(before), _answer_of(after)
    workload = workload_of(after.spec)
    why = was and now and now.difference_from(was, workload.tolerance, workload.unit)
    return why.replace("the right number of", "as many") if why else None


def _unlike_sizes(first: RunRecord, second: RunRecord, is_studied: bool) -> list[str]:
    runs = (first, second)
    counted = [(run.left_rows, run.right_rows) for run in runs]
    has_rows = None not in (*counted[0], *counted[1])
    if has_rows and counted[0] != counted[1]:
        return [" against ".join(f"{left:,} with {right:,} rows" for left, right in counted)]
    asked = [run.spec["workload"].get("rows") for run in runs]
    if not has_rows and None not in asked and asked[0] != asked[1]:
        return [f"{asked[0]:,} rows against {asked[1]:,}"]
    are_files = all(run.spec["workload"].get("dataset") == "files" for run in runs)
    # The bytes of one generated table depend on who holds it: pandas, cuDF or another tool.
    if has_rows and not are_files:
        return []
    sizes_bytes = [run.input_bytes for run in runs if run.input_bytes]
    if len(sizes_bytes) < len(runs):
        return [] if has_rows or None not in asked else ["the size of an input is not known"]
    if differ_in_size(sizes_bytes) and (not has_rows or first.device == second.device):
        return [" against ".join(f"{size(each)} of input" for each in sizes_bytes)]
    results = [run.expected_rows for run in runs]
    if are_files and not is_studied and None not in results and results[0] != results[1]:
        return [f"a result of {results[0]:,} rows against one of {results[1]:,}"]
    return []


def not_in_effect(run: RunRecord, settings: Mapping[str, Any]) -> str | None:
    """How what the workers reported belies one of these settings, if it does."""
    if not (workers := run.first_workers):
        return None
    seen: dict[str, set[Any]] = {
        "cluster.workers": {len(workers)},
        "cluster.threads_per_worker": {worker.threads for worker in workers},
        "cluster.memory_limit": {worker.memory_limit_bytes for worker in workers},
        "cluster.allocator": {worker.allocator for worker in workers},
        # Where UCX is asked for and is not there, the run itself fails.
        "cluster.protocol": {"ucx" for worker in workers if worker.protocol.startswith("ucx")},
        "workload.partitions": {run.left_partitions} - {None},
    }
    for key, values in seen.items():
        asked = settings.get(key)
        if asked is not None and (others := [v for v in values if not _matches(key, asked, v)]):
            had = ", ".join(sorted(map(str, others)))
            return f"{key}={asked} did not take effect: the run had {had}."
    return None


def _matches(key: str, asked: Any, seen: Any) -> bool:
    if key == "cluster.memory_limit" and isinstance(asked, int) and seen:
        return bool(abs(seen - asked) <= _MEMORY_MARGIN * asked)
    return bool(asked == seen)
