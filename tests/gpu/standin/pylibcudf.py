"""A stand-in for pylibcudf: columns as buffers on the device, laid out as libcudf has them."""

from enum import Enum
from types import SimpleNamespace

import _machine
import cupy
import numpy as np
import pyarrow as pa

TypeId = Enum("TypeId", "INT32 INT64 OTHER")
gpumemoryview = _machine.DeviceBytes
_SLICED_AT = 3


class DataType(SimpleNamespace):
    @classmethod
    def _of(cls, kind):
        if pa.types.is_timestamp(kind):
            return cls(_kind=pa.timestamp(kind.unit))
        return cls(_kind=pa.string() if kind in (pa.large_string(), pa.null()) else kind)

    def id(self):
        return {pa.int32(): TypeId.INT32, pa.int64(): TypeId.INT64}.get(self._kind, TypeId.OTHER)


def _on_device(buffer):
    return gpumemoryview(cupy.asarray(np.frombuffer(buffer, np.uint8))) if buffer else None


def _on_host(view):
    return view and pa.py_buffer(view.array._host.copy())


class Column:
    def __init__(self, data_type, size, data, mask, null_count, offset, children):
        assert all(buffer is None or isinstance(buffer, gpumemoryview) for buffer in (data, mask))
        self.type, self.size, self.data = lambda: data_type, lambda: size, lambda: data
        self.null_mask, self.null_count = lambda: mask, lambda: null_count
        self.offset, self.child = lambda: offset, list(children).__getitem__

    @classmethod
    def from_cuda_array_interface(cls, array):
        kind = DataType._of(pa.from_numpy_dtype(array.dtype))
        return cls(kind, len(array), gpumemoryview(array), None, 0, 0, [])

    @classmethod
    def _from_arrow(cls, values):
        """Any column may be a slice of another, so this one always is. Under a null is rubbish."""
        kind = DataType._of(values.type)
        values = values.cast(pa.uint8() if kind._kind == pa.bool_() else kind._kind)
        if not len(values):
            return cls(kind, 0, None, None, 0, 0, [])
        whole = pa.concat_arrays([*[values[-1:]] * _SLICED_AT, values, values[:1]])
        mask, *buffers = map(_on_device, whole.buffers())
        children = []
        if kind._kind == pa.string():
            children = [cls(DataType._of(pa.int32()), len(whole) + 1, buffers[0], None, 0, 0, [])]
        elif whole.null_count:
            rows = buffers[0].array._host[: whole.type.byte_width * len(whole)]
            rows.reshape(len(whole), -1)[whole.is_null().to_numpy(zero_copy_only=False)] = 0x5A
        return cls(kind, len(values), buffers[-1], mask, values.null_count, _SLICED_AT, children)

    def _to_arrow(self):
        kind, data = self.type()._kind, _on_host(self.data()) or pa.py_buffer(b"")
        if not self.size():
            return pa.array([], kind)
        stored, buffers = (pa.uint8() if kind == pa.bool_() else kind), [data]
        if kind == pa.string():
            offsets = self.child(0)
            stored = pa.string() if offsets.type().id() == TypeId.INT32 else pa.large_string()
            buffers = [_on_host(offsets.data()), data]
        mask = _on_host(self.null_mask())
        values = pa.Array.from_buffers(stored, self.size(), [mask, *buffers], offset=self.offset())
        values.validate(full=True)
        assert values.null_count == self.null_count()
        return values.cast(kind)


class Table:
    def __init__(self, columns):
        self.columns = list(columns).copy


def _bools_to_mask(column):
    valid = column.data().array._host
    return _on_device(np.packbits(valid, bitorder="little").data), int((valid == 0).sum())


transform = SimpleNamespace(bools_to_mask=_bools_to_mask)
