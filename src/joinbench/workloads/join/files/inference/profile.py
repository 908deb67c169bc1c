"""What a whole column holds, gathered a batch at a time, and the type that follows from it.

Readers guess types from the first rows, drop leading zeros and pick a date order. Here a column
of text gets another type only if every value in every file is an unambiguous spelling of it.
"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files import notation
from joinbench.workloads.join.files.casts import MISSING, NOT_A_NUMBER, TEXT
from joinbench.workloads.join.files.inference.stats import NumberStats, TimeStats, first
from joinbench.workloads.join.files.options import DateOrder, DecimalMark

_SIGN, _LEAD, _SPACE = "[-\u2212]?", r"[1-9]\d{0,2}", notation.SPACE_IN_NUMBER
_UNITS, _EXPONENT = r"(0|[1-9]\d*)", r"([eE][-+]?\d{1,3})?"
# A value has the first of these forms that fits it.
_FORMS = {
    "integer": r"0|-?[1-9]\d{0,19}",
    "whole": r"-?(0|[1-9]\d{0,14})\.0",
    "digits": r"\d+",
    "1.234": rf"{_SIGN}{_LEAD}\.\d{{3}}",
    "fraction": rf"-?({_UNITS}?\.\d+{_EXPONENT}|\d[eE][-+]\d{{1,3}}|(?i:inf|infinity))",
    "boolean": r"(?i:true|false)",
    "t": "t",
    "f": "f",
    "time": r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?",
    "1,234": rf"{_SIGN}{_LEAD},\d{{3}}",
    "1 234": rf"{_SIGN}{_LEAD}({_SPACE}\d{{3}}){{1,5}}|" + "\u2212" + r"[1-9]\d{0,18}",
    "1,234.5": rf"{_SIGN}({_LEAD}((,|{_SPACE})\d{{3}}){{1,5}}|[1-9]\d?(,\d\d){{1,6}},\d{{3}})"
    + rf"(\.\d+)?|\x{{2212}}{_UNITS}\.\d+",
    "1,5": rf"{_SIGN}{_UNITS},\d+{_EXPONENT}",
    "1.234,5": rf"{_SIGN}{_LEAD}((\.|{_SPACE})\d{{3}})+,\d+",
    "1.234.567": rf"{_SIGN}{_LEAD}(\.\d{{3}}){{2,5}}",
    "own order": notation.OWN_ORDER,
    "any order": notation.ANY_ORDER,
    "short year": notation.SHORT_YEAR,
}
MARKS: dict[str, DecimalMark] = {
    **dict.fromkeys(("whole", "fraction", "1,234.5"), "point"),
    **dict.fromkeys(("1,5", "1.234,5", "1.234.567"), "comma"),
}
"""The forms that show the decimal mark."""
NUMBERS = {"integer", "1 234", "1.234", "1,234", *MARKS}
TIMES = {"time", "own order", "any order", "short year"}
BOOLEANS = {"boolean", "t", "f"}
_PLAIN_NUMBERS = {"integer", "whole", "fraction"}
# What a person would take for a number or a date: +1,5 or ($12) or 3 kg or 31 janv 2024.
_FIGURES = r"^\(?[-+\p{Sc}]?\p{Nd}[\p{Nd}\p{Zs}.,:/'-]*(\pL+[ -]\d{2,4}|\S{1,3})?$"


@dataclass
class Profile:
    declared: pa.DataType | None
    """The type that is declared, or None for a column of CSV or of folder names."""
    is_key: bool = False
    in_folders: bool = False
    nulls: int = 0
    size_bytes: int = 0
    has_nans: bool = False
    null_words: set[str] = field(default_factory=set)
    """Those of `MISSING` that it holds."""
    examples: dict[str, str] = field(default_factory=dict)
    """The first value seen of each form."""
    numbers: NumberStats = field(default_factory=NumberStats)
    times: TimeStats = field(default_factory=TimeStats)
    padded_width: int = 0
    """The length of the longest number with a leading zero."""
    looks_numeric: bool | None = None
    trimmed: str | None = None
    """A key from which spaces were taken."""
    spaced: str | None = None
    """A key that keeps spaces at an end."""
    decomposed: str | None = None
    """A key whose accent is a character of its own, as macOS stores names."""
    decimal: DecimalMark | None = None
    order: DateOrder | None = None
    """This and `decimal` are settled once the whole table has been seen."""
    is_mark_assumed: bool = False

    def add(self, column: pa.Array) -> None:
        self.nulls += column.null_count
        self.size_bytes += column.nbytes
        kind = column.type
        if pa.types.is_integer(kind):
            self.numbers.add_integers(column)
        elif pa.types.is_floating(kind):
            self.has_nans |= pc.is_nan(column).true_count > 0
        elif pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            if pc.min(column.cast(pa.int64())).as_py() == -(2**63):
                raise BadInput(f"the lowest {kind} is what pandas takes for null. Store a null.")
        elif kind == TEXT and (self.declared is None or self.is_key):
            values = column.drop_null()
            if self.is_key and not self.spaced:
                self.spaced = _first_with_spaces(values)
            if self.is_key and not self.decomposed:
                has_accent = pc.match_substring_regex(values, r"[A-Za-z][\x{300}-\x{36f}]")
                self.decomposed = first(values.filter(has_accent))
            self._classify(pc.ascii_trim_whitespace(values))

    def add_untrimmed(self, cells: pa.Array) -> None:
        """A key's cells before the reader took the spaces from around them."""
        if not self.trimmed and not self.in_folders:
            self.trimmed = _first_with_spaces(cells)

    @property
    def forms(self) -> set[str]:
        return set(self.examples)

    @property
    def type(self) -> pa.DataType:
        """Arrow's null type if nothing says what the column is."""
        if self.declared is not None:
            return self.declared
        forms, kind = self.forms, None
        if not forms:
            return TEXT if self.null_words or self.has_nans else pa.null()
        if forms <= NUMBERS and self.decimal:
            kind = self._number_type()
        elif forms <= TIMES and self.order:
            kind = self.times.type
        elif forms in ({"boolean"}, {"t", "f"}):
            kind = pa.bool_()
        return TEXT if kind is None else kind

    @property
    def scale(self) -> int:
        is_decimal = {"point": "1.234", "comma": "1,234"}[self.decimal or "point"] in self.examples
        return max(self.numbers.scale, 3 * is_decimal)

    def _number_type(self) -> pa.DataType | None:
        numbers = self.numbers
        if not numbers.has_fractions and not self.scale:
            return next((k for k in (pa.int64(), pa.uint64()) if numbers.fits(k)), None)
        if not numbers.inexact:
            return pa.float64() if numbers.fits(pa.float64()) else None
        if numbers.has_exponents or self.has_nans or numbers.whole_digits + self.scale > 38:
            return None
        return pa.decimal128(38, self.scale)

    @property
    def parse_hints(self) -> dict[str, str]:
        """What `casts.conform` must know to parse the column."""
        if self.decimal and (self.forms - _PLAIN_NUMBERS):
            return {"decimal": self.decimal}
        return {"dates": self.order} if self.order and self.forms != {"time"} else {}

    @property
    def odd_value(self) -> str | None:
        """The value most likely to be why an untyped column stays text."""
        if self.declared is not None or self.type != TEXT or not self.examples:
            return None
        numbers, times = self.numbers, self.times
        if self.forms <= NUMBERS and self.decimal:
            return numbers.inexact or str(max(numbers.lowest or 0, numbers.highest or 0, key=abs))
        return (
            self.examples.get("text")
            or self.examples.get("digits")
            or times.invalid.get("dmy")
            or (times.beyond_nanoseconds if times.has_nanoseconds else None)
            or [*self.examples.values(), *times.zoned.values()][-1]
        )

    def holds_nulls(self, kind: pa.DataType) -> bool:
        if self.declared is not None or kind == TEXT:
            return self.nulls > 0
        return bool(self.nulls or self.null_words) or (
            self.has_nans and not pa.types.is_floating(kind)
        )

    def _classify(self, values: pa.Array) -> None:
        if not len(values) or ("text" in self.examples and not self.is_key):
            return
        if self.looks_numeric is None:
            self.looks_numeric = (
                pc.mean(pc.match_substring_regex(values[:100], _FIGURES)).as_py() >= 0.5
            )
        # Once a column has fractions, their special cases no longer matter and are slow to tell.
        known = ["fraction"] if "fraction" in self.examples else []
        forms = ["integer", "digits"] if "text" in self.examples else [*known, *_FORMS]
        for form in dict.fromkeys(forms):
            fits = pc.match_substring_regex(values, f"^(?:{_FORMS[form]})$")
            if fits.true_count == len(values):
                self._record(form, values)
                return
            if fits.true_count:
                self._record(form, values.filter(fits))
                values = values.filter(pc.invert(fits))
        is_word = pc.is_in(values, pa.array(MISSING + NOT_A_NUMBER, TEXT))
        words = set(pc.unique(values.filter(is_word)).to_pylist())
        self.has_nans |= not words.isdisjoint(NOT_A_NUMBER)
        self.null_words |= words.intersection(MISSING)
        if text := first(values.filter(pc.invert(is_word))):
            self.examples.setdefault("text", text)

    def _record(self, form: str, values: pa.Array) -> None:
        self.examples.setdefault(form, values[0].as_py())
        if form in ("integer", "whole"):
            self.numbers.add_integers(values.cast(pa.decimal128(38, 0)))
        elif form == "fraction":
            self.numbers.add_fractions(values, is_key=self.is_key)
        elif form == "digits":
            widths = pc.binary_length(values)
            padded = pc.max(widths.filter(pc.starts_with(values, "0"))).as_py()
            self.padded_width = max(self.padded_width, padded or 0)
            self.numbers.whole_digits = max(self.numbers.whole_digits, pc.max(widths).as_py())
        elif form in TIMES:
            self.times.add(values, is_iso=form == "time", shows_order=form in ("time", "own order"))
        elif form in ("1.234", "1,234"):
            self.numbers.whole_digits = max(self.numbers.whole_digits, 6)
        elif form in NUMBERS:
            plain = notation.plain_numbers(values, MARKS.get(form, "point"))
            is_whole = pc.match_substring_regex(plain, f"^({_FORMS['integer']}|{_FORMS['whole']})$")
            self.numbers.add_integers(plain.filter(is_whole).cast(pa.decimal128(38, 0)))
            if is_whole.false_count:
                self.numbers.add_fractions(plain.filter(pc.invert(is_whole)), is_key=self.is_key)


def _first_with_spaces(values: pa.Array) -> str | None:
    return first(values.filter(pc.not_equal(values, pc.ascii_trim_whitespace(values))))
