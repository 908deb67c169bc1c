"""How large and how fine a column's numbers or times are, so that its type changes none."""

from dataclasses import dataclass, field
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from joinbench.workloads.join.files.notation import iso_times
from joinbench.workloads.join.files.options import DateOrder

EXACT_IN_FLOAT = 2**53
FLOAT_DIGITS = 17
"""Enough to tell any two floats apart."""
ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")


@dataclass
class NumberStats:
    lowest: int | None = None
    highest: int | None = None
    """Of the integers."""
    has_fractions: bool = False
    has_exponents: bool = False
    whole_digits: int = 0
    scale: int = 0
    digits: int = 0
    """The most significant digits of a number."""
    inexact: str | None = None
    """A number that does not come back from a float."""
    fits_float32: bool = True
    rounded: str | None = None
    """A long number as a spreadsheet shows it."""

    def add_integers(self, integers: pa.Array) -> None:
        seen = [self.lowest, self.highest, *pc.min_max(integers).as_py().values()]
        if known := [int(bound) for bound in seen if bound is not None]:
            self.lowest, self.highest = min(known), max(known)
            self.whole_digits = max(self.whole_digits, len(str(max(map(abs, known)))))

    def add_fractions(self, texts: pa.Array, *, is_key: bool) -> None:
        self.has_fractions = True
        floats = texts.cast(pa.float64())
        has_exponent = pc.match_substring_regex(texts, "[eEiI]")
        if has_exponent.true_count:
            self._add_exponents(texts.filter(has_exponent), is_key=is_key)
        plain = texts.filter(pc.invert(has_exponent))
        if len(plain):
            plain = pc.ascii_rtrim(pc.ascii_ltrim(plain, "-"), "0")
            point, length = pc.find_substring(plain, "."), pc.binary_length(plain)
            self.whole_digits = max(self.whole_digits, pc.max(point).as_py())
            self.scale = max(self.scale, pc.max(pc.subtract(length, point)).as_py() - 1)
            digits = pc.binary_length(pc.ascii_ltrim(pc.replace_substring(plain, ".", ""), "0"))
            self.digits = max(self.digits, pc.max(digits).as_py())
            self._check(texts.filter(pc.invert(has_exponent)).filter(pc.greater(digits, 15)))
        if is_key and self.fits_float32:
            narrow = floats.cast(pa.float32())
            printed = narrow.cast(pa.string()).cast(pa.float64())
            is_same = pc.or_(pc.equal(printed, floats), pc.equal(narrow.cast(pa.float64()), floats))
            self.fits_float32 = not is_same.false_count

    def _add_exponents(self, texts: pa.Array, *, is_key: bool) -> None:
        """Their writer had floats, so spare digits mean nothing unless they tell keys apart."""
        self.has_exponents = True
        is_extreme = pc.match_substring_regex(texts, r"[eE][-+]?[3-9]\d\d")
        self._check(texts if is_key else texts.filter(is_extreme))
        if is_key:
            floats = pc.abs(texts.cast(pa.float64()))
            largest = pc.max(floats.filter(pc.is_finite(floats))).as_py() or 0
            self.whole_digits = max(self.whole_digits, len(str(int(largest))))
            shown = pc.match_substring_regex(texts, r"^\d\.\d{1,5}E\+(1[1-9]|2\d)$")
            self.rounded = self.rounded or first(texts.filter(shown))

    def _check(self, texts: pa.Array) -> None:
        if self.inexact is None:
            printed = texts.cast(pa.float64()).cast(texts.type)
            others = map(str, texts.filter(pc.not_equal(printed, texts)))
            changed = (text for text in others if Decimal(text) != Decimal(repr(float(text))))
            self.inexact = next(changed, None)

    def fits(self, kind: pa.DataType) -> bool:
        """Whether this type holds each of the integers exactly."""
        low, high = {
            pa.int64(): (-(2**63), 2**63 - 1),
            pa.uint64(): (0, 2**64 - 1),
            pa.float32(): (-(2**24), 2**24),
            pa.float64(): (-EXACT_IN_FLOAT, EXACT_IN_FLOAT),
        }[kind]
        return low <= (self.lowest or 0) and (self.highest or 0) <= high


@dataclass
class TimeStats:
    invalid: dict[DateOrder, str] = field(default_factory=dict)
    """For each order that is ruled out, a value that is no date in it, such as 2024-02-30."""
    ambiguous: str | None = None
    """A value that is another date if its month comes first."""
    zoned: dict[bool, str] = field(default_factory=dict)
    """A value with an offset, and one without."""
    has_nanoseconds: bool = False
    beyond_nanoseconds: str | None = None

    def add(self, texts: pa.Array, *, is_iso: bool, shows_order: bool) -> None:
        readings = {}
        for order in ORDERS[:1] if shows_order else set(ORDERS) - self.invalid.keys():
            readings[order] = iso = texts if is_iso else iso_times(texts, order)
            if invalid := self._add(iso, texts):
                self.invalid = dict.fromkeys(ORDERS if shows_order else [order], invalid) | (
                    self.invalid
                )
        if {"dmy", "mdy"} <= readings.keys():
            differs = pc.not_equal(readings["dmy"], readings["mdy"])
            self.ambiguous = self.ambiguous or first(texts.filter(differs))

    def _add(self, iso: pa.Array, texts: pa.Array) -> str | None:
        if pc.match_substring_regex(iso, r"\.\d{7}").true_count:
            self.has_nanoseconds = True
            iso = pc.replace_substring_regex(iso, r"(\.\d{6})\d+", r"\1")
        is_far = pc.or_(pc.less(iso, "1677-09-22"), pc.greater(iso, "2262-04-11"))
        self.beyond_nanoseconds = self.beyond_nanoseconds or first(texts.filter(is_far))
        has_zone = pc.match_substring_regex(iso, r":.*[-+Z]")
        for is_zoned, chosen in ((True, has_zone), (False, pc.invert(has_zone))):
            if written := first(texts.filter(chosen)):
                self.zoned.setdefault(is_zoned, written)
                kind = pa.timestamp("us", "UTC" if is_zoned else None)
                if (index := _first_invalid(iso.filter(chosen), kind)) is not None:
                    return str(texts.filter(chosen)[index])
        return None

    @property
    def type(self) -> pa.DataType | None:
        if len(self.zoned) > 1 or (self.has_nanoseconds and self.beyond_nanoseconds):
            return None
        unit = "ns" if self.has_nanoseconds else "us"
        return pa.timestamp(unit, "UTC" if True in self.zoned else None)


def first(values: pa.Array) -> str | None:
    return str(values[0]) if len(values) else None


def _first_invalid(values: pa.Array, kind: pa.DataType) -> int | None:
    try:
        values.cast(kind)
    except pa.ArrowInvalid:
        if not (half := len(values) // 2):
            return 0
        index = _first_invalid(values[:half], kind)
        return half + (_first_invalid(values[half:], kind) or 0) if index is None else index
    return None
