"""The types of a spec's values, each read as people write it."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Any, Literal, get_args, get_origin

from dask.utils import parse_timedelta
from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from joinbench.common.secrets import has_credentials, secrets_in
from joinbench.common.sizes import parse_size

MOST_LABELS = 32
_NUMBER = r"\d[\d_]*(\.\d*)?([eE][+-]?\d{1,2})?"


def _count(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch(rf"[+-]?{_NUMBER}", text) or Decimal(text) != int(Decimal(text)):
        raise ValueError("write a whole number, such as 2000000, 2_000_000 or 2e6")
    if re.fullmatch(r"\d{1,3}\.000", text):
        raise ValueError("that could mean units or thousands: write it without the dot")
    return int(Decimal(text))


class _Ambiguous(ValueError):
    """It can be read in two ways."""


def _with_unit(parse: Callable[[str], float], example: str) -> BeforeValidator:
    def read(value: object) -> float:
        # A stored spec holds plain bytes and seconds.
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            return value
        try:
            return parse(str(value).strip())
        except _Ambiguous:
            raise
        except (KeyError, ValueError):
            raise ValueError(f"write a number and a unit, such as {example}") from None

    return BeforeValidator(read)


def _seconds(text: str) -> float:
    if not re.fullmatch(rf"{_NUMBER}\s*[a-zA-Z]*", text):
        raise ValueError(text)
    return parse_timedelta(text)


def _at_least_a_mib(size_bytes: int) -> int:
    if size_bytes < 2**20:
        raise ValueError("that is under 1 MiB. Give a unit, such as 4GiB")
    return size_bytes


def parse_rate(text: str) -> float:
    # Links are rated in bits, and Dask would read 10Gb, 10gb and 10G as ten gigabytes.
    rate = text.removesuffix("/s")
    if bits := re.fullmatch(r"(.*?)(bits?|bps)", rate):
        return parse_size(f"{bits[1]}B") / 8
    rate_bytes = parse_size(rate := re.sub("Bps$", "B", rate))
    # A stored spec holds plain bytes.
    if rate.endswith("B") or (rate[-1].isdigit() and rate_bytes >= 2**20):
        return rate_bytes
    raise _Ambiguous("bits or bytes? Write the unit as one of them, such as 10Gbit/s or 10GB/s")


def unit_of(text: str) -> str:
    """What follows the number."""
    return re.sub(r"^[\d\s._]*([eE][+-]?\d+)?", "", text).strip()


def parse_share(value: object) -> float:
    """A bare 5 is refused, since it could be meant as 5%."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d+)?\s*(%?)", str(value).strip())
    share = float(found[0].rstrip("%")) / (100 if found[3] else 1) if found else 0
    if not 0 < share < 1:
        raise ValueError("write a share above 0 and under 100%, such as 5% or 0.05")
    return share


def listed(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def distinct(names: tuple[Any, ...]) -> tuple[Any, ...]:
    if repeated := sorted({str(name) for name in names if names.count(name) > 1}):
        raise ValueError(f"{', '.join(repeated)} is listed twice")
    return names


def _printable(text: str) -> str:
    if any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in text):
        raise ValueError("use one line of text, without control characters")
    return text


def _requirements(given: object) -> object:
    """A comma may also stand between the bounds of one version."""
    return (
        re.split(r",\s*(?=[A-Za-z])(?![^\[]*\])", given) if isinstance(given, str) else given or ()
    )


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError("write a requirement as pip takes it, such as dask==2026.7.1") from None
    return text


def _as_labels(given: object) -> object:
    """From Python or JSON, a value may be a number."""
    if not isinstance(given, dict):
        return given or {}
    if len(given) > MOST_LABELS:
        raise ValueError(f"give at most {MOST_LABELS} labels")
    for name in given:
        if not (isinstance(name, str) and re.fullmatch("[A-Za-z_][A-Za-z0-9_-]{0,62}", name)):
            raise ValueError(
                "a label's name is up to 63 letters, digits, _ and -, and starts with a letter"
            )
    return {
        name: json.dumps(value) if isinstance(value, int | float) else value
        for name, value in given.items()
        if value not in (None, "")
    }


def _no_credentials(url: str) -> str:
    if has_credentials(url):
        raise SecretInSpec(
            "a URL in a spec is stored, so it cannot hold a password, user name or query. "
            "Give credentials in fsspec's or Dask's configuration"
        )
    return url


def no_secret(remedy: str = "Leave it out") -> AfterValidator:
    def check(value: Any) -> Any:
        if found := secrets_in(value):
            raise SecretInSpec(
                f"a spec is stored and shown in Prefect, and {found[0]} looks like a secret"
                f"{f', as does {more}' if (more := ', '.join(found[1:])) else ''}. {remedy}"
            )
        return value

    return AfterValidator(check)


@dataclass(frozen=True, eq=False)
class _OneOf:
    known: Collection[str]

    def __call__(self, value: str | tuple[str, ...]) -> str | tuple[str, ...]:
        for name in (value,) if isinstance(value, str) else value:
            if name not in self.known:
                nearest = get_close_matches(name.lower(), self.known, n=1)
                guess = f"did you mean {nearest[0]}? " if nearest else ""
                raise ValueError(f"{guess}Choose from {', '.join(self.known)}")
        return value


def one_of(known: Collection[str]) -> AfterValidator:
    return AfterValidator(_OneOf(known))


def choices_of(kind: Any) -> list[str]:
    """The fixed words that a type takes, if any."""
    if isinstance(kind, AfterValidator):
        return list(kind.func.known) if isinstance(kind.func, _OneOf) else []
    if get_origin(kind) is Literal:
        return [word for word in get_args(kind) if isinstance(word, str)]
    return [word for part in get_args(kind) for word in choices_of(part)]


class Unquoted(str):
    """A YAML scalar that was written without quotes, and so may be a number or a truth value."""


def _typed(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    is_literal = re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d*[1-9]|\.0)?|true|false", value.lower())
    return json.loads(value.lower()) if is_literal else str(value)


class SecretInSpec(ValueError):
    """A fault whose value must not be repeated in the message."""


Count = Annotated[int, BeforeValidator(_count)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, BeforeValidator(parse_share)]
Bytes = Annotated[int, _with_unit(parse_size, "4GiB or 500MB")]
Memory = Annotated[Bytes, AfterValidator(_at_least_a_mib)]
Seconds = Annotated[float, _with_unit(_seconds, "90s, 5m or 2h"), Field(gt=0, le=30 * 86400)]
BytesPerSecond = Annotated[float, _with_unit(parse_rate, "2GiB/s"), Field(gt=0)]
Label = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable), no_secret()]
Labels = Annotated[dict[str, Label], BeforeValidator(_as_labels), no_secret()]
Names = Annotated[tuple[Label, ...], BeforeValidator(listed), AfterValidator(distinct)]
Requirements = Annotated[
    tuple[Annotated[Label, AfterValidator(_requirement)], ...], BeforeValidator(_requirements)
]
Location = Annotated[
    str, Field(min_length=1), AfterValidator(_no_credentials), AfterValidator(_printable)
]
NULL_IS_EMPTY = BeforeValidator(lambda given: given or {})
PassedOn = Annotated[dict[str, JsonValue], BeforeValidator(_typed), NULL_IS_EMPTY]
"""Another program's keys. Unquoted numbers and truth values are typed; `1:00:00` stays text."""
