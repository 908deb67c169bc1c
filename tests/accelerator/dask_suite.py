"""A pytest plugin that runs Dask's own tests under `accelerate`, and counts who did each merge."""

import gc
import json
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import joinbench
from joinbench_accelerator.dask import accelerate
from tests.support.grids import a_third

gc.set_threshold(50_000)  # As for our own tests.
_shuffles = []


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Every test runs, on a share of its parameters."""
    grids = defaultdict(list)
    for item in items:
        grids[item.originalname].append(item)
    items[:] = [item for name, grid in grids.items() for item in a_third(grid, seed=name)]


@pytest.fixture(autouse=True)
def accelerated(monkeypatch):
    def counting(arguments, metas, meta, merge, real=accelerate._offer_for):
        offer = real(arguments, metas, meta, merge)
        if not merge or merge.plan.kind == "shuffle":
            _shuffles.append(acceleration.merges[-1])
        return offer

    monkeypatch.setattr(accelerate, "_offer_for", counting)
    with joinbench.accelerate() as acceleration:
        yield


def pytest_sessionfinish():
    Path("engines.json").write_text(json.dumps(Counter(merge.engine for merge in _shuffles)))
