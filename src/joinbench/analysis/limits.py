"""Accept a cluster, or not. A limit on a figure that was not measured is missed."""

from collections.abc import Callable
from typing import Any

from joinbench.analysis.network import bandwidths, link_name, not_carried_by
from joinbench.analysis.results import Result
from joinbench.common.words import rate
from joinbench.measure.records import RunRecord


def missed_limits(record: RunRecord, results: list[Result]) -> list[str]:
    """Each names the limit, the figure and the node."""
    if record.status == "running":
        return []
    checks: dict[str, tuple[Callable[[Any], str], Callable[[Any], str | None]]] = {
        "min_throughput": (rate, lambda least: _throughput(least, results, record)),
        "min_link_bandwidth": (rate, lambda least: _slowest_link(least, record)),
        "min_gpus": (str, lambda least: _gpus(least, record)),
        "transport": (str, lambda wanted: not_carried_by(wanted, record)),
        "max_startup": ("{:g} s".format, lambda most_s: _startup(most_s, record)),
    }
    limits = record.spec.get("limits") or {}
    return [
        f"limits.{key} is {shown(limit)}, but {found}."
        for key, (shown, judge) in checks.items()
        if (limit := limits.get(key)) is not None and (found := judge(limit))
    ]


def _throughput(least: float, results: list[Result], record: RunRecord) -> str | None:
    reached = results[0].throughput_bytes_per_s if results else None
    if reached is None:
        return "no throughput was measured"
    if reached >= least:
        return None
    nodes = sorted({worker.node for worker in record.workers})
    where = f"on {', '.join(nodes[:3])}" + (
        f" and {len(nodes) - 3} more nodes" if nodes[3:] else ""
    )
    if (cause := results[0].bottleneck) and cause.worker:
        where = f"held back by {record.worker_name(cause.worker)}"
    return f"{results[0].name} reached {rate(reached)}, {where}"


def _slowest_link(least: float, record: RunRecord) -> str | None:
    if not (rates := bandwidths(record.links)):
        return "no link was measured: that takes two workers, and the warm-up"
    slowest = min(rates, key=rates.__getitem__)
    if rates[slowest] >= least:
        return None
    others = sum(each < least for each in rates.values()) - 1
    more = f" ({others} more of {len(rates)} links miss it too)" if others else ""
    return f"the {link_name(slowest, record)} reached {rate(rates[slowest])}{more}"


def _gpus(least: int, record: RunRecord) -> str | None:
    by_node: dict[str, set[str]] = {worker.node: set() for worker in record.workers}
    for worker in record.workers:
        if record.device == "gpu" and worker.gpu_uuid:
            by_node[worker.node].add(worker.gpu_uuid)
    if (count := len(set[str]().union(*by_node.values()))) >= least:
        return None
    fewest = sorted(by_node, key=lambda node: len(by_node[node]))[:5]
    listed = ", ".join(f"{len(by_node[node])} on {node}" for node in fewest)
    return f"{count} were used" + (f": {listed}{', ...' * (len(by_node) > 5)}" if listed else "")


def _startup(most_s: float, record: RunRecord) -> str | None:
    ready_s = {w.address: w.ready_s for w in record.first_workers if w.ready_s is not None}
    if not ready_s:
        return "no start-up was measured"
    last = max(ready_s, key=ready_s.__getitem__)
    if ready_s[last] <= most_s:
        return None
    return f"{record.worker_name(last)} came after {ready_s[last]:.1f} s"
