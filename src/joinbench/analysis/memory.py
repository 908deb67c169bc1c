"""How much memory a sample took on each worker, beyond what that worker holds anyway."""

from typing import NamedTuple

from joinbench.measure.records import RunRecord, Sample

FULL_SHARE = 0.7
"""Of its memory, at which a worker starts to spill."""


class Memory(NamedTuple):
    idle_bytes: int
    above_idle_bytes: int


def memory_of(sample: Sample, record: RunRecord) -> list[Memory]:
    """Of each worker. Empty unless it is known of all."""
    found = []
    for address, load in sample.loads.items():
        if load.peak_host_bytes is None or load.idle_host_bytes is None:
            return []
        # Spare buffers are taken off though they may not be resident. At first there are none.
        first = next(each.loads[address] for each in record.samples if address in each.loads)
        idle_bytes = min(
            max(load.idle_host_bytes, first.idle_host_bytes or 0), load.peak_host_bytes
        )
        found.append(Memory(idle_bytes, load.peak_host_bytes - idle_bytes))
    return found
