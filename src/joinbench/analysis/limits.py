"""Accept a cluster, or not. A limit on a figure that was not measured is missed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import floor, log10
from typing import Any, NamedTuple

from dask.utils import parse_timedelta

from joinbench.analysis.network import bandwidths, carriers, link_name, not_carried_by
from joinbench.analysis.nodes import nodes_of
from joinbench.analysis.odd_workers import WORKER_MEMORY, worker_differences
from joinbench.analysis.results import Result, is_starved
from joinbench.analysis.suspects import how_many, is_acceptance, suspects_of
from joinbench.common.sizes import parse_size
from joinbench.common.words import count, listed, rate, short_time, size
from joinbench.measure.records import RunRecord

SUSPECTS = "suspects"
_MOST_SUSPECTS = 5
_NO_WORKER = "no worker was seen"
_NO_LINK = "no link was measured: that takes two workers, and the warm-up"
Show = Callable[[Any], str]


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


class _Case(NamedTuple):
    required: Any
    record: RunRecord
    results: list[Result]
    show: Show
    """A figure of the limit's kind."""


def limits_of(record: RunRecord, results: list[Result]) -> list[Limit]:
    """Each that the spec sets, once the run has ended."""
    stated, limits = record.spec.get("limits") or {}, []
    if is_acceptance(record.spec) and record.status != "running":
        limits.append(_no_suspect(record))
    for name, (_, find) in _LIMITS.items():
        if (required := stated.get(name)) is None or record.status == "running":
            continue
        show = partial(shown, record.spec, name)
        measured, words, passed = find(_Case(required, record, results, show))
        if passed is None:
            passed = measured is not None and _meets(name, measured, required)
        message = f"limits.{name} is {show(required)}, {'and' if passed else 'but'} {words}."
        limits.append(Limit(name, required, measured, passed, message))
    return limits


def has_limits(spec: Mapping[str, Any]) -> bool:
    return is_acceptance(spec) or any(spec["limits"].values())


def _no_suspect(record: RunRecord) -> Limit:
    """An acceptance has this limit unasked, so that a suspect is raised wherever a miss is."""
    if not (found := suspects_of(record)):
        measured, words = (0, "none") if record.readings else (None, "no worker was tested")
        return Limit(SUSPECTS, 0, measured, measured == 0, f"{SUSPECTS}: {words}.")
    told = " ".join(each.message for each in found[:_MOST_SUSPECTS])
    workers = len({each.address for each in found})
    return Limit(SUSPECTS, 0, workers, False, f"{SUSPECTS}: {how_many(found)}. {told}")


def shown(spec: Mapping[str, Any], name: str, value: Any) -> str:
    """In the unit that the limit was written in. Earlier releases did not store that."""
    if value is None:
        return "not measured"
    if name == SUSPECTS:
        return f"{value:,}"
    show, unit = _LIMITS[name][0], (spec["limits"].get("units") or {}).get(name)
    if not unit or not (one := _size_of(unit, show)):
        return show(value)
    amount, required = value / one, spec["limits"][name] / one
    unit = "min" if show in (short_time, _wait) and unit == "m" else unit
    if value == spec["limits"][name] or not amount:
        return f"{amount:,.6g} {unit}" if amount < 1e6 else f"{amount:,.0f} {unit}"
    # Three digits, or as many as tell it from the limit.
    places = max(2 - floor(log10(amount)), 0)
    while places < 9 and round(amount, places) == round(required, places):
        places += 1
    return f"{amount:,.{places}f} {unit}"


def _size_of(unit: str, show: Show) -> float | None:
    """In bytes or seconds. An imported run may have any text for a unit."""
    from joinbench.spec.units import parse_rate

    parsers: dict[Show, Callable[[str], float]] = {rate: parse_rate, size: parse_size}
    try:
        return parsers.get(show, parse_timedelta)(f"1{unit}")
    except (KeyError, ValueError):
        return None


def _wait(value_s: float) -> str:
    return f"{round(value_s, 1):g} s"


def _meets(name: str, measured: float, required: float) -> bool:
    return measured >= required if name.startswith("min_") else measured <= required


def _throughput(case: _Case) -> _Found:
    _, record, results, show = case
    if not results or (reached := (first := results[0]).throughput_bytes_per_s) is None:
        return _Found(None, "no throughput was measured")
    where = f"on {listed(sorted(worker.node for worker in record.workers), 3)}"
    if (cause := first.bottleneck) and cause.worker:
        where = f"held back by {record.worker_name(cause.worker)}"
    return _Found(reached, f"{first.name} reached {show(reached)}, {where}")


def _spread(case: _Case) -> _Found:
    if not case.results or (first := case.results[0]).spread is None:
        return _Found(None, "no spread was measured: that takes two samples")
    return _Found(first.spread, f"the samples of {first.name} vary by {first.spread:.1%}")


def _others(misses: Sequence[bool], things: str = "links") -> str:
    """Given whether each misses the limit."""
    others = sum(misses) - 1
    verb = "misses" if others == 1 else "miss"
    return f" ({others} more of {len(misses)} {things} {verb} it too)" if others > 0 else ""


def _doubt(results: list[Result]) -> str:
    return ", between workers that were starved of CPU" if is_starved(results) else ""


def _bandwidth(case: _Case) -> _Found:
    least, record, results, show = case
    if not (rates := bandwidths(record.links)):
        return _Found(None, _NO_LINK)
    link, more = (
        min(rates, key=rates.__getitem__),
        _others([link_rate < least for link_rate in rates.values()]),
    )
    return _Found(
        rates[link],
        f"the {link_name(link, record)} reached {show(rates[link])}{more}{_doubt(results)}",
    )


def _latency(case: _Case) -> _Found:
    most_s, record, results, show = case
    if not (delays_s := {link: link.latency_s for link in record.links if link.latency_s}):
        return _Found(None, _NO_LINK)
    link = max(delays_s, key=delays_s.__getitem__)
    took = show(delays_s[link]) + _others([delay_s > most_s for delay_s in delays_s.values()])
    return _Found(delays_s[link], f"the {link_name(link, record)} took {took}{_doubt(results)}")


def _by_node(figures: dict[str, Any], show: Show = str) -> str:
    least = sorted(figures, key=figures.__getitem__)[:5]
    text = ", ".join(f"{show(figures[node])} on {node}" for node in least)
    more = f", and {count(len(figures) - 5, 'more node')}" if len(figures) > 5 else ""
    return f": {text}{more}"


def _workers(case: _Case) -> _Found:
    if not (each := {node.name: node.workers for node in nodes_of(case.record.first_workers)}):
        return _Found(None, _NO_WORKER)
    total = sum(each.values())
    return _Found(total, f"the cluster had {count(total, 'worker')}{_by_node(each)}")


def _cores(case: _Case) -> _Found:
    each = {node.name: node.usable_cores or 0 for node in nodes_of(case.record.first_workers)}
    if not each or not all(each.values()):
        return _Found(None, "no core was counted")
    total = round(sum(each.values()), 6)
    return _Found(total, f"the workers' cores came to {total:g}{_by_node(each, '{:g}'.format)}")


def _memory(case: _Case) -> _Found:
    _, record, _, show = case
    nodes = nodes_of(record.first_workers)
    if not (each := {node.name: node.workers_memory_bytes for node in nodes}):
        return _Found(None, _NO_WORKER)
    total_bytes = sum(each.values())
    words = f"the workers had {show(total_bytes)}{_by_node(each, show)}"
    odd = worker_differences(record.first_workers).get(WORKER_MEMORY)
    return _Found(total_bytes, f"{words}. Of them, {odd}" if odd else words)


def _disk(case: _Case) -> _Found:
    least, record, _, show = case
    speeds = {node.name: node.disk_bytes_per_s or 0 for node in nodes_of(record.first_workers)}
    if not speeds:
        return _Found(None, _NO_WORKER)
    if not speeds[node := min(speeds, key=speeds.__getitem__)]:
        return _Found(None, f"no file could be written in the spill folder on {node}")
    more = _others([speed < least for speed in speeds.values()], "nodes")
    return _Found(speeds[node], f"the spill disk on {node} took {show(speeds[node])}{more}")


def _gpus(case: _Case) -> _Found:
    record = case.record
    by_node: dict[str, set[str]] = {worker.node: set() for worker in record.workers}
    for worker in record.workers:
        if record.device == "gpu" and worker.gpu_uuid:
            by_node[worker.node].add(worker.gpu_uuid)
    if not by_node:
        return _Found(None, _NO_WORKER)
    used = len(set[str]().union(*by_node.values()))
    each = _by_node({node: len(members) for node, members in by_node.items()})
    return _Found(used, f"{used} were used{each}")


def _transport(case: _Case) -> _Found:
    wanted, record, _, _ = case
    measured, why = ", ".join(carriers(record)) or None, not_carried_by(wanted, record)
    return _Found(measured, why or f"the data went by {measured}", not why)


def _startup(case: _Case) -> _Found:
    _, record, _, show = case
    ready_s = {w.address: w.ready_s for w in record.first_workers if w.ready_s is not None}
    if not ready_s:
        return _Found(None, "no start-up was measured")
    last = max(ready_s, key=ready_s.__getitem__)
    return _Found(ready_s[last], f"{record.worker_name(last)} came after {show(ready_s[last])}")


_LIMITS: dict[str, tuple[Show, Callable[[_Case], _Found]]] = {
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
    "max_startup": (_wait, _startup),
}
"""How each is shown, and found."""
