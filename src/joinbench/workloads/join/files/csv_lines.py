"""On which line of a CSV file something stands. Arrow counts no lines, so these read it again."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from fsspec import AbstractFileSystem

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.parts import CsvPart
from joinbench.workloads.join.files.quoting import (
    GUARD,
    INSIDE_QUOTES,
    MAX_ROW_BYTES,
    MisplacedQuote,
    blocks,
    requoted,
)
from joinbench.workloads.join.files.stated import Stated

if TYPE_CHECKING:
    from _csv import Reader

_TOO_LONG = "is longer than the limit of 1 MiB."


def check_lines(fs: AbstractFileSystem, part: CsvPart, stated: Stated) -> None:
    """Raise for the first malformed line."""
    width = len(part.header) - part.has_spare_cell
    for line, row in _rows(fs, part, stated):
        cells = len(row) - (part.has_spare_cell and not "".join(row[-1:]).strip())
        if (cells != width or len(row) != len(part.header)) and any(map(str.strip, row)):
            expected = f"{stated.section}.names" if stated.names else "the header"
            raise BadInput(
                f"{part.path}, line {line}, has {cells} cell{'s' * (cells > 1)} where {expected} "
                f"has {width}{' and a separator ends each row' * part.has_spare_cell}. Complete or "
                f"remove the row, and quote any cell that holds {part.separator!r}."
            )
        if sum(map(len, row)) > MAX_ROW_BYTES:
            raise BadInput(f"{part.path}, line {line}, {_TOO_LONG}")


def line_of(
    fs: AbstractFileSystem, part: CsvPart, column: int, value: str, stated: Stated
) -> int | None:
    for line, row in _rows(fs, part, stated):
        if column < len(row) and value in (row[column], row[column].strip(f"{GUARD} \t")):
            return line
    return None


def first_line(fs: AbstractFileSystem, part: CsvPart, pattern: bytes) -> tuple[int, str]:
    """The number and text of the first line that has the pattern, or else of the first row."""
    with part.body(fs) as stream:
        lines = enumerate(_lines(blocks(stream)), part.header_lines + 1)
        found = ((number, shown(line)) for number, line in lines if re.search(pattern, line))
        return next(found, (part.header_lines + 1, "a cell of several lines"))


def shown(line: bytes) -> str:
    """As written: `repr` would double the backslashes that are in question."""
    text = "".join(c if c.isprintable() else " " for c in line.decode(errors="replace")[:200])
    return f"`{text.strip()}`"


def decoded(line: bytes, number: int, path: str) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(
            f"{path}, line {number}, is not UTF-8 text. Save it as CSV UTF-8, or as Parquet."
        ) from None


def reader(lines: Iterable[str], separator: str, *, has_quotes: bool = True) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
    )


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    return (line for chunk in chunks for line in chunk.splitlines(keepends=True))


def _rows(
    fs: AbstractFileSystem, part: CsvPart, stated: Stated
) -> Iterator[tuple[int, Sequence[str]]]:
    line = first = part.header_lines + 1
    has_quotes = part.quoting in INSIDE_QUOTES
    with part.body(fs) as stream:
        chunks = blocks(stream)
        chunks = requoted(chunks, part.separator, part.quoting) if has_quotes else chunks
        lines = (decoded(text, n, part.path) for n, text in enumerate(_lines(chunks), first))
        rows = reader(lines, part.separator, has_quotes=has_quotes)
        try:
            for row in rows:
                yield line, row
                line = first + rows.line_num
        except csv.Error:
            raise BadInput(f"{part.path}, line {line}, {_TOO_LONG}") from None
        except MisplacedQuote as error:
            if b'"' not in error.args[0]:
                raise BadInput(f"{part.path}, line {line}, {_TOO_LONG}") from None
            raise BadInput(
                f"{part.path}, line {line}, has a quote that is not closed at the end of its cell, "
                f"or within the limit of 1 MiB: {shown(error.args[0])}. Mend the row, or set "
                f'{stated.section}.quoting: to double if a quote within quotes is written "", to '
                'backslash if it is \\", or to none if quotes are ordinary characters.'
            ) from None
