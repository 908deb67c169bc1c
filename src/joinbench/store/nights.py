"""The table `nights`: each tracked run's series, times and verdicts, kept in step as it is saved.

It holds nothing that the other tables do not. It spares `check` from reading every run whole.
"""

import json
from collections.abc import Sequence
from hashlib import sha256
from statistics import median
from typing import Any

import sqlalchemy as sa
from toolz import groupby

from joinbench.analysis.differences import flattened
from joinbench.measure.records import RunRecord
from joinbench.store import judging, schema
from joinbench.workloads import default_name, workload_of

EVERY_ENGINE = ""
"""For a run that ended before its engines were chosen."""
_COLUMNS = ("run_id", "engine", "request", "series", "setting", "seconds")
_ALWAYS = ("kind", "dataset", "rows")
_NOT_WORKLOAD = ("engines", "array.operations", "tpch.queries", "custom.tolerance")


def index(connection: sa.Connection, runs: Sequence[RunRecord]) -> set[str]:
    """Gives the series that this leaves waiting for `judging.replay`."""
    tracked = {run.id: run for run in runs if run.track}
    if not tracked:
        return set()
    nights = schema.nights.c
    query = sa.select(*nights[_COLUMNS]).where(nights.run_id.in_(tracked))
    stored = groupby("run_id", map(dict, connection.execute(query).mappings()))
    added: list[dict[str, Any]] = []
    outdated: set[str] = set()
    for run in tracked.values():
        rows, before = _rows(run), stored.get(run.id, [])
        # A run is saved many times, and most of them change nothing here.
        if len(rows) == len(before) and all(row in before for row in rows):
            continue
        if before:
            connection.execute(schema.nights.delete().filter_by(run_id=run.id))
        outdated |= {row["series"] for row in before if row["seconds"] and row["series"]}
        added += [row | {"verdict": None, "baseline_s": None} for row in rows]
    timed = [row for row in added if row["seconds"] and row["series"]]
    for series, rows in groupby("series", timed).items():
        rows.sort(key=lambda row: judging.place_of(tracked[row["run_id"]]))
        times = [(tracked[row["run_id"]], row["seconds"]) for row in rows]
        if series in outdated or not (verdicts := judging.resume(connection, series, times)):
            outdated.add(series)
            continue
        for row, verdict in zip(rows, verdicts, strict=True):
            row.update(verdict=verdict.status, baseline_s=verdict.baseline_s)
    if added:
        connection.execute(schema.nights.insert(), added)
    judging.forget(connection, outdated)
    return outdated


def _rows(run: RunRecord) -> list[dict[str, Any]]:
    asked, found, setting = _asked(run), _found(run), _setting(run)
    request = _request(run, asked)
    return [
        {
            "run_id": run.id,
            "engine": engine,
            "request": request,
            "series": _digest(asked, found, engine) if found and engine else None,
            "setting": setting,
            "seconds": _median_s(run, engine),
        }
        for engine in run.engines or run.spec["workload"].get("engines") or [EVERY_ENGINE]
    ]


def night_before(connection: sa.Connection, run: RunRecord) -> str | None:
    """The id of the last run of the same spec that completed."""
    nights, runs = schema.nights.c, schema.runs.c
    query = (
        sa.select(runs.id)
        .join(schema.nights)
        .where(nights.request == _request(run, _asked(run)), nights.seconds.is_not(None))
        .where(runs.started_at < run.started_at)
        .order_by(runs.started_at.desc())
    )
    return connection.scalars(query.limit(1)).first()


def _asked(run: RunRecord) -> list[Any]:
    """The part of a series that the spec settles."""
    from joinbench.spec import WorkloadSpec

    # Without defaults, so that a key that a later release adds does not start every series anew.
    unset = dict(flattened(WorkloadSpec().model_dump(mode="json")))
    workload = {
        key: value
        for key, value in flattened(run.spec["workload"])
        if key in _ALWAYS or (key not in _NOT_WORKLOAD and value != unset.get(key))
        # In an import, null stands for any key that the release which made it did not have.
        if key in _ALWAYS or value is not None or not run.source
    }
    memory = {
        key: value
        for key, value in flattened(run.spec["cluster"])
        if value is not None and ("memory" in key or key.startswith("gpu."))
        if (key, value) != ("shared_memory", True)
    }
    # Earlier releases called every unnamed run a join, and their series go on.
    name = "join" if run.name == default_name(run.spec["workload"]["kind"]) else run.name
    # An imported run never joins a series that was made here, whatever site it claims.
    return [run.site, name, workload, memory, *filter(None, [run.source])]


def _request(run: RunRecord, asked: list[Any]) -> str:
    keys = ("workers", "threads_per_worker", "device", "protocol", "allocator")
    return _digest(asked, [run.spec["runner"], *(run.spec["cluster"][key] for key in keys)])


def _found(run: RunRecord) -> list[Any] | None:
    """The part that the workers report."""
    workers = run.first_workers
    kinds = {
        json.dumps([w.threads, w.cpu_model, w.gpu_model, w.protocol, w.allocator]) for w in workers
    }
    return [run.runner, run.device, len(workers), sorted(kinds)] if workers else None


def _setting(run: RunRecord) -> str:
    """Enough for a person to tell two series of one name apart."""
    workload = workload_of(run.spec)
    parts = [workload.comparable_by().get("dataset") or workload.kind]
    if scale := workload.comparable_by().get("tpch.scale"):
        parts.append(f"scale {scale:g}")
    if run.left_rows:
        parts.append(f"{run.left_rows:,} rows")
    if workers := run.first_workers:
        models = {(w.gpu_model if run.device == "gpu" else w.cpu_model) or "?" for w in workers}
        parts += [f"{len(workers)} x {' and '.join(sorted(models))}", workers[0].protocol]
    return ", ".join(parts)


def _median_s(run: RunRecord, engine: str) -> float | None:
    samples = run.counted(engine) if run.status == "completed" else []
    times_s = [sample.seconds for sample in samples if sample.seconds]
    return median(times_s) if times_s else None


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
