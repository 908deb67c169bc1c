"""The section `workload.files`: the user's own tables."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from joinbench.spec.section import Section
from joinbench.spec.units import Location, Names
from joinbench.workloads.join.files.options import SEPARATORS, DateOrder, DecimalMark, Quoting


def _by_name(marks: dict[str, str]) -> BeforeValidator:
    """Take the character itself for its name."""
    names = {mark: name for name, mark in marks.items()}
    return BeforeValidator(
        lambda given: names.get(given, given) if isinstance(given, str) else given
    )


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("use Python's name for an encoding, such as utf-16 or cp1252") from None
    return name


Encoding = Annotated[str, AfterValidator(_text_encoding)]
Separator = Annotated[
    Literal["comma", "semicolon", "tab", "bar", "ctrl-a", "space"], _by_name(SEPARATORS)
]
Words = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: re.split(", *", given) if isinstance(given, str) else given),
]
Mark = Annotated[DecimalMark, _by_name({"point": ".", "comma": ","})]


class FormatSpec(Section):
    """How a table's text is written. Each key is needed only if the files leave it in doubt."""

    encoding: Encoding | None = None
    """Such as utf-16 or cp1252. Unset: UTF-8."""
    names: Names = ()
    """The columns, in order, of files that have no header."""
    separator: Separator | None = None
    quoting: Quoting | None = None
    spaces: Literal["trim", "keep"] | None = None
    """What to do with spaces around text that has no quotes."""
    nulls: Words = ()
    """Words that are null in every column."""
    decimal: Mark | None = None
    dates: DateOrder | None = None
    text: Names = ()
    """Columns to keep as they are written."""


class FilesSpec(Section):
    left: Location | None = None
    """A Parquet or CSV file, a folder, a glob or an fsspec URL."""
    right: Location | None = None
    # A field named `keys` would break dict(model), which Prefect calls on every parameter.
    on: Names = Field(default=(), alias="keys")
    """The columns to join on."""
    columns: Names | None = None
    """Those to read beside the keys, from whichever table has them. Unset: all."""
    left_keys: Names = ()
    """With `right_keys`, in place of `keys`, where the tables name them differently."""
    right_keys: Names = ()
    left_format: FormatSpec = FormatSpec()
    right_format: FormatSpec = FormatSpec()
