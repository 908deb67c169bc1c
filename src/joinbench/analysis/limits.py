"""Accept a cluster, or not. A limit on a figure that was not measured is missed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes

from joinbench.analysis.naming import named
from joinbench.analysis.network import link_name, not_carried_by
from joinbench.measure.records import RunRecord, Worker

if TYPE_CHECKING:
    from joinbench.analysis.summary import Result


def missed_limits(record: RunRecord, results: "list[Result]") -> list[str]:
    """Each names the limit, the figure and the node."""
    if record.status == "running":
        return []
    checks: dict[str, tuple[Callable[[Any], str], Callable[[Any], str | None]]] = {
        "min_throughput": (_rate, lambda least: _throughput(least, results, record)),
        "min_link_bandwidth": (_rate, lambda least: _slowest_link(least, record)),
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


def _throughput(least: float, results: "list[Result]", record: RunRecord) -> str | None:
    reached = results[0].throughput_bytes_per_s if results else None
    if reached is None:
        return "no throughput was measured"
    if reached >= least:
        return None
    cause = results[0].bottleneck
    where = f"on {_nodes(record.workers)}"
    if cause and cause.worker:
        where = f"held back by {named(cause.worker, _by_address(record))}"
    return f"{results[0].name} reached {_rate(reached)}, {where}"


def _slowest_link(least: float, record: RunRecord) -> str | None:
    rates = {link: link.bytes_per_s for link in record.links if link.bytes_per_s}
    if not rates:
        return "no link was measured: that takes two workers, and the warm-up"
    slowest = min(rates, key=rates.__getitem__)
    if rates[slowest] >= least:
        return None
    others = sum(rate < least for rate in rates.values()) - 1
    more = f" ({others} more of {len(rates)} links miss it too)" if others else ""
    return f"{link_name(slowest, _by_address(record))} reached {_rate(rates[slowest])}{more}"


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
    first = [w for w in record.workers if w.ready_s is not None and not w.late]
    if not first:
        return "no start-up was measured"
    last = max(first, key=lambda worker: worker.ready_s or 0)
    if (last.ready_s or 0) <= most_s:
        return None
    return f"{named(last.address, _by_address(record))} came after {last.ready_s:.1f} s"


def _nodes(workers: list[Worker]) -> str:
    nodes = sorted({worker.node for worker in workers})
    return ", ".join(nodes[:3]) + (f" and {len(nodes) - 3} more nodes" if nodes[3:] else "")


def _by_address(record: RunRecord) -> dict[str, Worker]:
    return {worker.address: worker for worker in record.workers}


def _rate(bytes_per_s: float) -> str:
    return f"{format_bytes(int(bytes_per_s))}/s"
