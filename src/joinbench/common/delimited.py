"""Find the separator and the header of CSV from its first lines.

`csv.Sniffer` is misled by a title above the header and by decimal commas. It also cannot use the
best evidence, which is the names of the columns that the caller expects.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

CTRL_A = "\x01"
SEPARATORS = f",;\t|{CTRL_A}"


class Row(NamedTuple):
    cells: list[str]
    line: int
    """Its last, counted from 1."""
    separator: str
    names_found: int = 0
    """How many of the expected names it has, in any spelling."""


def folded(name: str) -> str:
    """The same for customer_id, CUSTOMER_ID, customerId and Customer ID."""
    return re.sub(r"(?<=[^\W_])[ _-]+(?=[^\W_])", "", name).casefold()


def rows_by_separator(
    lines: Sequence[str], separators: str = SEPARATORS, names: Iterable[str] = ()
) -> list[list[Row]]:
    """The rows that are not empty, as each separator splits them. The likeliest comes first."""
    wanted, tables = set(map(folded, names)), []
    for separator in separators:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
        rows = filter(any, ([cell.strip() for cell in row] for row in reader))
        tables.append(
            [
                Row(row, reader.line_num, separator, len(wanted & {*map(folded, row)}))
                for row in rows
            ]
        )
    return sorted(filter(None, tables), key=lambda rows: _likelihood(rows, lines), reverse=True)


def find_header(
    lines: Sequence[str], names: Iterable[str], separators: str = SEPARATORS
) -> Row | None:
    """The fullest of the rows that have the most of `names`. None if every row is empty."""
    best = [max(rows, key=_rank) for rows in rows_by_separator(lines, separators, names)]
    # A title or a malformed row can make the wrong separator the likeliest. Then the names tell.
    return max([*best[:1], *(row for row in best if row.names_found)], key=_rank, default=None)


def _likelihood(rows: Sequence[Row], lines: Sequence[str]) -> tuple[bool, int, int, int]:
    """A separator splits rows as it does the first. Failing that, it stands beside quotes."""
    width, separator = len(rows[0].cells), rows[0].separator
    alike = sum(len(row.cells) == width > 1 for row in rows[1:])
    beside_quote = re.compile(rf'[{separator}]"\w|\w"[{separator}]')
    quoted = sum(bool(beside_quote.search(line)) for line in lines)
    # No text has Ctrl-A in it, as it may have commas.
    return width > 1 and separator == CTRL_A, alike, quoted, width


def _rank(row: Row) -> tuple[int, int]:
    # The first cell is left uncounted, because pandas and R give their index no name.
    return row.names_found, sum(map(bool, row.cells[1:]))
