"""A run as flat rows, one to a result. The view `run_results` and the CSV export both have them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from joinbench.analysis.cost import currency_of
from joinbench.analysis.results import Result
from joinbench.analysis.summary import Run
from joinbench.measure.records import RunRecord
from joinbench.workloads import workload_of

_VERSIONS = ("dask", "distributed", "pandas", "python")
OF_RUN: dict[str, type] = {
    "run_id": str,
    "started_at": datetime,
    **dict.fromkeys(("name", "site", "source", "sweep_id", "run_status"), str),
    **dict.fromkeys(("kind", "dataset", "how", "provider", "device", "protocol"), str),
    **dict.fromkeys(("cpu_model", "gpu_model", "chunking"), str),
    **dict.fromkeys(("workers", "nodes", "threads_per_worker", "left_rows", "right_rows"), int),
    **dict.fromkeys(("partitions", "chunk_size_bytes", "input_bytes"), int),
    **dict.fromkeys(("engine", "operation", "plan"), str),
}
OF_RESULT: dict[str, type] = {
    **dict.fromkeys(("median_s", "spread", "throughput_bytes_per_s"), float),
    **dict.fromkeys(("verified", "passed"), bool),
    **dict.fromkeys(("missed_limits", "fault", "bottleneck", "bottleneck_node"), str),
    **dict.fromkeys(("peak_host_bytes", "above_idle_bytes"), int),
    **dict.fromkeys(("total_above_idle_bytes", "money", "run_worker_hours", "run_money"), float),
    **dict.fromkeys(
        ("currency", *(f"{package}_version" for package in (*_VERSIONS, "joinbench"))), str
    ),
    "gpu_driver": str,
    "labels": dict,
}
COLUMNS = OF_RUN | OF_RESULT
"""They are those of a table too, so a new one needs a migration."""


def flat_rows(record: RunRecord, run: Run) -> list[dict[str, Any]]:
    """A run that ended before it had results has one row, with their columns empty."""
    common = dict.fromkeys(COLUMNS) | _of_run(record, run)
    return [common | _of_result(result, run) for result in run.results] or [common]


def _of_run(record: RunRecord, run: Run) -> dict[str, Any]:
    """As the workers reported it or, where none did, as the spec has it."""
    cluster, workload, workers = run.spec["cluster"], workload_of(run.spec), record.first_workers
    threads = {worker.threads for worker in workers} or {cluster["threads_per_worker"]}

    def of_workers(name: str) -> str | None:
        return _joined(getattr(worker, name) for worker in workers)

    same = ("started_at", "name", "site", "source", "sweep_id", "device", "input_bytes", "fault")
    return {
        **{name: getattr(record, name) for name in (*same, "left_rows", "right_rows", "labels")},
        **{key: workload.comparable_by().get(key) for key in ("dataset", "how")},
        **{name: of_workers(name) for name in ("cpu_model", "gpu_model", "gpu_driver")},
        **{
            f"{package}_version": _joined(w.versions.get(package) for w in workers)
            for package in _VERSIONS
        },
        "joinbench_version": record.version if record.source in (None, "joinbench") else None,
        "chunking": workload.options.get("chunking"),
        "chunk_size_bytes": workload.options.get("chunk_size"),
        "run_id": run.id,
        "run_status": run.status,
        "kind": workload.kind,
        "provider": cluster["provider"],
        "protocol": of_workers("protocol") or cluster["protocol"],
        "workers": len(workers) or cluster["workers"],
        "nodes": len(run.nodes) or None,
        "threads_per_worker": threads.pop() if len(threads) == 1 else None,
        "partitions": record.left_partitions,
        "verified": False,
        "passed": False,
        "missed_limits": _joined(limit.name for limit in run.limits if not limit.passed),
        "run_worker_hours": run.cost and run.cost.worker_hours,
        "run_money": run.cost and run.cost.money,
        "currency": currency_of(record),
    }


def _of_result(result: Result, run: Run) -> dict[str, Any]:
    cause = result.bottleneck
    blamed = (worker.node for worker in run.workers if cause and worker.address == cause.worker)
    return {name: value for name, value in vars(result).items() if name in COLUMNS} | {
        "passed": run.status == "completed" and result.verified and not run.missed_limits,
        "bottleneck": cause and cause.kind,
        "bottleneck_node": next(blamed, None),
        "peak_host_bytes": result.breakdown and result.breakdown.peak_host_bytes,
    }


def _joined(values: Iterable[str | None]) -> str | None:
    return ", ".join(sorted(set(filter(None, values)))) or None
