"""The verdicts of `check`, as text for Prometheus."""

from collections.abc import Callable, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from joinbench.analysis.history import RAISED, Series, SeriesStatus

_LABELS = ("series", "site", "name", "engine")
_STATUSES = [status for kind in get_args(SeriesStatus) for status in get_args(kind)]
_GAUGES: dict[str, tuple[str, Callable[[Series], float | None]]] = {
    "raised": ("1 if the series needs a look.", lambda series: series.status in RAISED),
    "last_seconds": (
        "The median time of its last completed run.",
        lambda series: series.timed[-1].seconds if series.timed else None,
    ),
    "baseline_seconds": ("Its usual time.", lambda series: series.verdict.baseline_s),
    "change_ratio": (
        "By how much its time has changed: 0.3 is 30% slower.",
        lambda series: series.verdict.change,
    ),
    "missed_limits": (
        "How many its last completed run missed.",
        lambda series: len(series.missed_limits),
    ),
    "last_success_timestamp_seconds": (
        "When its last completed run started.",
        lambda series: series.timed[-1].started_at.timestamp() if series.timed else None,
    ),
}


def as_prometheus(found: Sequence[Series]) -> bytes:
    """A figure that is not known has no line."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"joinbench_series_{name}", meaning, (*_LABELS, *labels), registry=registry)

    statuses = gauge("status", "1 for the status that the series has.", "status")
    gauges = [(gauge(name, meaning), read) for name, (meaning, read) in _GAUGES.items()]
    for series in found:
        labels = series.id, series.site or "", series.name, series.engine or ""
        for status in _STATUSES:
            statuses.labels(*labels, status).set(status == series.status)
        for gauge_name, read in gauges:
            if (value := read(series)) is not None:
                gauge_name.labels(*labels).set(value)
    return generate_latest(registry)
