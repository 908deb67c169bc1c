"""Where a CSV file's table begins, what separates its cells, and what its columns are called."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import NamedTuple
from zipfile import ZipFile

import duckdb
from fsspec import AbstractFileSystem

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.columns import folded, listed
from joinbench.workloads.join.files.csv_lines import decoded, reader, shown
from joinbench.workloads.join.files.parts import UNNAMED, CsvPart, decompressed, suffix_of
from joinbench.workloads.join.files.quoting import MAX_ROW_BYTES
from joinbench.workloads.join.files.scratch import Scratch
from joinbench.workloads.join.files.stated import SEPARATORS, Stated
from joinbench.workloads.join.files.values import MISSING, NOT_A_NUMBER

HEAD_LINES = 100
_USUAL = "".join(SEPARATORS.values()).strip(" ")
_FIGURE = re.compile(r"[-+]?\d[-\d.,:/ T]*")


class _Row(NamedTuple):
    cells: list[str]
    line: int
    """Its last."""
    separator: str
    keys_named: int

    @property
    def rank(self) -> tuple[int, int, bool]:
        # The first cell is left uncounted, because pandas and R give their index no name.
        return self.keys_named, sum(map(bool, self.cells[1:])), any(self.cells)

    @property
    def has_figures(self) -> bool:
        return any(map(_FIGURE.fullmatch, self.cells))


def csv_part(
    fs: AbstractFileSystem,
    path: str,
    size_bytes: int,
    keys: Sequence[str],
    stated: Stated,
    work: Scratch,
) -> CsvPart | None:
    """Read the top of the file. None if it is empty, without even a header."""
    lines = _head(fs, path)
    text = [decoded(line, number, path) for number, line in enumerate(lines, 1)]
    if not "".join(text).strip(f'{_USUAL}" \r\n'):
        if len(lines) == HEAD_LINES:
            raise BadInput(f"{path} begins with {HEAD_LINES} empty rows. Remove them.")
        return None
    separators = SEPARATORS[stated.separator] if stated.separator else _sniffed(text, work) + _USUAL
    tables = [_rows(text, separator, keys) for separator in dict.fromkeys(separators)]
    header, rows = _named(tables, stated) if stated.names else _found(tables)
    if not stated.names:
        _check_header(path, header, rows, lines, keys, stated)
    elif not header.line:
        _check_no_header(path, rows, lines, stated)
    below, separator = [row for row in rows if row.line > header.line], header.separator
    _check_units(path, header, below, keys, stated)
    is_quoted = bool(header.line) and text[header.line - 1].startswith('"')
    names, has_spare_cell = _fitted(header.cells, below, text, is_quoted=is_quoted)
    # Hive and dbgen quote nothing and pad nothing, so their spaces belong to the text.
    is_dbgen = separator == "|" and has_spare_cell and " |" not in text[below[0].line - 1][:12]
    return CsvPart(
        path=path,
        size_bytes=size_bytes,
        separator=separator,
        header=tuple(name or f"{UNNAMED}{number}" for number, name in enumerate(names)),
        header_lines=header.line,
        header_bytes=sum(map(len, lines[: header.line]))
        or len(BOM_UTF8) * lines[0].startswith(BOM_UTF8),
        has_spare_cell=has_spare_cell,
        quotes_text=is_quoted,
        trims=stated.spaces == "trim" or not (stated.spaces or is_dbgen or separator == "\x01"),
        nulls=tuple(stated.nulls),
        splits=lines[max(header.line - 1, 0)].endswith(b"\n"),
    )


def _head(fs: AbstractFileSystem, path: str) -> list[bytes]:
    if suffix_of(path) == ".zip":
        with fs.open(path) as stream, ZipFile(stream) as archive:
            if len(archive.namelist()) != 1:
                raise BadInput(f"{path} holds several files, or none. Unpack it.")
    with decompressed(fs, path) as stream:
        head = stream.read(MAX_ROW_BYTES)
    lines = head.splitlines(keepends=True)
    if len(head) == MAX_ROW_BYTES and not (lines := lines[:-1]):
        raise BadInput(f"{path}, line 1, is longer than the limit of 1 MiB.")
    return lines[:HEAD_LINES]


def _rows(lines: Sequence[str], separator: str, keys: Sequence[str]) -> list[_Row]:
    parsed, wanted = reader(lines, separator), set(map(folded, keys))
    rows = ([cell.strip() for cell in row] for row in parsed)
    return [
        _Row(row, parsed.line_num, separator, len(wanted.intersection(map(folded, row))))
        for row in rows
        if any(row)
    ]


def _found(tables: Sequence[list[_Row]]) -> tuple[_Row, list[_Row]]:
    """The header is the fullest row that names the keys."""
    sniffed, *others = ((max(rows, key=lambda row: row.rank), rows) for rows in tables if rows)
    # A title, decimal commas or a malformed row can mislead the sniffer, and then the keys tell.
    named = (each for each in others if each[0].keys_named)
    return max([sniffed, *named], key=lambda each: each[0].rank)


def _named(tables: Sequence[list[_Row]], stated: Stated) -> tuple[_Row, list[_Row]]:
    """Every row is data, unless one gives the stated names."""
    names = list(stated.names)
    width = len(names)
    rows = max(
        filter(None, tables if width > 1 else tables[:1]),
        key=lambda rows: sum(len(r.cells) >= width and not any(r.cells[width:]) for r in rows),
    )
    wanted = list(map(folded, names))
    own = (row.line for row in rows[:1] if list(map(folded, row.cells[:width])) == wanted)
    return _Row(names, next(own, 0), rows[0].separator, 0), rows


def _check_header(
    path: str,
    header: _Row,
    rows: Sequence[_Row],
    lines: Sequence[bytes],
    keys: Sequence[str],
    stated: Stated,
) -> None:
    """Refuse to take a row of data for the header, and so to lose it and those above it."""
    alike = [row for row in rows if len(row.cells) == len(header.cells)]
    first = alike[0]
    if header.keys_named:
        # A value may happen to be spelled as a key is.
        is_data = header.has_figures and first.has_figures and first.line < header.line
        is_data = is_data and all(first.cells[:-1]) and len(header.cells) > 1
    else:
        is_data = first.has_figures
    if is_data:
        width = len(first.cells) - all(not row.cells[-1] for row in alike)
        raise BadInput(
            f"{path} has no header{f' that names {listed(keys)}' if keys else ''}: line "
            f"{first.line} holds values, {shown(lines[first.line - 1])}. Name its {width} "
            f"column{'s' * (width > 1)} in order, with --set {stated.section}.names=a,b,..."
        )


def _check_no_header(
    path: str, rows: Sequence[_Row], lines: Sequence[bytes], stated: Stated
) -> None:
    if titled := _titled(stated.names, rows, stated):
        raise BadInput(
            f"{path}, line {rows[0].line}, seems to be a header, with other names than "
            f"{stated.section}.names: {shown(lines[rows[0].line - 1])}. Leave that setting out, "
            f"or if the line is a row, add {listed(titled)} to {stated.section}.text."
        )


def _check_units(
    path: str, header: _Row, rows: Sequence[_Row], keys: Sequence[str], stated: Stated
) -> None:
    if titled := _titled(header.cells, rows, stated):
        cells = dict(zip(map(folded, header.cells), rows[0].cells, strict=False))
        if len(titled) > 1 or any(cells.get(folded(key)) == "" for key in keys):
            raise BadInput(
                f"{path}, line {rows[0].line}, seems to hold units or a second header: it has "
                f"{cells[folded(titled[0])][:60]!r} above the numbers of {titled[0]!r}. Remove it, "
                f"or if it is a row, add {listed(titled)} to {stated.section}.text."
            )


def _titled(names: Sequence[str], rows: Sequence[_Row], stated: Stated) -> list[str]:
    """The columns of figures that begin with a word, if the first row has no figure at all."""
    if len(rows) < 2 or rows[0].has_figures:
        return []
    nulls, texts = {*MISSING, *NOT_A_NUMBER, *stated.nulls}, set(map(folded, stated.text))
    return [
        name
        for name, top, *cells in zip(names, *(row.cells for row in rows), strict=False)
        if top not in nulls and folded(name) not in texts and all(map(_FIGURE.fullmatch, cells))
    ]


def _fitted(
    names: list[str], rows: Sequence[_Row], text: Sequence[str], *, is_quoted: bool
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


def _sniffed(lines: Sequence[str], work: Scratch) -> str:
    if "\x01" in lines[0]:
        return "\x01"
    # The sniffer is misled by blank lines and mixed line ends, so it is shown neither.
    sample = work.folder / "sample.csv"
    sample.write_text(
        "".join(line.rstrip("\r\n") + "\n" for line in lines if line.strip()), "utf-8"
    )
    try:
        [(separator,)] = work.db.execute(
            """SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true,
                quote = '"', escape = '"', comment = '')""",
            [str(sample)],
        ).fetchall()
    except duckdb.InvalidInputException:
        # The file is malformed, and reading it will say where.
        return ","
    return str(separator)
