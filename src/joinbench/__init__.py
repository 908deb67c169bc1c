"""Checked, explained join benchmarks for Dask clusters.

The names in ``__all__`` are the whole public interface. Each is imported on first use, so that
workers and ``joinbench --help`` load nothing that they do not need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from joinbench.analysis.regression import Verdict, judge_history
    from joinbench.analysis.summary import Run
    from joinbench.measure.links import all_to_all
    from joinbench.orchestration.launch import run
    from joinbench.radix.api import join

__all__ = ["Run", "Verdict", "all_to_all", "join", "judge_history", "run"]

_HOMES = {
    "Run": "joinbench.analysis.summary",
    "Verdict": "joinbench.analysis.regression",
    "all_to_all": "joinbench.measure.links",
    "join": "joinbench.radix.api",
    "judge_history": "joinbench.analysis.regression",
    "run": "joinbench.orchestration.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'joinbench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
