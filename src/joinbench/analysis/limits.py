"""Accept a cluster, or not. A limit on a figure that was not measured is missed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from joinbench.analysis.capacity import capacity_of
from joinbench.analysis.network import bandwidths, carriers, link_name, not_carried_by
from joinbench.analysis.results import Result
from joinbench.common.words import count, listed, rate, short_time, size
from joinbench.measure.records import RunRecord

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
        measured, words, passed = find(required, record, results[0] if results else None)
        if passed is None:
            passed = measured is not None and _meets(name, measured, required)
        message = f"limits.{name} is {shown(name, required)}, {'and' if passed else 'but'} {words}."
        limits.append(Limit(name, required, measured, passed, message))
    return limits


def shown(name: str, value: Any) -> str:
    return "not measured" if value is None else _LIMITS[name][0](value)


def _meets(name: str, measured: float, required: float) -> bool:
    return measured >= required if name.startswith("min_") else measured <= required


def _throughput(_: float, record: RunRecord, first: Result | None) -> _Found:
    if not first or (reached := first.throughput_bytes_per_s) is None:
        return _Found(None, "no throughput was measured")
    where = f"on {listed(sorted(worker.node for worker in record.workers), 3)}"
    if (cause := first.bottleneck) and cause.worker:
        where = f"held back by {record.worker_name(cause.worker)}"
    return _Found(reached, f"{first.name} reached {rate(reached)}, {where}")


def _spread(_: float, record: RunRecord, first: Result | None) -> _Found:
    if not first or first.spread is None:
        return _Found(None, "no spread was measured: that takes two samples")
    return _Found(first.spread, f"the samples of {first.name} vary by {first.spread:.1%}")


def _others(misses: Sequence[bool]) -> str:
    """Given whether each link misses the limit."""
    others = sum(misses) - 1
    return f" ({others} more of {len(misses)} links miss it too)" if others > 0 else ""


def _bandwidth(least: float, record: RunRecord, _: Result | None) -> _Found:
    if not (rates := bandwidths(record.links)):
        return _Found(None, _NO_LINK)
    link, more = min(rates, key=rates.__getitem__), _others([own < least for own in rates.values()])
    return _Found(rates[link], f"the {link_name(link, record)} reached {rate(rates[link])}{more}")


def _latency(most_s: float, record: RunRecord, _: Result | None) -> _Found:
    if not (delays_s := {link: link.latency_s for link in record.links if link.latency_s}):
        return _Found(None, _NO_LINK)
    link = max(delays_s, key=delays_s.__getitem__)
    took = short_time(delays_s[link]) + _others([own > most_s for own in delays_s.values()])
    return _Found(delays_s[link], f"the {link_name(link, record)} took {took}")


def _by_node(figures: dict[str, Any], show: Callable[[Any], str] = str) -> str:
    least = sorted(figures, key=figures.__getitem__)[:5]
    text = ", ".join(f"{show(figures[node])} on {node}" for node in least)
    return f": {text}{', ...' * (len(figures) > 5)}" if text else ""


def _workers(_: int, record: RunRecord, __: Result | None) -> _Found:
    if not (nodes := [worker.node for worker in record.first_workers]):
        return _Found(None, "no worker was seen")
    each = _by_node({node: nodes.count(node) for node in dict.fromkeys(nodes)})
    return _Found(len(nodes), f"the cluster had {count(len(nodes), 'worker')}{each}")


def _memory(_: int, record: RunRecord, __: Result | None) -> _Found:
    if not (workers := record.first_workers):
        return _Found(None, "no worker was seen")
    by_node = {
        node: capacity_of([own for own in workers if own.node == node], "cpu").memory_bytes
        for node in dict.fromkeys(worker.node for worker in workers)
    }
    total_bytes = sum(by_node.values())
    return _Found(total_bytes, f"the workers had {size(total_bytes)}{_by_node(by_node, size)}")


def _gpus(_: int, record: RunRecord, __: Result | None) -> _Found:
    by_node: dict[str, set[str]] = {worker.node: set() for worker in record.workers}
    for worker in record.workers:
        if record.device == "gpu" and worker.gpu_uuid:
            by_node[worker.node].add(worker.gpu_uuid)
    if not by_node:
        return _Found(None, "no worker was seen")
    used = len(set[str]().union(*by_node.values()))
    each = _by_node({node: len(own) for node, own in by_node.items()})
    return _Found(used, f"{used} were used{each}")


def _transport(wanted: str, record: RunRecord, _: Result | None) -> _Found:
    measured, why = ", ".join(carriers(record)) or None, not_carried_by(wanted, record)
    return _Found(measured, why or f"the data went by {measured}", not why)


def _startup(_: float, record: RunRecord, __: Result | None) -> _Found:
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
    "min_memory": (size, _memory),
    "min_gpus": (str, _gpus),
    "transport": (str, _transport),
    "max_startup": (lambda value_s: f"{round(value_s, 1):g} s", _startup),
}
"""How each is shown, and found."""
