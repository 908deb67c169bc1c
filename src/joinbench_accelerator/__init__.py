"""Faster queries and merges for Dask DataFrames, with Dask's own answers.

The names in ``__all__`` are the interface for users, and `harness` is that for a benchmark. The
functions are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from joinbench_accelerator.errors import BadInput, JoinbenchError

if TYPE_CHECKING:
    from joinbench_accelerator.dask.accelerate import accelerate, explain
    from joinbench_accelerator.dask.api import join

__all__ = ["BadInput", "JoinbenchError", "accelerate", "explain", "join"]
_HOMES = {"accelerate": "dask.accelerate", "explain": "dask.accelerate", "join": "dask.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
