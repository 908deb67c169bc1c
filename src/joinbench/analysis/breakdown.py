"""Where a sample's time went, over all of its workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from joinbench.measure.records import Sample


@dataclass(frozen=True)
class Breakdown:
    """Times are sums over threads and transfers. They overlap, so they need not fill the clock."""

    compute_s: float
    wait_s: float
    transfer_s: float
    serialize_s: float
    spill_s: float | None
    transfer_bytes: int
    spilled_bytes: int | None
    device_spilled_bytes: int | None
    tasks: int
    peak_host_bytes: int | None
    """Of the worker that used the most, as is `peak_device_bytes`."""
    peak_device_bytes: int | None

    @property
    def spilled(self) -> bool:
        return bool(self.spilled_bytes or self.device_spilled_bytes)


def median_sample(samples: Iterable[Sample]) -> Sample | None:
    """The one that every breakdown, plot and cause is of. Of two in the middle, the faster."""
    timed = sorted((sample for sample in samples if sample.seconds), key=lambda s: s.seconds or 0)
    return timed[(len(timed) - 1) // 2] if timed else None


def breakdown_of(sample: Sample) -> Breakdown:
    def over_workers(name: str) -> Any:
        values = [getattr(load, name) for load in sample.loads.values()]
        combine: Callable[[Iterable[Any]], Any] = max if name.startswith("peak_") else sum
        return None if None in values else combine(values)

    return Breakdown(**{name: over_workers(name) for name in Breakdown.__dataclass_fields__})
