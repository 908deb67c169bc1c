"""Steps that work out a value from one row, as terms. Each takes only the types that tests have."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from joinbench_accelerator.dask.query.translated import known
from joinbench_accelerator.frames.cpu.arrow_tables import dtype_of
from joinbench_accelerator.plan.terms import (
    EXACT_IN_FLOATS,
    FLAGS,
    INTEGERS,
    LARGEST_SUMMED,
    NULLABLE_FLAGS,
    NULLABLE_INTEGERS,
    TEXTS,
    TIMES,
    TYPES,
    UNSURE,
    WHOLE,
    Term,
    Unsupported,
    call,
    cast,
    literal,
)

NUMBERS = (*WHOLE, "float64")
_TRUE, _FALSE = literal(True, "bool"), literal(False, "bool")
_PLAIN_PATTERN = re.compile(r"(?:[A-Za-z0-9 _#,:;/@%-]|\.[*+]?)+")
"""Python, Arrow and Polars all read such a regular expression alike."""
_TIME_PARTS = {
    name: name for name in ("year", "month", "day", "hour", "minute", "second", "quarter")
}
_TIME_PARTS |= dict.fromkeys(("dayofweek", "day_of_week", "weekday"), "weekday")
_TIME_PARTS |= dict.fromkeys(("dayofyear", "day_of_year"), "ordinal_day")
_IN_PANDAS = {
    "str": (
        *("lower", "upper", "title", "capitalize", "strip", "lstrip", "rstrip", "replace", "zfill"),
        *("contains", "match", "fullmatch", "startswith", "endswith", "slice", "removeprefix"),
        *("removesuffix", "isdigit", "isalpha"),
    ),
    "dt": ("floor", "ceil", "normalize"),
}
"""pandas' own code is run on the column for these, with no change to the rest of the row."""


def constant(value: Any, like: str) -> Term:
    """One of the user's, as it meets a column of that type."""
    if like in TIMES:
        return _time(value, like)
    if like in TEXTS and type(value) in (str, np.str_) and _is_encodable(value):
        return literal(str(value), like)
    if like in FLAGS and type(value) in (bool, np.bool_):
        return literal(bool(value), "bool")
    if like in (*NUMBERS, UNSURE, "bool"):
        if type(value) in (int, np.int64, np.int32) and abs(int(value)) < 2**63:
            return literal(int(value), "int64")
        if type(value) in (float, np.float64) and not (np.isnan(value) and like != "float64"):
            term = literal(None if np.isnan(value) else float(value), "float64")
            return replace(term, is_unbounded=bool(abs(value) > LARGEST_SUMMED))
    raise Unsupported(f"it meets {like} with {type(value).__name__} {value!r:.40}")


def assigned(value: Any, type: str | None) -> Term:
    """As a whole column."""
    if type not in ("int64", "float64", "bool", *TEXTS):
        raise Unsupported(f"it assigns {value!r:.40}")
    return cast(constant(value, type), type)


def _is_encodable(text: str) -> bool:
    return not re.search("[\ud800-\udfff\0]", text)


def _time(value: Any, like: str) -> Term:
    if isinstance(value, datetime | np.datetime64 | str):
        try:
            time = pd.Timestamp(value)
            exact = time.as_unit(np.datetime_data(like)[0], round_ok=False)
        except (ValueError, OverflowError, AttributeError):
            exact = None
        is_relative = isinstance(value, str) and not value[:4].isdigit()
        if exact is not None and exact is not pd.NaT and exact.tz is None and not is_relative:
            return literal(int(exact.to_datetime64().view(np.int64)), like)
    raise Unsupported(f"it meets {like} with {value!r:.40}")


def arithmetic(function: str, type: str | None, left: Term, right: Term) -> Term:
    for term in (left, right):
        known(term, "does arithmetic on", (*NUMBERS, "bool"))
    if type not in NUMBERS or type == "int64[pyarrow]" or left.type == right.type == "bool":
        raise Unsupported(f"it does arithmetic that gives {type or 'another type'}")
    if function in ("floordiv", "mod"):
        # Dividing by 0 changes a partition's type, and the rules for floats differ.
        if type == "float64" or right.function != "literal" or right.value <= 0:
            raise Unsupported("it divides floats, or not by a positive constant")
    elif function == "divide" and type != "float64":
        raise Unsupported(f"it does arithmetic that gives {type}")
    has_zero = any(term.function == "literal" and term.value == 0 for term in (left, right))
    if has_zero and type == "float64" and function in ("add", "sub"):
        # Polars skips the sum, and so may give a zero the other sign.
        raise Unsupported("it adds floats to a constant 0")
    result = call(function, type, cast(left, type), cast(right, type))
    may_divide_by_zero = function == "divide" and not (right.function == "literal" and right.value)
    return replace(result, is_unbounded=True) if may_divide_by_zero else result


def divided(left: Term, right: Term) -> Term:
    return call("divide", "float64", cast(left, "float64"), cast(right, "float64"))


def unary(function: str, term: Term) -> Term:
    if function == "invert":
        return call(function, known(term, "inverts", FLAGS).type, term)
    signed = [type for type in NUMBERS if type[0] != "u" and type != "int64[pyarrow]"]
    return call(function, known(term, "does arithmetic on", signed).type, term)


def rounded(term: Term, decimals: Any) -> Term:
    if type(decimals) is not int or (decimals < 0 and term.type != "float64"):
        raise Unsupported(f"it rounds to {decimals!r} places")
    if known(term, "does arithmetic on", NUMBERS).type != "float64":
        return term
    return call("round", term.type, term, value=decimals)


def compared(function: str, type: str | None, left: Term, right: Term) -> Term:
    types = {known(term, "compares", (*TYPES, UNSURE)).type for term in (left, right)}
    if types <= {*NUMBERS, UNSURE} and not {"float64", "int64[pyarrow]"} <= types:
        common = "float64" if "float64" in types else "int64"
        has_nan = any(term.type in ("float64", UNSURE) and term.has_nulls for term in (left, right))
        if has_nan and types & set(NULLABLE_INTEGERS):
            raise Unsupported("it compares NaN with a nullable type")
        left, right = cast(left, common), cast(right, common)
    elif len(types) > 1 or types <= {"float32", *NULLABLE_FLAGS}:
        raise Unsupported(f"it compares {left.type} with {right.type}")
    if type not in FLAGS:
        raise Unsupported("its result is not a flag")
    result = call(function, type, left, right)
    return filled(result, literal(function == "ne", "bool")) if type == "bool" else result


def logical(function: str, type: str | None, left: Term, right: Term) -> Term:
    for term in (left, right):
        known(term, "does logic on", FLAGS)
    if type not in FLAGS:
        raise Unsupported("its result is not a flag")
    return call(function, type, left, right)


def filled(term: Term, other: Term) -> Term:
    if not term.has_nulls:
        return term
    return call("fill", term.type, term, other, has_nulls=other.has_nulls)


def fillna(term: Term, value: Any) -> Term:
    return filled(term, fitting(constant(value, known(term, "fills", (*TYPES, UNSURE)).type), term))


def fitting(value: Term, term: Term) -> Term:
    """A value that can be put in that column with no change to its type."""
    if value.type == term.type or (term.type in FLAGS and value.type == "bool"):
        return value
    if value.function == "literal" and value.type == "int64" and term.type != "bool":
        dtype = dtype_of("int64" if term.type in (UNSURE, "float64") else term.type)
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        if limits.min <= value.value <= limits.max and abs(value.value) < EXACT_IN_FLOATS:
            return literal(float(value.value) if term.type == "float64" else value.value, term.type)
    raise Unsupported(f"it puts {value.type} in a column of {term.type}")


def is_null(term: Term) -> Term:
    known(term, "looks for nulls in", (*TYPES, UNSURE))
    return call("is_null", "bool", term, has_nulls=False)


def not_null(term: Term) -> Term:
    return call("invert", "bool", is_null(term))


def chosen(test: Term, term: Term, other: Term, is_mask: bool) -> Term:
    """`where`, or `mask`."""
    if known(test, "chooses by", FLAGS).has_nulls and (is_mask or test.type != "boolean"):
        test = filled(test, _TRUE if is_mask else _FALSE)
    other = fitting(known(other, "chooses from"), known(term, "chooses from"))
    pair = (other, term) if is_mask else (term, other)
    return call("where", term.type, test, *pair, has_nulls=term.has_nulls or other.has_nulls)


def converted(term: Term, type: str | None) -> Term:
    if known(term, "converts", (*TYPES, UNSURE)).type == type:
        return term
    is_whole = term.type in (*WHOLE, UNSURE, *FLAGS)
    if type == "float64" and (is_whole or term.type == "float32"):
        return cast(term, type)
    is_wider = type == "int64" or (type in INTEGERS and term.type in FLAGS)
    if type and is_whole and is_wider and not term.has_nulls:
        return cast(term, type)
    raise Unsupported(
        f"it converts {term.type}{' with nulls' * term.has_nulls} to {type or 'another type'}"
    )


def is_in(term: Term, type: str | None, values: Any) -> Term:
    known(term, "looks up", (*NUMBERS, UNSURE, *TEXTS))
    if type not in ("bool", "boolean") or not isinstance(
        values, np.ndarray | pd.Series | pd.Index | list | tuple | set
    ):
        raise Unsupported("it looks up values that are not a list")
    if isinstance(values, list | tuple | set) or term.type in TEXTS:
        constants = [constant(value, term.type) for value in values]
        kinds = {each.type for each in constants}
        if len(kinds) > 1 or any(each.has_nulls for each in constants):
            raise Unsupported("it looks up nulls, or values of several types")
        dtype = object if term.type in TEXTS else np.dtype(kinds.pop() if kinds else "int64")
        values = np.array(sorted(each.value for each in constants), dtype)
    values = np.asarray(values)
    if term.type not in TEXTS:
        if (
            values.ndim != 1
            or values.dtype.name not in (*INTEGERS, "float64")
            or pd.isna(values).any()
        ):
            raise Unsupported(f"it looks up nulls, or values of {values.dtype}")
        if values.dtype.kind == "f" and term.type != "float64" and len(values):
            raise Unsupported("it looks up floats among integers")
        common = "float64" if term.type == "float64" else "int64"
        term, values = cast(term, common), values.astype(common)
    return filled(call("is_in", type, term, value=values, has_nulls=term.has_nulls), _FALSE)


def time_part(term: Term, name: str) -> Term:
    if name not in _TIME_PARTS:
        raise Unsupported("it is not on the list of those that are tested")
    type = UNSURE if known(term, "takes a part of", TIMES).has_nulls else "int32"
    return call("time_part", type, term, value=_TIME_PARTS[name])


def by_accessor(
    term: Term,
    type: str | None,
    accessor: str,
    name: str,
    given: Sequence[Any],
    options: dict[str, Any],
) -> Term:
    known(term, "works on", TEXTS if accessor == "str" else TIMES)
    if (accessor, name, term.type) == ("str", "len", "string") and type == "Int64":
        return call("length", type, term)
    if (accessor, name) == ("str", "len"):
        return call("length", UNSURE if term.has_nulls else "int64", term)
    if name == "__getitem__" and isinstance(cut := given[0], slice) and cut.step is None:
        name, given = "slice", (cut.start, cut.stop)
    is_plain = all(
        value is None
        or isinstance(value, bool | int)
        or (isinstance(value, str) and _is_encodable(value))
        for value in (*given, *options.values())
    )
    if name not in _IN_PANDAS.get(accessor, ()) or not is_plain or type not in (term.type, *FLAGS):
        raise Unsupported("it is not on the list of those that are tested, with these arguments")
    if type == "bool" and options.get("na", False) not in (False, True):
        raise Unsupported("it gives objects")
    try:
        native = _NATIVE[name](*given, **options) if name in _NATIVE else None
    except TypeError:
        native = None
    if not native:
        value = accessor, name, tuple(given), options
        return call(
            "accessor", type, term, value=value, has_nulls=term.has_nulls and type != "bool"
        )
    result = call(native[0], type, term, value=native[1])
    return filled(result, _FALSE) if type == "bool" else result


def _contains(pat: str, *, regex: bool = True) -> tuple[str, str] | None:
    if not regex:
        return "contains", pat
    return ("matches", pat) if all(map(_PLAIN_PATTERN.fullmatch, pat.split("|"))) else None


def _slice(start: int | None = None, stop: int | None = None) -> tuple[str, Any] | None:
    start = start or 0
    if start < 0 or start > 2**30 or (stop is not None and not start <= stop < 2**30):
        return None
    return "slice", (start, None if stop is None else stop - start)


_NATIVE: dict[str, Callable[..., tuple[str, Any] | None]] = {
    "startswith": lambda pat: ("startswith", pat),
    "endswith": lambda pat: ("endswith", pat),
    "contains": _contains,
    "slice": _slice,
}
