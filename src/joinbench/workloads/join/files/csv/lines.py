"""On which line of a CSV file something stands. Arrow counts no lines, so these read it again."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from fsspec import AbstractFileSystem

from joinbench.common.errors import BadInput
from joinbench.common.words import count
from joinbench.workloads.join.files.csv import quoting
from joinbench.workloads.join.files.csv.reader import CsvFile, wrong_encoding
from joinbench.workloads.join.files.options import FormatOptions

_TOO_LONG = "is longer than the limit of 1 MiB."


def check_lines(fs: AbstractFileSystem, file: CsvFile) -> None:
    """Raise for the first malformed line."""
    width = len(file.header) - file.trailing_separator
    for line, row in _rows(fs, file):
        cells = len(row) - (file.trailing_separator and not "".join(row[-1:]).strip())
        if (cells != width or len(row) != len(file.header)) and any(map(str.strip, row)):
            expected = f"{file.options.section}.names" if file.options.names else "the header"
            raise BadInput(
                f"{file.path}, line {line}, has {count(cells, 'cell')} where {expected} has "
                f"{width}{' and a separator ends each row' * file.trailing_separator}. Complete or "
                f"remove the row, and quote any cell that holds {file.separator!r}."
            )
        if sum(map(len, row)) > quoting.MAX_ROW_BYTES:
            raise BadInput(f"{file.path}, line {line}, {_TOO_LONG}")


def line_of(fs: AbstractFileSystem, file: CsvFile, column: int, value: str) -> int | None:
    for line, row in _rows(fs, file):
        if column < len(row) and value in (row[column], row[column].strip(f"{quoting.GUARD} \t")):
            return line
    return None


def first_line(fs: AbstractFileSystem, file: CsvFile, pattern: bytes) -> tuple[int, str]:
    """The number and text of the first line that has the pattern, or else of the first row."""
    with file.body(fs) as stream:
        for number, line in enumerate(_lines(quoting.blocks(stream)), file.header_lines + 1):
            if re.search(pattern, line):
                return number, shown(line.decode(errors="replace"))
    return file.header_lines + 1, "a cell of several lines"


def is_a_row_to_a_line(fs: AbstractFileSystem, file: CsvFile) -> bool:
    """Whether every line has the header's cells if quotes are ordinary characters.

    Not if the lines with quotes end in different ways: Excel has LF in a cell and CRLF after it.
    """
    separator, ends = file.separator.encode(), set[bytes]()
    with file.body(fs) as stream:
        for line in _lines(quoting.blocks(stream)):
            if line.count(separator) != len(file.header) - 1 and line.strip(separator + b" \t\r\n"):
                return False
            if b'"' in line:
                ends.add(line[len(line.rstrip(b"\r\n")) :])
    return len(ends - {b""}) <= 1


def shown(line: str) -> str:
    """As written: `repr` would double the backslashes that are in question."""
    return f"`{''.join(c if c.isprintable() else ' ' for c in line[:200]).strip()}`"


def decoded(line: bytes, number: int, path: str, options: FormatOptions) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise wrong_encoding(f"{path}, line {number},", options) from None


def allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), quoting.MAX_ROW_BYTES))


def _lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    return (line for block in blocks for line in block.splitlines(keepends=True))


def _rows(fs: AbstractFileSystem, file: CsvFile) -> Iterator[tuple[int, Sequence[str]]]:
    allow_long_cells()
    line = first = file.header_lines + 1
    has_quotes = file.quoting in quoting.INSIDE_QUOTES
    with file.body(fs) as stream:
        blocks = quoting.blocks(stream)
        blocks = quoting.requoted(blocks, file.separator, file.quoting) if has_quotes else blocks
        rows = csv.reader(
            (
                decoded(text, at, file.path, file.options)
                for at, text in enumerate(_lines(blocks), first)
            ),
            delimiter=file.separator,
            quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
            skipinitialspace=file.separator != " ",
        )
        try:
            for row in rows:
                yield line, row
                line = first + rows.line_num
        except (csv.Error, quoting.MisplacedQuote) as error:
            if isinstance(error, csv.Error) or '"' not in str(error):
                raise BadInput(f"{file.path}, line {line}, {_TOO_LONG}") from None
            raise BadInput(
                f"{file.path}, line {line}, has a quote that is not closed at the end of its cell, "
                f"or within the limit of 1 MiB: {shown(str(error))}. Mend the row, or set "
                f"{file.options.section}.quoting: to double if a quote within quotes is written "
                '"", to backslash if it is \\", or to none if quotes are ordinary characters.'
            ) from None
