"""A stand-in for RMM. Its resources only count."""

from types import SimpleNamespace

import _machine


class DeviceBuffer:
    """Dask registers a size for this."""


class _Resource:
    def _change(self, size_bytes):
        pass


class _Plain(_Resource):
    pass


class _Pool(_Resource):
    def __init__(self, size_bytes):
        self._size_bytes = size_bytes

    def pool_size(self):
        return self._size_bytes


class _Statistics(_Resource):
    def __init__(self, upstream_mr):
        self.upstream_mr = upstream_mr
        self._current_bytes = self._peak_bytes = 0

    def _change(self, size_bytes):
        self.upstream_mr._change(size_bytes)
        self._current_bytes += size_bytes
        self._peak_bytes = max(self._peak_bytes, self._current_bytes)

    @property
    def allocation_counts(self):
        return SimpleNamespace(current_bytes=self._current_bytes, peak_bytes=self._peak_bytes)


_current = _Plain()


def _get_current():
    _machine.current_card()
    return _current


def _set_current(resource):
    global _current
    _current = resource


def reinitialize(pool_allocator, initial_pool_size, **_):
    if initial_pool_size % 256 or initial_pool_size > _machine.current_card().free:
        raise MemoryError(f"cannot make a pool of {initial_pool_size} bytes")
    _set_current(_Pool(initial_pool_size) if pool_allocator else _Plain())


mr = SimpleNamespace(
    CudaMemoryResource=_Plain,
    PoolMemoryResource=_Pool,
    StatisticsResourceAdaptor=_Statistics,
    get_current_device_resource=_get_current,
    set_current_device_resource=_set_current,
)
