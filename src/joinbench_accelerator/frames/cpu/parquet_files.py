"""What must hold of a Parquet file for the engine to scan it as it was planned."""

import os
import re
import zlib
from functools import cache
from pathlib import Path
from zoneinfo import available_timezones

import pyarrow as pa

_TAIL_BYTES = 8
"""The footer's length, and Parquet's mark."""
_WHOLE_HOURS = re.compile(r"[+-](0\d|1[0-2]):00")
_PLAIN_TYPES = (
    *("null", "boolean", "integer", "floating", "decimal", "date", "time", "duration"),
    *("string", "large_string", "string_view", "binary", "large_binary", "binary_view"),
    *("fixed_size_binary", "list", "large_list", "fixed_size_list", "struct", "map"),
)
_zones = cache(available_timezones)


def footer_checksum(path: str) -> int:
    """A plan rests on the footer alone, so it holds for any file that has the same one.

    Unlike a time of writing, this is also the same for a worker's own copy of the file.
    """
    with Path(path).open("rb") as file:
        end = file.seek(-_TAIL_BYTES, os.SEEK_END)
        file.seek(max(0, end - int.from_bytes(file.read(4), "little")))
        return zlib.crc32(file.read())


def is_foreign(type: pa.DataType) -> bool:
    """Polars panics at some types, even in a column that it is not asked to read."""
    if isinstance(type, pa.BaseExtensionType):
        return is_foreign(type.storage_type)
    if pa.types.is_dictionary(type):
        return is_foreign(type.value_type)
    if pa.types.is_timestamp(type):
        return not (type.tz is None or _WHOLE_HOURS.fullmatch(type.tz) or type.tz in _zones())
    is_plain = any(getattr(pa.types, f"is_{name}")(type) for name in _PLAIN_TYPES)
    return not is_plain or any(is_foreign(type.field(n).type) for n in range(type.num_fields))
