"""What the stand-in's frames, series and indexes share: a pandas object that is kept hidden."""

import _machine
import cupy
import numpy as np
import pandas as pd
from dask.tokenize import tokenize
from rmm.allocators.cupy import rmm_cupy_allocator


def to_host(value):
    if isinstance(value, Frame | cupy.ndarray):
        return value._host
    if isinstance(value, pd.DataFrame | pd.Series):
        raise TypeError(f"cuDF cannot be mixed with {type(value)}")
    return value


def to_device(value):
    for kind in Frame.__subclasses__():
        if isinstance(value, kind._pandas):
            return kind.__new__(kind)._hold(value)
    return value


def forward(name):
    """A method that behaves in cuDF as it does in pandas."""

    def call(self, *arguments, **options):
        options = {key: to_host(value) for key, value in options.items()}
        return to_device(getattr(self._host, name)(*map(to_host, arguments), **options))

    return call


class Frame:
    __hash__ = None
    _methods = ()
    _attributes = ()

    def __init_subclass__(cls):
        for name in ("__len__", "astype", "copy", *cls._methods):
            if name not in vars(cls):
                setattr(cls, name, forward(name))
        for name in ("ndim", "shape", *cls._attributes):
            setattr(cls, name, property(lambda self, name=name: getattr(self._host, name)))

    def _hold(self, host):
        self._host = host
        self._lease = rmm_cupy_allocator(self._size_bytes())
        return self

    def _size_bytes(self):
        host = self._host
        if isinstance(host, pd.DataFrame):
            return sum(values.nbytes for values in host._iter_column_arrays())
        return 0 if isinstance(host, pd.RangeIndex) else host.nbytes

    def to_pandas(self):
        _machine.copied_bytes["to host"] += self._size_bytes()
        return self._host.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")

    def __arrow_array__(self, type=None):
        raise TypeError("Implicit conversion to a host PyArrow object is not allowed")

    def __iter__(self):
        raise TypeError(f"{type(self).__name__} object is not iterable")

    def __dask_tokenize__(self):
        return "cudf", tokenize(self._host)

    def __reduce__(self):
        # Unpickling charges the device, so like cuDF's it fails on a machine with no GPU.
        return to_device, (self._host,)


class Positions:
    def __init__(self, frame):
        self._host = frame._host

    def __getitem__(self, rows):
        return to_device(self._host.iloc[to_host(rows)])


def hash_values(frame):
    """Unlike pandas' hashes, as cuDF's are."""
    hashes = pd.util.hash_pandas_object(frame._host, index=False)
    return to_device((hashes // np.uint64(7)).astype("uint32"))
