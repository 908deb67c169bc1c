"""The one type in which both tables' values of a key are compared, or why there is none."""

from dataclasses import replace

import pyarrow as pa

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.casts import TEXT
from joinbench.workloads.join.files.inference.profile import BOOLEANS, NUMBERS, Profile
from joinbench.workloads.join.files.inference.stats import FLOAT_DIGITS

_REMEDY = "Write the key the same way in both tables, or store it with one type in Parquet."


def common_type(label: str, left: Profile, right: Profile) -> pa.DataType:
    """`label` names the key in a message."""
    left, right = _as_number(left, right), _as_number(right, left)
    if any(pa.types.is_nested(profile.type) for profile in (left, right)):
        remedy = "Lists, structs and maps cannot be keys."
    elif (kind := _common(left, right) or _common(right, left)) is None:
        remedy = _REMEDY
    elif objection := _objection(kind, left, right) or _objection(kind, right, left):
        remedy = f"{objection} {_REMEDY}"
    else:
        return kind
    raise BadInput(
        f"{label} cannot be compared: it is {_described(left)} in the left table and "
        f"{_described(right)} in the right. {remedy}"
    )


def _as_number(one: Profile, other: Profile) -> Profile:
    """A folder's name has no type of its own: beside numbers, month=01 is the number 1."""
    is_digits = one.in_folders and "digits" in one.forms and one.forms <= {"integer", "digits"}
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    if not is_digits or one.declared is not None or not any(is_it(other.type) for is_it in kinds):
        return one
    if one.numbers.whole_digits > 38:
        return one
    numbers = replace(one.numbers, highest=10**one.numbers.whole_digits - 1)
    kind = pa.int64() if numbers.fits(pa.int64()) else pa.decimal128(38, 0)
    return replace(one, declared=kind, numbers=numbers)


def _common(one: Profile, other: Profile) -> pa.DataType | None:
    """Called with the tables in both orders, so each rule is written for one."""
    a, b, types = one.type, other.type, pa.types
    if types.is_null(b):
        return TEXT if types.is_null(a) else a
    if a == b:
        return a
    if types.is_integer(a) and types.is_integer(b):
        fitting = (
            k for k in (pa.int64(), pa.uint64()) if one.numbers.fits(k) and other.numbers.fits(k)
        )
        return next(fitting, pa.decimal128(20, 0))
    if types.is_floating(a) and (types.is_floating(b) or types.is_integer(b)):
        # 0.1 in a CSV file is the float32 that prints so, which no float64 0.1 equals.
        is_narrow = types.is_floating(b) and {one.declared, other.declared} == {pa.float32(), None}
        return pa.float32() if is_narrow else pa.float64()
    if types.is_floating(a) and one.declared is not None and types.is_decimal(b):
        # Floats printed with all their digits, as 0.10000000000000001.
        is_float = other.declared is None and other.numbers.digits <= FLOAT_DIGITS
        return a if is_float and a == pa.float64() else None
    if types.is_decimal(a):
        return _decimal(one, other)
    if a == pa.bool_() and other.declared is None and other.forms <= BOOLEANS:
        return a
    if types.is_timestamp(a) and types.is_timestamp(b) and (a.tz is None) == (b.tz is None):
        unit = max(a.unit, b.unit, key=("s", "ms", "us", "ns").index)
        return pa.timestamp(unit, a.tz if a.tz == b.tz else "UTC")
    if any(is_kind(a) and is_kind(b) for is_kind in (types.is_duration, types.is_time)):
        return max(a, b, key=lambda kind: ("s", "ms", "us", "ns").index(kind.unit))
    if a == TEXT and other.declared is None:
        if one.declared is not None:
            # CSV and folders declare no type, so what looks like a number or date may be text.
            return TEXT if other.forms <= one.forms | {"integer"} else None
        # Postcodes, say, of which only one table happens to hold some that start with 0.
        return TEXT if one.forms <= {"integer", "digits"} and other.forms == {"integer"} else None
    return None


def _decimal(one: Profile, other: Profile) -> pa.DataType | None:
    a, b = one.type, other.type
    if other.declared is None:
        is_number = other.forms <= NUMBERS and other.decimal
        is_long = other.forms <= {"integer", "digits"} and not other.padded_width
        if not (is_number or is_long) or (other.has_nans and pa.types.is_floating(b)):
            return None
        scale = max(a.scale, other.scale)
    elif pa.types.is_decimal(b) or pa.types.is_integer(b):
        scale = max(a.scale, getattr(b, "scale", 0))
    else:
        return None
    # Arrow checks a cast for overflow, but not what it parses.
    digits = max(one.numbers.whole_digits, other.numbers.whole_digits) + scale
    if digits > 38 or pa.types.is_decimal256(a) or pa.types.is_decimal256(b):
        return pa.decimal256(76, scale) if digits <= 76 else None
    return pa.decimal128(38, scale)


def _objection(kind: pa.DataType, one: Profile, other: Profile) -> str | None:
    """Why comparing as `kind` could miss matches that the user means, or invent some."""
    numbers = one.numbers
    is_float = other.declared is not None and pa.types.is_floating(other.declared)
    if numbers.rounded and one.declared is None and kind != TEXT and not is_float:
        return f"{numbers.rounded} is how a spreadsheet rounds a long id, whose digits are lost."
    if kind == pa.float32() and not (numbers.fits_float32 and numbers.fits(kind)):
        return "A float32 cannot tell all these numbers apart."
    if not pa.types.is_integer(other.type):
        return None
    if kind == pa.float64() and not other.numbers.fits(kind):
        return "A float cannot tell apart integers beyond 2**53."
    if kind == TEXT and len(str(other.numbers.lowest)) < one.padded_width:
        return f"{other.numbers.lowest} may have lost leading zeros."
    return None


def _described(profile: Profile) -> str:
    if profile.type != TEXT:
        return "float64" if profile.type == pa.float64() else str(profile.type)
    return f"text (it holds {profile.odd_value[:60]!r})" if profile.odd_value else "text"
