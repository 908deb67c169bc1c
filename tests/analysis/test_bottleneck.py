"""Samples from clusters with faults planted for real. `benchmarks/faults.py` captured them."""

import json
from pathlib import Path

import pytest

from joinbench.analysis.bottleneck import find_bottleneck
from joinbench.measure.records import Sample, WorkerMetrics
from tests.support import records

CAPTURED = json.loads((Path(__file__).parent / "captured_faults.json").read_text())


def cause_of(captured):
    samples = [
        Sample(
            **each | {"loads": {at: WorkerMetrics(**load) for at, load in each["loads"].items()}}
        )
        for each in captured["samples"]
    ]
    workers = [records.worker(at, node=f"node{n}") for n, at in enumerate(samples[0].loads)]
    return find_bottleneck(samples, records.run(workers=workers, links=[]))


@pytest.mark.parametrize("fault", CAPTURED)
def test_each_fault_is_named_in_nine_runs_of_ten(fault):
    found = [(cause_of(run), run) for run in CAPTURED[fault]]
    right = [it.kind == run["kind"] and run["worker"] in (None, it.worker) for it, run in found]
    assert len(right) == 10
    assert sum(right) >= 9


def test_only_a_throttled_network_promises_much_from_a_faster_one():
    assert all(cause_of(run).network_gain > 2 for run in CAPTURED["throttled network"])
    assert all(cause_of(run).network_gain < 1.25 for run in CAPTURED["healthy"])
