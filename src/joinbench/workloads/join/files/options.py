"""What the user says of a table's text, where the files themselves leave it ambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Quoting = Literal["double", "backslash", "backslash-quotes", "none", "postgres"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]
SEPARATORS = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "bar": "|",
    "ctrl-a": "\x01",
    "space": " ",
}


@dataclass(frozen=True)
class FormatOptions:
    """The values of the spec's `FormatSpec`."""

    section: str
    """Its key in the spec, for messages."""
    encoding: str | None = None
    names: Sequence[str] = ()
    separator: str | None = None
    quoting: Quoting | None = None
    spaces: Literal["trim", "keep"] | None = None
    nulls: Sequence[str] = ()
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    text: Sequence[str] = ()
