"""Where a CSV file's table begins, what separates its cells, and what its columns are called."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from zipfile import ZipFile

from fsspec import AbstractFileSystem

from joinbench.common import delimited
from joinbench.common.delimited import CTRL_A, Row, folded
from joinbench.common.errors import BadInput
from joinbench.common.storage import open_file
from joinbench.common.words import count
from joinbench.workloads.join.files.casts import MISSING, NOT_A_NUMBER
from joinbench.workloads.join.files.columns import quoted
from joinbench.workloads.join.files.csv.lines import allow_long_cells, decoded, shown
from joinbench.workloads.join.files.csv.quoting import MAX_ROW_BYTES
from joinbench.workloads.join.files.csv.reader import CsvFile, as_utf8, wrong_encoding
from joinbench.workloads.join.files.options import SEPARATORS, FormatOptions
from joinbench.workloads.join.files.table_file import UNNAMED, suffix_of

HEAD_LINES = 100
_FIGURE = re.compile(r"[-+]?\d[-\d.,:/ T]*")


def read_header(
    fs: AbstractFileSystem, path: str, size_bytes: int, keys: Sequence[str], options: FormatOptions
) -> CsvFile | None:
    """None if the file is empty, without even a header."""
    lines = _head(fs, path, options)
    text = [decoded(line, number, path, options) for number, line in enumerate(lines, 1)]
    # Without its BOM, UTF-16 can be valid UTF-8 in which every other character is NUL.
    if "\0" in "".join(text[:1]):
        raise wrong_encoding(f"{path}, line 1,", options)
    is_empty = not "".join(text).strip(f'{delimited.SEPARATORS}" \r\n')
    if is_empty and len(lines) == HEAD_LINES:
        raise BadInput(f"{path} begins with {HEAD_LINES} empty rows. Remove them.")
    if is_empty or not (header := _header(text, keys, options)):
        return None
    separator = header.separator
    [rows] = delimited.rows_by_separator(text, separator)
    below = [row for row in rows if row.line > header.line]
    if not options.names:
        _refuse_values_as_header(path, header, rows, text, keys, options)
    _refuse_header_as_values(path, header, below, text, keys, options)
    is_quoted = bool(header.line) and text[header.line - 1].startswith('"')
    names, trailing_separator = _fitted(header.cells, below, text, is_quoted=is_quoted)
    # Hive and dbgen quote nothing and pad nothing, so their spaces belong to the text.
    is_dbgen = separator == "|" and trailing_separator and " |" not in text[below[0].line - 1][:12]
    return CsvFile(
        path=path,
        size_bytes=size_bytes,
        options=options,
        separator=separator,
        header=tuple(name or f"{UNNAMED}{number}" for number, name in enumerate(names)),
        header_lines=header.line,
        header_bytes=sum(map(len, lines[: header.line]))
        or len(BOM_UTF8) * lines[0].startswith(BOM_UTF8),
        trailing_separator=trailing_separator,
        quotes_text=is_quoted,
        trims=options.spaces == "trim" or not (options.spaces or is_dbgen or separator == CTRL_A),
        is_splittable=not options.encoding and lines[max(header.line - 1, 0)].endswith(b"\n"),
    )


def _head(fs: AbstractFileSystem, path: str, options: FormatOptions) -> list[bytes]:
    if suffix_of(path) == ".zip":
        with open_file(fs, path) as stream, ZipFile(stream) as archive:
            if len(archive.namelist()) != 1:
                raise BadInput(f"{path} holds several files, or none. Unpack it.")
    with as_utf8(fs, path, options) as stream:
        head = stream.read(MAX_ROW_BYTES)
    lines = head.splitlines(keepends=True)
    if len(head) == MAX_ROW_BYTES and not (lines := lines[:-1]):
        raise BadInput(f"{path}, line 1, is longer than the limit of 1 MiB.")
    return lines[:HEAD_LINES]


def _header(text: Sequence[str], keys: Sequence[str], options: FormatOptions) -> Row | None:
    """Names that the user gives are on line 0, unless the first row has them too."""
    allow_long_cells()
    separators = SEPARATORS[options.separator] if options.separator else delimited.SEPARATORS
    if not options.names:
        return delimited.find_header(text, keys, separators)
    names, width = list(options.names), len(options.names)
    tables = delimited.rows_by_separator(text, separators)
    first, *_ = max(
        tables if width > 1 else tables[:1],
        key=lambda rows: sum(len(r.cells) >= width and not any(r.cells[width:]) for r in rows),
    )
    is_header = list(map(folded, first.cells[:width])) == list(map(folded, names))
    return Row(names, first.line if is_header else 0, first.separator)


def _refuse_values_as_header(
    path: str,
    header: Row,
    rows: Sequence[Row],
    text: Sequence[str],
    keys: Sequence[str],
    options: FormatOptions,
) -> None:
    """That row would be lost, and so would those above it."""
    alike = [row for row in rows if len(row.cells) == len(header.cells)]
    first = alike[0]
    # A value may happen to be spelled as a key is.
    is_chance = _has_figures(header) and first.line < header.line and len(header.cells) > 1
    if _has_figures(first) and (not header.names_found or (is_chance and all(first.cells[:-1]))):
        width = len(first.cells) - all(not row.cells[-1] for row in alike)
        raise BadInput(
            f"{path} has no header{f' that names {quoted(keys)}' if keys else ''}: line "
            f"{first.line} holds values, {shown(text[first.line - 1])}. Name its "
            f"{count(width, 'column')} in order, with --set {options.section}.names=a,b,..."
        )


def _refuse_header_as_values(
    path: str,
    header: Row,
    rows: Sequence[Row],
    text: Sequence[str],
    keys: Sequence[str],
    options: FormatOptions,
) -> None:
    """A first row that has no figure, above columns of figures, is a header or holds units."""
    if len(rows) < 2 or _has_figures(first := rows[0]):
        return
    nulls, texts = {*MISSING, *NOT_A_NUMBER, *options.nulls}, set(map(folded, options.text))
    titled = [
        name
        for name, top, *cells in zip(header.cells, *(row.cells for row in rows), strict=False)
        if top not in nulls and folded(name) not in texts and all(map(_FIGURE.fullmatch, cells))
    ]
    cells_by_name = dict(zip(map(folded, header.cells), first.cells, strict=False))
    place, as_text = f"{path}, line {first.line}", f"add {quoted(titled)} to {options.section}.text"
    if titled and not header.line:
        raise BadInput(
            f"{place}, seems to be a header, with other names than {options.section}.names: "
            f"{shown(text[first.line - 1])}. Leave that setting out, or if the line is a row, "
            f"{as_text}."
        )
    if len(titled) > 1 or (titled and any(cells_by_name.get(folded(key)) == "" for key in keys)):
        raise BadInput(
            f"{place}, seems to hold units or a second header: it has "
            f"{cells_by_name[folded(titled[0])][:60]!r} above the numbers of {titled[0]!r}. "
            f"Remove it, or if it is a row, {as_text}."
        )


def _has_figures(row: Row) -> bool:
    return any(map(_FIGURE.fullmatch, row.cells))


def _fitted(
    names: list[str], rows: Sequence[Row], text: Sequence[str], *, is_quoted: bool
) -> tuple[list[str], bool]:
    """A name for each cell of a row, and whether the last is only what follows a separator."""
    longer = [row for row in rows if len(row.cells) == len(names) + 1]
    if 2 * len(longer) > len(rows):
        starts_quoted = all(text[row.line - 1].startswith('"') for row in longer)
        if is_quoted and starts_quoted and any(row.cells[-1] for row in longer):
            return ["", *names], False  # R's write.table leaves the row names out of the header.
        if not longer[0].cells[-1]:
            return [*names, ""], True
    if rows and not names[-1] and all(len(row.cells) == len(names) - 1 for row in rows):
        return names[:-1], False
    return names, False
