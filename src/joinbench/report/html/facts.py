"""What a run was and where it ran, in a few words. Another tool's run may lack any of it."""

from collections.abc import Iterable
from typing import Any

from joinbench.analysis.differences import flattened
from joinbench.analysis.summary import Run
from joinbench.measure.records import RunRecord, Worker
from joinbench.report.tables import UNKNOWN, seconds, size
from joinbench.workloads import workload_of

MOST_NODES = 64
LONGEST_VALUE = 500


def setting(record: RunRecord, *path: str) -> Any:
    value: Any = record.spec
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def listed(values: Iterable[object], most: int = 4) -> str:
    found = [str(value) for value in dict.fromkeys(values) if value is not None]
    more = f" and {len(found) - most:,} more" if len(found) > most else ""
    return ", ".join(found[:most]) + more or UNKNOWN


def workload(record: RunRecord) -> str:
    return workload_of(record.spec).describe(record.inputs)


def workers(record: RunRecord) -> int | None:
    """Those that were seen. For another tool's run, those that its file names."""
    seen = sum(not worker.late for worker in record.workers)
    return seen or (setting(record, "cluster", "workers") if record.source else None)


def hardware(record: RunRecord) -> list[str]:
    on_gpus = record.device == "gpu"
    models = {worker.gpu_model if on_gpus else worker.cpu_model for worker in record.workers}
    if known := sorted(filter(None, models)):
        return known
    return [f"{record.device.upper()}, model unknown"] if record.device else []


def transports(record: RunRecord) -> list[str]:
    """What was seen to carry the data, and not what the spec asked for."""
    seen = {link.transport for link in record.links} - {None}
    seen = seen or {worker.protocol for worker in record.workers}
    if not seen and record.source:
        seen = {setting(record, "cluster", "protocol")}
    return sorted(filter(None, seen))


def about(record: RunRecord, run: Run) -> dict[str, str]:
    found = {
        "run": record.id,
        "provider": setting(record, "cluster", "provider") or UNKNOWN,
        "input": size(record.input_bytes),
    }
    if record.left_partitions:
        found["partitions"] = listed([record.left_partitions, record.right_partitions])
    if record.expected_checksum:
        found["known checksum"] = record.expected_checksum
    if record.queue_s is not None:
        found["in the queue"] = seconds(record.queue_s)
    if cost := run.cost:
        used = [f"{cost.worker_hours:.3g} worker-hours"]
        used += [f"{cost.gpu_hours:.3g} GPU-hours"] if cost.gpu_hours else []
        used += [f"{cost.money:,.2f} {cost.currency}"] if cost.money is not None else []
        found["used"] = ", ".join(used)
    optional = {"runner": record.runner, "protection": record.protection}
    return found | {name: value for name, value in optional.items() if value}


def node_rows(record: RunRecord) -> list[dict[str, str]]:
    nodes: dict[str, list[Worker]] = {}
    for worker in record.workers:
        nodes.setdefault(worker.node, []).append(worker)
    has_gpus = record.device != "emulated" and any(worker.gpu_model for worker in record.workers)

    def gpus(own: list[Worker]) -> dict[str, str]:
        return {
            "GPU": listed(worker.gpu_model for worker in own),
            "driver": listed(worker.gpu_driver for worker in own),
            "UUIDs": listed((worker.gpu_uuid for worker in own), 8),
        }

    return [
        {
            "node": node,
            "workers": f"{len(own):,}",
            "threads": f"{sum(worker.threads for worker in own):,}",
            "memory": size(own[0].node_memory_bytes),
            "CPU": listed(worker.cpu_model for worker in own),
            **(gpus(own) if has_gpus else {}),
            "RDMA": ", ".join(own[0].rdma_devices) or "none",
        }
        for node, own in list(nodes.items())[:MOST_NODES]
    ]


def versions(record: RunRecord) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for worker in record.workers:
        for package, version in worker.versions.items():
            found.setdefault(package, []).append(version)
    return {package: listed(seen) for package, seen in found.items()}


def settings(record: RunRecord) -> dict[str, str]:
    return {
        key: (", ".join(map(str, value)) if isinstance(value, list) else str(value))[:LONGEST_VALUE]
        for key, value in flattened(record.spec)
        if value is not None and value != []
    }
