"""Where a sample's time went, over all of its workers."""

from collections.abc import Iterable
from dataclasses import dataclass, make_dataclass
from typing import Any

from joinbench.measure.metrics import METRICS
from joinbench.measure.records import Sample

TOTALS = {name: metric for name, metric in METRICS.items() if metric.add}
_Totals: Any = make_dataclass(
    "_Totals", [(name, metric.type | None) for name, metric in TOTALS.items()], frozen=True
)


@dataclass(frozen=True)
class Breakdown(_Totals):  # type: ignore[misc]
    """It has each metric that adds up over workers. Times are summed, and peaks are the largest."""

    @property
    def spilled(self) -> bool:
        return bool(self.spilled_bytes or self.device_spilled_bytes)


def median_sample(samples: Iterable[Sample]) -> Sample | None:
    """The one that every breakdown, plot and cause is of. Of two in the middle, the faster."""
    timed = sorted((sample for sample in samples if sample.seconds), key=lambda s: s.seconds or 0)
    return timed[(len(timed) - 1) // 2] if timed else None


def breakdown_of(sample: Sample) -> Breakdown:
    totals = {}
    for name, metric in TOTALS.items():
        values = [load.value(name) for load in sample.loads.values()]
        totals[name] = (
            metric.number(metric.add(values)) if metric.add and None not in values else None
        )
    return Breakdown(**totals)
