"""Figures and lists as they stand in a sentence or a table."""

from collections.abc import Iterable
from math import floor, log10

from dask.utils import format_bytes

UNKNOWN = "-"
"""Stands for a figure that was not measured."""
LONGEST_TEXT = 4000


def count(many: int, thing: str) -> str:
    return f"{many:,} {thing}{'' if many == 1 else 's'}"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def seconds(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.3f} s" if value < 10 else f"{value:.1f} s"


def hours(value: float) -> str:
    return f"{value:.2g}" if value < 10 else f"{value:,.0f}"


def size(value: float | None) -> str:
    return UNKNOWN if value is None else format_bytes(int(value))


def rate(value: float | None) -> str:
    return UNKNOWN if value is None else f"{size(value)}/s"


def short_time(value_s: float | None) -> str:
    if value_s is None:
        return UNKNOWN
    return f"{1e6 * value_s:.3g} us" if value_s < 1e-4 else f"{1000 * value_s:,.2f} ms"


def money(amount: float | None, currency: str | None) -> str:
    if amount is None:
        return UNKNOWN
    places = 2 - floor(log10(amount)) if 0 < amount < 1 else 2
    return f"{amount:,.{places}f} {currency}"


def shortened(text: str) -> str:
    return text[:LONGEST_TEXT] + (" […]" if len(text) > LONGEST_TEXT else "")


def listed(values: Iterable[object], most: int = 4) -> str:
    """Each value once, and how many more there are than `most`."""
    found = [str(value) for value in dict.fromkeys(values) if value is not None]
    more = f" and {len(found) - most:,} more" if len(found) > most else ""
    return ", ".join(found[:most]) + more or UNKNOWN
