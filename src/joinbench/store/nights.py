"""The table `nights`: each tracked run's series and median times, kept in step as it is saved.

It holds nothing that the other tables do not. It spares `check` from reading every run whole.
"""

import json
from hashlib import sha256
from statistics import median
from typing import Any

import sqlalchemy as sa

from joinbench.analysis.differences import flattened
from joinbench.measure.records import RunRecord
from joinbench.store import schema
from joinbench.workloads import workload_of

EVERY_ENGINE = ""
"""For a run that ended before its engines were chosen."""
_ALWAYS = ("kind", "dataset", "rows")
_NOT_WORKLOAD = ("engines", "array.operations")


def index(connection: sa.Connection, run: RunRecord) -> None:
    if not run.track or run.source is not None:
        return
    asked, found = _asked(run), _found(run)
    rows = [
        {
            "run_id": run.id,
            "engine": engine,
            "request": _digest(asked, _asked_of_cluster(run)),
            "series": _digest(asked, found, engine) if found and engine else None,
            "setting": _setting(run),
            "seconds": _median_s(run, engine),
        }
        for engine in run.engines or run.spec["workload"].get("engines") or [EVERY_ENGINE]
    ]
    connection.execute(schema.nights.delete().where(schema.nights.c.run_id == run.id))
    connection.execute(schema.nights.insert(), rows)


def _asked(run: RunRecord) -> list[Any]:
    """The part of a series that the spec settles."""
    from joinbench.spec import WorkloadSpec

    # Without defaults, so that a key that a later release adds does not start every series anew.
    unset = dict(flattened(WorkloadSpec().model_dump(mode="json")))
    workload = {
        key: value
        for key, value in flattened(run.spec["workload"])
        if key in _ALWAYS or (key not in _NOT_WORKLOAD and value != unset.get(key))
    }
    memory = {
        key: value
        for key, value in flattened(run.spec["cluster"])
        if value is not None and ("memory" in key or key.startswith("gpu."))
    }
    return [run.site, run.name, workload, memory]


def _asked_of_cluster(run: RunRecord) -> list[Any]:
    keys = ("workers", "threads_per_worker", "device", "protocol", "allocator")
    return [run.spec["runner"], *(run.spec["cluster"][key] for key in keys)]


def _found(run: RunRecord) -> list[Any] | None:
    """The part that the workers report."""
    workers = [worker for worker in run.workers if not worker.late]
    kinds = {
        json.dumps([w.threads, w.cpu_model, w.gpu_model, w.protocol, w.allocator]) for w in workers
    }
    return [run.runner, run.device, len(workers), sorted(kinds)] if workers else None


def _setting(run: RunRecord) -> str:
    """Enough for a person to tell two series of one name apart."""
    workload = workload_of(run.spec)
    parts = [workload.comparable_by().get("dataset") or workload.kind]
    if run.left_rows:
        parts.append(f"{run.left_rows:,} rows")
    if workers := [worker for worker in run.workers if not worker.late]:
        models = {(w.gpu_model if run.device == "gpu" else w.cpu_model) or "?" for w in workers}
        parts += [f"{len(workers)} x {' and '.join(sorted(models))}", workers[0].protocol]
    return ", ".join(parts)


def _median_s(run: RunRecord, engine: str) -> float | None:
    samples = run.counted(engine) if run.status == "completed" else []
    times_s = [sample.seconds for sample in samples if sample.seconds]
    return median(times_s) if times_s else None


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
