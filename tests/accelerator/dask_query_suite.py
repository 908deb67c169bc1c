"""A pytest plugin that runs Dask's own tests with every subtree taken that can be, however small.

It counts who did each step. SHARE is how many of the tests run, chosen by a fixed seed.
"""

import gc
import inspect
import json
import os
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from joinbench_accelerator import accelerate
from joinbench_accelerator.dask.query import takeover

gc.set_threshold(50_000)  # As for our own tests.
_engines, _reasons = Counter(), Counter()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    share = float(os.environ["SHARE"])
    offline = filter(_is_offline, items)
    items[:] = [item for item in offline if random.Random(item.name).random() < share]


def _is_offline(item):
    """Others reach for an object store, or start a cluster that listens on every address."""
    source = inspect.getsource(item.function)
    return not item.get_closest_marker("network") and not re.search("boto|gen_cluster", source)


@pytest.fixture(autouse=True)
def accelerated(monkeypatch):
    monkeypatch.setattr(takeover, "FEWEST_ROWS", 0)
    monkeypatch.setattr(takeover.Takeover, "_check_gain", lambda *_: None)
    with accelerate() as acceleration:
        yield
    _engines.update(step.engine for step in acceleration.steps)
    _reasons.update(str(step) for step in acceleration.steps if step.engine == "dask")


def pytest_sessionfinish():
    Path("steps.json").write_text(json.dumps({"engines": _engines, "reasons": _reasons}))
