"""The store in which dask-cuda's workers keep results, and from which they spill to the host."""

from collections.abc import Callable
from typing import Any


def count_as_on_device(kind: type, is_on_device: Callable[[Any], bool]) -> None:
    """Have values of this type count towards `device_memory_limit`."""
    from dask_cuda.is_device_object import is_device_object

    is_device_object.register(kind, is_on_device)
