"""The store in which dask-cuda's workers keep results, and from which they spill to the host."""

from collections.abc import Callable
from typing import Any


def count_as_on_device(kind: type, is_on_device: Callable[[Any], bool]) -> None:
    """Have values of this type count towards `device_memory_limit`."""
    from dask_cuda.is_device_object import is_device_object

    is_device_object.register(kind, is_on_device)


def not_on_host(store: Any) -> dict[Any, Any] | None:
    """The results that may be on the GPU, read without restoring any. None for another store."""
    return {**store.device, **store.others} if hasattr(store, "device") else None


def spill_listeners(store: Any) -> list[Callable[[Any, Any], None]] | None:
    """Each is called with a key and a value that leave the GPU. None for another store."""
    if (buffer := getattr(store, "device_buffer", None)) is None:
        return None
    # Without a limit the buffer is a plain dict, and nothing spills.
    return getattr(buffer, "fast_to_slow_callbacks", [])
