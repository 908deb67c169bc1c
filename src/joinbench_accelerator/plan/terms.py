"""Terms: what a query works out for each row, with the type that pandas would give it.

A missing value is always a null here, whether pandas holds it as NaN, NaT or NA.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from math import inf, prod
from typing import Any

import numpy as np

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
NULLABLE_INTEGERS = ("Int8", "Int16", "Int32", "Int64", "int64[pyarrow]")
NULLABLE_FLAGS = ("boolean", "bool[pyarrow]")
FLAGS = ("bool", *NULLABLE_FLAGS)
TEXTS = ("str", "string")
TIMES = ("datetime64[ms]", "datetime64[us]", "datetime64[ns]")
WHOLE = (*INTEGERS, *NULLABLE_INTEGERS)
TYPES = (*WHOLE, *FLAGS, *TEXTS, *TIMES, "float32", "float64")
UNSURE = "integers or floats"
"""Integers, which pandas holds as floats in those partitions where one is missing."""
LARGEST_SUMMED = 1e100
EXACT_IN_FLOATS = 2**53
_LARGEST_TERM = 1000
_WORD_BITS = 63
_TEXT_BYTES = 64
"""A guess at one string, where no file tells."""


class Unsupported(Exception):
    """Its text ends the sentence "This step stays with Dask, as ..."."""


def digest(*parts: Any) -> str:
    """Of terms, operators and plain values, whose `repr` tells them apart."""
    return blake2b(repr(parts).encode(errors="surrogatepass"), digest_size=12).hexdigest()


class KnownByName:
    """Its name is a digest of all that makes it what it is."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KnownByName) and self.name == other.name


@dataclass(frozen=True, eq=False, repr=False)
class Term(KnownByName):
    function: str
    arguments: tuple["Term", ...]
    type: str
    has_nulls: bool
    value: Any = None
    """A literal's, or the function's options."""
    source: Any = None
    """Of a column: what its operator is to put in it. It never reaches a worker."""
    bits: int | None = None
    """Of a number that orders rows. It is never negative."""
    distinct: float = inf
    """Of a column: about the most values that it can have."""
    text_bytes: int = _TEXT_BYTES
    is_unbounded: bool = False
    """Whether it may itself bring in an infinity, or a float so large that a sum would make one."""
    name: str = field(init=False)
    size: int = field(init=False)
    """With each argument counted as often as it is used, which is how the engine works it out."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", 1 + sum(argument.size for argument in self.arguments))
        if self.size > _LARGEST_TERM:
            raise Unsupported("its expression is too large")
        value = self.value
        if isinstance(value, np.ndarray):
            value = value.tolist() if value.dtype == object else blake2b(value.tobytes()).digest()
        parts = self.function, self.arguments, self.type, self.has_nulls, value, self.source
        object.__setattr__(self, "name", digest(*parts))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": None}


def column(source: Any, type: str, has_nulls: bool, bits: int | None = None) -> Term:
    return Term("column", (), type, has_nulls, source=source, bits=bits)


def passed(source: Any, term: Term, has_nulls: bool | None = None) -> Term:
    """A column that holds some of a term's values."""
    has_nulls = term.has_nulls if has_nulls is None else has_nulls
    sizes = term.bits, most_groups([term]), term.text_bytes, may_be_infinite(term)
    return Term("column", (), term.type, has_nulls, None, source, *sizes)


def may_be_infinite(term: Term) -> bool:
    if term.type in (*FLAGS, *WHOLE):
        return False
    return term.is_unbounded or any(map(may_be_infinite, term.arguments))


def most_groups(keys: Iterable[Term]) -> float:
    return prod(map(_distinct, keys))


def _distinct(term: Term) -> float:
    if term.function == "column" or term.bits is not None:
        return term.distinct
    if term.function == "time_part":
        return 366
    return 3 if term.type in FLAGS else most_groups(term.arguments)


def literal(value: Any, type: str) -> Term:
    return Term("literal", (), type, value is None, value)


def unavailable(reason: str) -> Term:
    """A query that never needs it can still be taken."""
    return Term("unavailable", (), "unknown", True, reason)


def call(
    function: str, type: str, *arguments: Term, value: Any = None, has_nulls: bool | None = None
) -> Term:
    if has_nulls is None:
        # Arithmetic can make a NaN of two numbers.
        has_nulls = type == "float64" or any(argument.has_nulls for argument in arguments)
    return Term(function, arguments, type, has_nulls, value)


def cast(term: Term, type: str) -> Term:
    return term if term.type == type else call("cast", type, term, has_nulls=term.has_nulls)


ZERO = Term("literal", (), "int64", False, 0, bits=0)


def numbered(function: str, count: int, *arguments: Term, value: Any) -> Term:
    """A number below `count`, such as a partition's."""
    bits = (count - 1).bit_length()
    return Term(function, arguments, "int64", False, value, bits=bits) if bits else ZERO


def dask_hash(keys: Sequence[Term], count: int) -> Term:
    """The partition to which Dask's shuffle sends a row."""
    return numbered("dask_hash", count, *keys, value=count)


def packed(order: Iterable[Term]) -> tuple[Term, ...]:
    """The same order in fewer terms, since short numbers can share a word."""
    words: list[Term] = []
    for term in dict.fromkeys(order):
        if term.bits == 0:
            continue
        if words and words[-1].bits and term.bits and words[-1].bits + term.bits <= _WORD_BITS:
            high = words.pop()
            bits = (high.bits or 0) + term.bits
            term = Term("pack", (high, term), "int64", False, term.bits, bits=bits)
        words.append(term)
    return tuple(words)


def leaves(terms: Iterable[Term]) -> list[Term]:
    """The columns and the scalars that they read."""
    seen: dict[Term, None] = {}
    waiting = list(terms)
    while waiting:
        if (term := waiting.pop()) not in seen:
            if term.function == "unavailable":
                raise Unsupported(term.value)
            seen[term] = None
            waiting += term.arguments
    found = (term for term in seen if term.function in ("column", "scalar"))
    return sorted(found, key=repr)


def columns_of(terms: Iterable[Term]) -> list[Term]:
    return [leaf for leaf in leaves(terms) if leaf.function == "column"]


def replaced(term: Term, replace: Callable[[Term], Term], done: dict[Term, Term]) -> Term:
    """With each of its columns replaced. `done` spares repeated work."""
    if term not in done:
        if term.function == "column":
            done[term] = replace(term)
        elif term.arguments:
            arguments = tuple(replaced(argument, replace, done) for argument in term.arguments)
            parts = term.function, arguments, term.type, term.has_nulls, term.value
            done[term] = Term(*parts, bits=term.bits, is_unbounded=term.is_unbounded)
        else:
            done[term] = term
    return done[term]


def conjuncts(predicate: Term) -> list[Term]:
    if predicate.function != "and":
        return [predicate]
    return [part for argument in predicate.arguments for part in conjuncts(argument)]


def width_bytes(terms: Iterable[Term]) -> int:
    """Of a row, roughly."""
    return max(8, sum(term.text_bytes if term.type in TEXTS else 8 for term in terms))
