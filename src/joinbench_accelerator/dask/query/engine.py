"""Loading Polars, which reads its settings from the environment once, as it starts."""

import os
import sys
from collections.abc import Callable
from threading import Lock
from typing import Any

from toolz import dissoc

from joinbench_accelerator.internals.distributed import allowance, worker_address

_ROOMY_THREAD_BYTES = 2 * 10**9
_KEEPING = "oversize_threshold:0,dirty_decay_ms:4000,muzzy_decay_ms:0"
"""Freed pages are kept for the next task, which would spend a fifth of its time on new ones."""
_RETURNING = "dirty_decay_ms:100,muzzy_decay_ms:0"
"""Dask counts freed pages as used until they are returned, and a small worker has none to spare."""
_LOADING = Lock()


def load_engine() -> Callable[..., Any]:
    with _LOADING:
        settings = {} if "polars" in sys.modules else dissoc(_settings(), *os.environ)
        os.environ.update(settings)
        try:
            from joinbench_accelerator.operators.calls import run_calls
        finally:
            for name in settings:
                os.environ.pop(name, None)
    return run_calls


def _settings() -> dict[str, str]:
    """For a worker. A user's own process keeps the usual ones."""
    if not worker_address():
        return {}
    limit_bytes, threads = allowance()
    is_roomy = limit_bytes / threads >= _ROOMY_THREAD_BYTES
    return {
        "POLARS_MAX_THREADS": str(threads),
        "_RJEM_MALLOC_CONF": _KEEPING if is_roomy else _RETURNING,
    }
