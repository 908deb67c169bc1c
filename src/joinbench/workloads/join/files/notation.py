"""Numbers and times as people and spreadsheets write them, rewritten as Arrow parses them."""

import pyarrow as pa
import pyarrow.compute as pc

SPACE_IN_NUMBER = "[ '\u00a0\u202f\u2009\u2019]"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH = f"(?i:sept|{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)})"
_CLOCK = (
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?P<minutes>:\d\d(?::\d\d(?:[.,]\d{1,9})?)?)"
    r"(?:[ \x{202f}]?(?P<half>[AaPp])[Mm])? ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
)
_FIELDS = rf"^(?P<a>\w+?)[-/., ]+(?P<b>\w+?)[-/., ]+(?P<c>\d+){_CLOCK}$"


def _times(*dates: str) -> str:
    return f"(?:{'|'.join(dates)}){_CLOCK}"


OWN_ORDER = _times(
    *(rf"\d{{4}}{mark}\d\d?{mark}\d\d?" for mark in ("-", "/")),
    r"\d{4}\.\d\d\.\d\d",
    rf"\d\d?(?:\.? |[-/]){_MONTH}\.?[-/ ]\d{{4}}",
    rf"{_MONTH}\.?[- ]\d\d?(?:,? |-)\d{{4}}",
)
"""Times that show which part is the day."""
ANY_ORDER = _times(*(rf"\d\d?{mark}\d\d?{mark}\d{{4}}" for mark in ("-", "/", r"\.")))
SHORT_YEAR = _times(r"\d\d?/\d\d?/\d\d", r"\d\d\.\d\d\.\d\d", rf"\d\d?[-/ ]{_MONTH}[-/ ]\d\d")


def plain_numbers(values: pa.Array, decimal: str) -> pa.Array:
    thousands = "," if decimal == "point" else r"\."
    values = pc.replace_substring_regex(values, f"{thousands}|{SPACE_IN_NUMBER}", "")
    return pc.replace_substring(pc.replace_substring(values, ",", "."), "\u2212", "-")


def iso_times(values: pa.Array, order: str) -> pa.Array:
    """`order`, such as dmy, is for the values that do not show theirs."""
    fields = pc.extract_regex(values.cast(pa.string()), _FIELDS).flatten()
    a, b, c, hour, minutes, half, zone = fields
    year_first = pc.or_(_is_long(a), pc.and_(order == "ymd", pc.invert(_is_long(c))))
    month_first = pc.or_(
        pc.ascii_is_alpha(a),
        pc.and_(order == "mdy", pc.invert(pc.or_(year_first, pc.ascii_is_alpha(b)))),
    )
    year = pc.if_else(year_first, a, c)
    century = pc.if_else(_is_long(year), "", pc.if_else(pc.less(year, "69"), "20", "19"))
    month = pc.ascii_lower(pc.utf8_slice_codeunits(pc.if_else(month_first, a, b), 0, 3))
    number = pc.add(pc.index_in(month, pa.array(name[:3] for name in _MONTHS)), 1)
    month = pc.coalesce(number.cast(pa.string()), month)
    day = pc.if_else(year_first, c, pc.if_else(month_first, b, a))

    hours, half = _padded(hour).cast(pa.int64()), pc.ascii_lower(half)
    hours = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hours, 12)), 0, hours)
    hours = pc.add(hours, pc.if_else(pc.equal(half, "p"), 12, 0)).cast(pa.string())
    clock = (_padded(hours), pc.replace_substring(minutes, ",", "."))
    zone = pc.replace_substring_regex(zone, "UTC|GMT", "Z")
    date = (century, year, "-", _padded(month), "-", _padded(day))
    return pc.binary_join_element_wise(*date, " ", *clock, zone, "").cast(values.type)


def _is_long(digits: pa.Array) -> pa.Array:
    return pc.and_(pc.equal(pc.binary_length(digits), 4), pc.ascii_is_decimal(digits))


def _padded(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")
