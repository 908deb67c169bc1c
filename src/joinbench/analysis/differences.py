"""What differs between two runs, other than their times."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from toolz import merge_with

from joinbench.analysis.nodes import TRAITS, nodes_of
from joinbench.common.words import number, size
from joinbench.measure.records import RunRecord
from joinbench.workloads import WORKLOADS

JOB_CODE = "the job's code"
_IGNORED = ("name", "site", "track", "repeats", "vary.", "deadlines.", "limits.", "cluster.price.")
_OF_NODES = ("cores", "CPU quota", "network card", "RDMA", "OS")
_OF_WORKERS = {
    "nodes": "node",
    "threads": "threads",
    "CPU": "cpu_model",
    "GPU": "gpu_model",
    "GPU UUIDs": "gpu_uuid",
    "GPU driver": "gpu_driver",
    "protocol": "protocol",
    "allocator": "allocator",
}


@dataclass(frozen=True)
class Difference:
    what: str
    before: str | None
    """None if that run did not record it."""
    after: str | None

    def __str__(self) -> str:
        return f"{self.what}: {self.before or 'none'} -> {self.after or 'none'}"


def differences(before: RunRecord, after: RunRecord) -> list[Difference]:
    """Of nodes, versions and the like, only those that the other run lacks are listed."""
    return _changes(_facts(before), _facts(after))


def version_differences(runs: Iterable[RunRecord]) -> list[Difference]:
    """Against the first whose workers were seen."""
    seen = [_versions(run) for run in runs if run.workers]
    return list(dict.fromkeys(change for each in seen[1:] for change in _changes(seen[0], each)))


def _changes(old: Mapping[str, set[Any]], new: Mapping[str, set[Any]]) -> list[Difference]:
    found = []
    for what in {**old, **new}:
        was, now = old.get(what, set()), new.get(what, set())
        if was != now:
            found.append(Difference(what, _listed(was - now), _listed(now - was)))
    return found


def _facts(run: RunRecord) -> dict[str, set[Any]]:
    workers, nodes = run.first_workers, nodes_of(run.first_workers)
    tool = run.source or "joinbench"
    facts: dict[str, set[Any]] = {
        "left rows": {_number(run.left_rows)},
        "right rows": {_number(run.right_rows)},
        "left partitions": {_number(run.left_partitions)},
        "right partitions": {_number(run.right_partitions)},
        "plans": {sample.plan for sample in run.samples},
        "input": {size(run.input_bytes) if run.input_bytes else None},
        "result rows": {_number(run.expected_rows)},
        JOB_CODE: {run.code_checksum},
        "site": {run.site},
        "tool": {f"{tool} {run.version}" if tool == "joinbench" else tool},
        "workers": {len(workers) or None},
        "device": {run.device},
        "runner": {run.runner},
        "transports": {link.transport for link in run.links},
        **{what: {getattr(w, field) for w in workers} for what, field in _OF_WORKERS.items()},
        "memory limit": {size(w.memory_limit_bytes) for w in workers if w.memory_limit_bytes},
        **{what: set(map(TRAITS[what].words, nodes)) for what in _OF_NODES},
        **_versions(run),
    }
    kind = run.spec["workload"].get("kind")
    ignored = (*_IGNORED, *(f"workload.{workload}." for workload in WORKLOADS if workload != kind))
    facts |= {
        f"spec {key}": {str(value)}
        for key, value in flattened(run.spec)
        if value not in (None, []) and not key.startswith(ignored)
    }
    return {what: values - {None} for what, values in facts.items()}


def _versions(run: RunRecord) -> dict[str, set[Any]]:
    versions: dict[str, set[Any]] = merge_with(
        set, [worker.versions for worker in run.first_workers]
    )
    return versions


def flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _number(count: int | None) -> str | None:
    return None if count is None else number(count)


def _listed(values: Iterable[Any]) -> str | None:
    return ", ".join(sorted(map(str, values))) or None
