"""Arrow arrays as columns on the host, and back. Only the masks are copied."""

import numpy as np
import pyarrow as pa

from joinbench_accelerator.columns import Array, Fixed, Text

STRINGS = (pa.string(), pa.large_string())
BINARIES = (pa.binary(), pa.large_binary())


def is_fixed(kind: pa.DataType) -> bool:
    """Numbers and times. Arrow's booleans are bits, and its decimals are wider than a word."""
    types = pa.types
    is_number = types.is_integer(kind) or types.is_floating(kind)
    return bool(is_number or (types.is_temporal(kind) and kind.bit_width <= 64))


def fixed_from(array: pa.Array) -> Fixed:
    width = array.type.bit_width // 8
    values = np.frombuffer(array.buffers()[1] or b"", f"u{width}", len(array), width * array.offset)
    return Fixed(values, validity_of(array))


def text_from(array: pa.Array) -> Text:
    """Of large strings or large binaries."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    characters = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    return Text(bounds, characters, validity_of(array))


def validity_of(array: pa.Array) -> Array | None:
    return array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None


def to_arrow(column: Fixed | Text, kind: pa.DataType) -> pa.Array:
    """The offsets of text must start at 0."""
    bits = None
    if column.valid is not None and not column.valid.all():
        bits = pa.py_buffer(np.packbits(column.valid, bitorder="little"))
    arrays = [column.values] if isinstance(column, Fixed) else [column.offsets, column.data]
    return pa.Array.from_buffers(kind, len(column), [bits, *map(pa.py_buffer, arrays)])
