"""Read and write a number of bytes, in Dask's units: GB and G are decimal, GiB is binary."""

import re

from dask.utils import parse_bytes

# Dask alone would take "GB" for 1GB and "1 5GB" for 15GB.
_SIZE = re.compile(r"\s*\.?[0-9][0-9_.]*(e[+-]?[0-9]{1,2})?\s*[a-z]*\s*", re.IGNORECASE)
_MOST_BYTES = 2**62
"""It must fit a database's integer."""


def parse_size(text: str) -> int:
    """The bytes of text such as 4GiB, 32.45 MB or 4e9. Raises ValueError."""
    if (
        len(text) < 100
        and _SIZE.fullmatch(text)
        and (size := parse_bytes(text.strip())) < _MOST_BYTES
    ):
        return size
    raise ValueError("write a number and a unit, such as 4GiB or 500MB")


def exact_size(size_bytes: int) -> str:
    """Text that `parse_size` and Dask read as this very number."""
    unit = next(
        unit for unit in ("GiB", "GB", "MiB", "MB", "B") if size_bytes % parse_bytes(unit) == 0
    )
    return f"{size_bytes // parse_bytes(unit)}{unit}"
