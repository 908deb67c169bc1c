"""Counts, and sizes and times as Dask reads them. None is unreadable."""

import re

from dask.utils import parse_timedelta

from joinbench.common.sizes import parse_size


def whole(text: object) -> int | None:
    return int(str(text)) if re.fullmatch(r"[0-9]{1,9}", str(text)) else None


def dask_bytes(value: object) -> int | None:
    try:
        # Dask ignores spaces, even within the number.
        return parse_size(str(value).replace(" ", ""))
    except ValueError:
        return None


def dask_seconds(value: object) -> float | None:
    try:
        return float(parse_timedelta(str(value))) if str(value)[:1].isdigit() else None
    except (ValueError, KeyError, OverflowError):
        return None
