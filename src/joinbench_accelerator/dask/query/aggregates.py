"""pandas' aggregates, from those that the engine has, by the formulas that Dask uses."""

from dataclasses import replace

from joinbench_accelerator.dask.query.translated import known
from joinbench_accelerator.dask.query.values import divided, filled
from joinbench_accelerator.plan.terms import (
    FLAGS,
    INTEGERS,
    TEXTS,
    TIMES,
    TYPES,
    UNSURE,
    WHOLE,
    Term,
    Unsupported,
    call,
    cast,
    column,
    literal,
    may_be_infinite,
    passed,
)

_ONE = literal(1, "int64")
_SUMMED = (*WHOLE, *FLAGS, "float64")
SIZE = column(("sum", _ONE), "int64", False)


def carried(function: str, term: Term) -> Term:
    """A group's key, or a term of its first row."""
    if term.function in ("literal", "unavailable"):
        return term
    return passed((function, term), term)


def least(number: Term) -> Term:
    return number if not number.bits else column(("min", number), "int64", False, number.bits)


def aggregated(function: str, term: Term, declared: str | None, is_grouped: bool) -> Term:
    """`declared` is Dask's type for it."""
    if function == "size":
        result = SIZE
    elif function == "count":
        result = _count(known(term, "counts", (*TYPES, UNSURE)))
    elif function == "nunique":
        result = column((function, known(term, "counts", (*TYPES, UNSURE))), "int64", False)
    elif function == "sum":
        # pandas gives a group's sum the narrow type again if every sum fits it.
        wide = ("int64", "Int64", "float64", *FLAGS)
        result = _sum(known(term, "sums", wide if is_grouped else _SUMMED))
        if term.type.startswith("uint") or term.type.endswith("[pyarrow]"):
            raise Unsupported(f"it sums {term.type}")
    elif function in ("min", "max"):
        return _extreme(function, term, is_grouped)
    elif function == "mean":
        known(term, "averages", (*INTEGERS, "bool", "float64", UNSURE))
        result = divided(_sum(term), _count(term))
    elif function == "median":
        known(term, "takes the median of", (*INTEGERS, "float64", UNSURE))
        result = column((function, cast(_finite(term), "float64")), "float64", True)
    else:
        raise Unsupported(f"{function} is not on the list of aggregates that are tested")
    if not is_grouped or declared == result.type:
        return result
    if declared in ("Int64", "int64[pyarrow]") and result.type == "int64":
        return cast(result, declared)
    raise Unsupported(f"Dask declares another type for the {function} of {term.type}")


def variance(term: Term, ddof: int, is_clipped: bool) -> Term:
    known(term, "takes the variance of", ("int64", "float64"))
    total, count = _sum(term), _count(term)
    squares = cast(_sum(call("mul", term.type, term, term)), "float64")
    spread = call("sub", "float64", squares, divided(call("mul", total.type, total, total), count))
    freedom = call("sub", "int64", count, literal(ddof, "int64"))
    is_defined = call("gt", "bool", freedom, literal(0, "int64"))
    result = call(
        "where", "float64", is_defined, divided(spread, freedom), literal(None, "float64")
    )
    if not is_clipped:
        return result
    zero = literal(0.0, "float64")
    is_negative = filled(call("lt", "bool", result, zero), literal(False, "bool"))
    return call("where", "float64", is_negative, zero, result)


def _count(term: Term) -> Term:
    return column(("count", term), "int64", False) if term.has_nulls else SIZE


def _finite(term: Term) -> Term:
    """Dask drops a partition's sum where infinities of both signs have made it NaN."""
    if may_be_infinite(term):
        raise Unsupported("it adds up floats that may be infinite")
    return term


def _sum(term: Term) -> Term:
    type = "float64" if term.type in ("float64", UNSURE) else "int64"
    return column(("sum", cast(_finite(term), type)), type, type == "float64")


def _extreme(function: str, term: Term, is_grouped: bool) -> Term:
    if is_grouped:
        known(term, "takes the extreme of", (*WHOLE, "bool", "float32", "float64", *TEXTS, *TIMES))
        return replace(passed((function, term), term), bits=None)
    known(term, "takes the extreme of", (*INTEGERS, UNSURE, "float64"))
    # An empty partition gives NaN, and so makes a float of the result.
    if term.type == "float64":
        return passed((function, term), term, True)
    return column((function, cast(term, "int64")), UNSURE, True)
