"""The store in which dask-cuda's workers keep results, and from which they spill to the host."""

from collections.abc import Callable
from typing import Any


def not_on_host(store: Any) -> dict[Any, Any] | None:
    """The results that may be on the GPU, read without restoring any. None for another store."""
    return {**store.device, **store.others} if hasattr(store, "device") else None


def spill_listeners(store: Any) -> list[Callable[[Any, Any], None]] | None:
    """Each is called with a key and a value that leave the GPU. None for another store."""
    if (buffer := getattr(store, "device_buffer", None)) is None:
        return None
    # Without a limit the buffer is a plain dict, and nothing spills.
    return getattr(buffer, "fast_to_slow_callbacks", [])
