"""Accept a cluster, or not. A limit on a figure that was not measured is missed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from joinbench.analysis.network import bandwidths, carriers, link_name, not_carried_by
from joinbench.analysis.nodes import nodes_of
from joinbench.analysis.results import Result, is_starved
from joinbench.common.words import count, listed, rate, short_time, size
from joinbench.measure.records import RunRecord

_NO_WORKER = "no worker was seen"
_NO_LINK = "no link was measured: that takes two workers, and the warm-up"


@dataclass(frozen=True)
class Limit:
    name: str
    required: float | str
    measured: float | str | None
    passed: bool
    message: str
    """Names the limit, the figure and the node."""


class _Found(NamedTuple):
    measured: Any
    words: str
    passed: bool | None = None
    """Of one that is no number."""


def limits_of(record: RunRecord, results: list[Result]) -> list[Limit]:
    """Each that the spec sets, once the run has ended."""
    stated, limits = record.spec.get("limits") or {}, []
    for name, (_, find) in _LIMITS.items():
        if (required := stated.get(name)) is None or record.status == "running":
            continue
        measured, words, passed = find(required, record, results)
        if passed is None:
            passed = measured is not None and _meets(name, measured, required)
        message = f"limits.{name} is {shown(name, required)}, {'and' if passed else 'but'} {words}."
        limits.append(Limit(name, required, measured, passed, message))
    return limits


def shown(name: str, value: Any) -> str:
    return "not measured" if value is None else _LIMITS[name][0](value)


def _meets(name: str, measured: float, required: float) -> bool:
    return measured >= required if name.startswith("min_") else measured <= required


def _throughput(_: float, record: RunRecord, results: list[Result]) -> _Found:
    if not results or (reached := (first := results[0]).throughput_bytes_per_s) is None:
        return _Found(None, "no throughput was measured")
    where = f"on {listed(sorted(worker.node for worker in record.workers), 3)}"
    if (cause := first.bottleneck) and cause.worker:
        where = f"held back by {record.worker_name(cause.worker)}"
    return _Found(reached, f"{first.name} reached {rate(reached)}, {where}")


def _spread(_: float, record: RunRecord, results: list[Result]) -> _Found:
    if not results or (first := results[0]).spread is None:
        return _Found(None, "no spread was measured: that takes two samples")
    return _Found(first.spread, f"the samples of {first.name} vary by {first.spread:.1%}")


def _others(misses: Sequence[bool], things: str = "links") -> str:
    """Given whether each misses the limit."""
    others = sum(misses) - 1
    return f" ({others} more of {len(misses)} {things} miss it too)" if others > 0 else ""


def _doubt(results: list[Result]) -> str:
    return ", between workers that were starved of CPU" if is_starved(results) else ""


def _bandwidth(least: float, record: RunRecord, results: list[Result]) -> _Found:
    if not (rates := bandwidths(record.links)):
        return _Found(None, _NO_LINK)
    link, more = (
        min(rates, key=rates.__getitem__),
        _others([link_rate < least for link_rate in rates.values()]),
    )
    return _Found(
        rates[link],
        f"the {link_name(link, record)} reached {rate(rates[link])}{more}{_doubt(results)}",
    )


def _latency(most_s: float, record: RunRecord, results: list[Result]) -> _Found:
    if not (delays_s := {link: link.latency_s for link in record.links if link.latency_s}):
        return _Found(None, _NO_LINK)
    link = max(delays_s, key=delays_s.__getitem__)
    took = short_time(delays_s[link]) + _others([delay_s > most_s for delay_s in delays_s.values()])
    return _Found(delays_s[link], f"the {link_name(link, record)} took {took}{_doubt(results)}")


def _by_node(figures: dict[str, Any], show: Callable[[Any], str] = str) -> str:
    least = sorted(figures, key=figures.__getitem__)[:5]
    text = ", ".join(f"{show(figures[node])} on {node}" for node in least)
    more = f", and {count(len(figures) - 5, 'more node')}" if len(figures) > 5 else ""
    return f": {text}{more}"


def _workers(_: int, record: RunRecord, __: list[Result]) -> _Found:
    if not (each := {node.name: node.workers for node in nodes_of(record.first_workers)}):
        return _Found(None, _NO_WORKER)
    total = sum(each.values())
    return _Found(total, f"the cluster had {count(total, 'worker')}{_by_node(each)}")


def _cores(_: float, record: RunRecord, __: list[Result]) -> _Found:
    each = {node.name: node.usable_cores or 0 for node in nodes_of(record.first_workers)}
    if not each or not all(each.values()):
        return _Found(None, "no core was counted")
    total = round(sum(each.values()), 6)
    return _Found(total, f"the workers' cores came to {total:g}{_by_node(each, '{:g}'.format)}")


def _memory(_: int, record: RunRecord, __: list[Result]) -> _Found:
    nodes = nodes_of(record.first_workers)
    if not (each := {node.name: node.workers_memory_bytes for node in nodes}):
        return _Found(None, _NO_WORKER)
    total_bytes = sum(each.values())
    return _Found(total_bytes, f"the workers had {size(total_bytes)}{_by_node(each, size)}")


def _disk(least: float, record: RunRecord, _: list[Result]) -> _Found:
    speeds = {node.name: node.disk_bytes_per_s or 0 for node in nodes_of(record.first_workers)}
    if not speeds:
        return _Found(None, _NO_WORKER)
    if not speeds[node := min(speeds, key=speeds.__getitem__)]:
        return _Found(None, f"no file could be written in the spill folder on {node}")
    more = _others([speed < least for speed in speeds.values()], "nodes")
    return _Found(speeds[node], f"the spill disk on {node} took {rate(speeds[node])}{more}")


def _gpus(_: int, record: RunRecord, __: list[Result]) -> _Found:
    by_node: dict[str, set[str]] = {worker.node: set() for worker in record.workers}
    for worker in record.workers:
        if record.device == "gpu" and worker.gpu_uuid:
            by_node[worker.node].add(worker.gpu_uuid)
    if not by_node:
        return _Found(None, _NO_WORKER)
    used = len(set[str]().union(*by_node.values()))
    each = _by_node({node: len(members) for node, members in by_node.items()})
    return _Found(used, f"{used} were used{each}")


def _transport(wanted: str, record: RunRecord, _: list[Result]) -> _Found:
    measured, why = ", ".join(carriers(record)) or None, not_carried_by(wanted, record)
    return _Found(measured, why or f"the data went by {measured}", not why)


def _startup(_: float, record: RunRecord, __: list[Result]) -> _Found:
    ready_s = {w.address: w.ready_s for w in record.first_workers if w.ready_s is not None}
    if not ready_s:
        return _Found(None, "no start-up was measured")
    last = max(ready_s, key=ready_s.__getitem__)
    return _Found(ready_s[last], f"{record.worker_name(last)} came after {ready_s[last]:.1f} s")


_LIMITS: dict[str, tuple[Callable[[Any], str], Callable[..., _Found]]] = {
    "min_throughput": (rate, _throughput),
    "max_spread": (lambda share: f"{100 * share:.3g}%", _spread),
    "min_link_bandwidth": (rate, _bandwidth),
    "max_link_latency": (short_time, _latency),
    "min_workers": (str, _workers),
    "min_cores": ("{:g}".format, _cores),
    "min_memory": (size, _memory),
    "min_disk_bandwidth": (rate, _disk),
    "min_gpus": (str, _gpus),
    "transport": (str, _transport),
    "max_startup": (lambda value_s: f"{round(value_s, 1):g} s", _startup),
}
"""How each is shown, and found."""
