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
    """Python's name for it, such as `utf-16` for Excel's Unicode text, or `cp1252`. It is never
    detected. Unset: UTF-8."""
    names: Names = ()
    """The columns, in order, of files that have no header. A first line with these names is
    skipped."""
    separator: Separator | None = None
    """What stands between cells. A space is never assumed."""
    quoting: Quoting | None = None
    """How a quote within a cell is written. `double` doubles it, as Excel and pandas do.
    `backslash` is Spark's way, and escapes backslashes too. `backslash-quotes` is that of R's
    `write.table`. `none` is for Hive, dbgen and plain TSV, and `postgres` for `COPY` as text."""
    spaces: Literal["trim", "keep"] | None = None
    """What to do with spaces around text that has no quotes."""
    nulls: Words = ()
    """Words that are null in every column, such as `[NA, "-"]`."""
    decimal: Mark | None = None
    """The decimal mark."""
    dates: DateOrder | None = None
    """The order of the day, the month and the year."""
    text: Names = ()
    """Columns to keep as they are written."""


class FilesSpec(Section):
    left: Location | None = None
    """A Parquet or CSV file, a folder, a glob or an fsspec URL."""
    right: Location | None = None
    """The other table."""
    # A field named `keys` would break dict(model), which Prefect calls on every parameter.
    on: Names = Field(default=(), alias="keys")
    """The columns to join on."""
    columns: Names | None = None
    """The columns to read beside the keys, from whichever table has them. No value in the others
    can stop the run. Unset: all."""
    left_keys: Names = ()
    """With `right_keys`, in place of `keys`, where the tables name them differently."""
    right_keys: Names = ()
    """They are paired with `left_keys` in order, and take their names. So the result has one column
    for each pair, as with SQL's `USING`."""
    left_format: FormatSpec = FormatSpec()
    right_format: FormatSpec = FormatSpec()
