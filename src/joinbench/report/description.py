"""What a run was and where it ran, in a few words. Another tool's run may lack any of it."""

from collections.abc import Iterator

from toolz import get_in

from joinbench.analysis.cost import Cost
from joinbench.analysis.differences import flattened
from joinbench.analysis.network import carriers
from joinbench.analysis.summary import Run
from joinbench.common.words import count, money, rate
from joinbench.measure.records import RunRecord
from joinbench.report.tables import value_text
from joinbench.workloads import workload_of
from joinbench.workloads.base import Inputs

_NO_SETTINGS = (
    "name",
    "site",
    "labels.",
    "track",
    "accept.enabled",
    "vary.",
    "limits.",
    "cluster.price.",
)
"""They change nothing of what is measured."""
_LONGEST_SETTING = 100


def workload(run: Run) -> str:
    size_bytes = run.results[0].input_bytes if run.results else None
    made = Inputs(input_bytes=size_bytes, left_rows=run.left_rows, right_rows=run.right_rows)
    return workload_of(run.spec).describe(made)


def settings(run: Run) -> list[str]:
    """Those that are not the default, as they would be typed. The workload's come first."""
    from joinbench.spec import Spec, WorkloadSpec

    if run.is_recording or run.source not in (None, "joinbench"):
        return []
    defaults, stated = Spec().model_dump(mode="json"), run.spec["workload"]
    implied = WorkloadSpec.implied_by({key: stated.get(key) for key in ("kind", "dataset")})
    defaults["workload"] |= {key: implied[key] for key in ("kind", "rows", "how")}
    default = dict(flattened(defaults))
    changed = [
        f"{key}={value_text(key, value)[:_LONGEST_SETTING]}"
        for key, value in flattened(run.spec)
        # In an import, null stands for any key that the release which made it did not have.
        if value not in (default.get(key), None) and not key.startswith(_NO_SETTINGS)
    ]
    return sorted(changed, key=lambda setting: not setting.startswith("workload."))


def worker_count(record: RunRecord) -> int | None:
    """Those that were seen. For another tool's run, those that its file names."""
    named = get_in(("cluster", "workers"), record.spec) if record.source else None
    return len(record.first_workers) or named


def hardware(run: Run | RunRecord) -> list[str]:
    models = {w.gpu_model if run.device == "gpu" else w.cpu_model for w in run.workers}
    if known := sorted(filter(None, models)):
        return known
    return [f"{run.device.upper()}, model unknown"] if run.device else []


def transports(record: RunRecord) -> list[str]:
    """For another tool's run that shows none, the one that its file names."""
    named = get_in(("cluster", "protocol"), record.spec) if record.source else None
    return carriers(record) or ([named] if named else [])


def used(cost: Cost) -> str:
    parts = [f"{cost.worker_hours:.3g} worker-hours"]
    parts += [f"{cost.gpu_hours:.3g} GPU-hours"] if cost.gpu_hours else []
    parts += [money(cost.money, cost.currency)] if cost.money is not None else []
    return ", ".join(parts)


def overview(run: Run) -> Iterator[str]:
    """A line each for the workload, the cluster, its links and the cost."""
    yield (f"Imported from {run.source}, site {run.site}: " if run.source else "") + workload(run)
    if workers := [worker for worker in run.workers if not worker.late]:
        counts = (
            count(len(workers), f"{(run.device or '').upper()} worker".strip()),
            count(sum(worker.threads for worker in workers), "thread"),
            count(len({worker.node for worker in workers}), "node"),
        )
        models = ", ".join(hardware(run)) or "unknown"
        yield f"{', '.join(counts)} ({models}), over {workers[0].protocol}"
    if run.labels:
        yield "Labels: " + ", ".join(f"{name}={value}" for name, value in run.labels.items())
    if links := _links(run):
        yield links + (" (not the network's: workers were starved)" if run.starved else "")
    # Nobody pays for this machine's CPUs, unless they were given a price.
    is_remote = run.spec["cluster"]["provider"] != "local"
    if (cost := run.cost) and (is_remote or cost.gpu_hours or cost.money):
        queued = "" if run.queue_s is None else f", after {run.queue_s:,.0f} s in the queue"
        yield f"Used {used(cost)}{queued}"


def _links(run: Run) -> str:
    rates = [link.bytes_per_s for link in run.links if link.bytes_per_s]
    colds_s = [link.cold_s for link in run.links if link.cold_s]
    latencies_s = [link.latency_s for link in run.links if link.latency_s]
    of_ucx = sorted({k.transport for k in run.links if k.transport and ":" in k.transport})
    parts = [f"slowest {rate(min(rates))}"] if rates else []
    parts += [f"latency up to {1000 * max(latencies_s):.1f} ms"] if latencies_s else []
    parts += [f"first contact up to {1000 * max(colds_s):.0f} ms"] if colds_s else []
    parts += [f"over {', '.join(of_ucx)}"] if of_ucx else []
    links = count(len(run.links), "link") + (" warmed" if colds_s else "")
    return f"{links}: {', '.join(parts)}" if parts else ""
