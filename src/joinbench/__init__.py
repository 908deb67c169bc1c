"""Checked, explained join benchmarks for Dask clusters.

The names in ``__all__`` are the whole public interface. Each is imported on first use, so that
workers and ``joinbench --help`` load nothing that they do not need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# ruff: noqa: F401 (for type checkers)
if TYPE_CHECKING:
    from joinbench.analysis.regression import Verdict, judge_history
    from joinbench.analysis.summary import Run
    from joinbench.clusters.managed import ManagedProvider
    from joinbench.common.deadline import Deadline
    from joinbench.devices import Device
    from joinbench.engines import EngineEntry
    from joinbench.engines.base import Engine
    from joinbench.launch.in_process import run
    from joinbench.launch.recording import record
    from joinbench.measure.links import all_to_all
    from joinbench.measure.metrics import Metric
    from joinbench.store.frames import history
    from joinbench.workloads.base import Answer, DaskWorkload, Inputs, Problem, Workload
    from joinbench_accelerator import accelerate, explain, join

_HOMES = {
    "Answer": "workloads.base",
    "DaskWorkload": "workloads.base",
    "Deadline": "common.deadline",
    "Device": "devices",
    "Engine": "engines.base",
    "EngineEntry": "engines",
    "Inputs": "workloads.base",
    "ManagedProvider": "clusters.managed",
    "Metric": "measure.metrics",
    "Problem": "workloads.base",
    "Run": "analysis.summary",
    "Verdict": "analysis.regression",
    "Workload": "workloads.base",
    "all_to_all": "measure.links",
    "history": "store.frames",
    "judge_history": "analysis.regression",
    "record": "launch.recording",
    "run": "launch.in_process",
}
_ACCELERATOR = ("accelerate", "explain", "join")
__all__ = [*_HOMES, *_ACCELERATOR]


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> Any:
    if name in _ACCELERATOR:
        return getattr(import_module("joinbench_accelerator"), name)
    if name not in _HOMES:
        raise AttributeError(f"module 'joinbench' has no attribute {name!r}")
    return getattr(import_module(f"joinbench.{_HOMES[name]}"), name)
