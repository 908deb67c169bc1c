"""The ways in which writers quote a cell, and how each becomes the one that Arrow reads.

Arrow's own escape character also eats the backslashes of unquoted cells, which Spark and R
leave as they are. Nor does Arrow refuse a quote that is out of place.
"""

import re
from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from joinbench.workloads.join.files.options import Quoting

MAX_ROW_BYTES = 2**20
GUARD = "\uffff"
"""Stands at the ends of a quoted cell until cells have been trimmed. It is no character."""
INSIDE_QUOTES: dict[Quoting, str] = {
    "double": r'(?:[^"]|"")',
    "backslash": r'(?:[^"\\]|\\["\\])',
    "backslash-quotes": r'(?:[^"\\]|\\+[^\\])',
}
"""One piece of a quoted cell's text."""
_ESCAPED = {"backslash": re.compile(rb'\\(["\\])'), "backslash-quotes": re.compile(rb'\\(")')}
_POSTGRES_ESCAPES = dict(zip("tnrbfv", "\t\n\r\b\f\v", strict=True))


class MisplacedQuote(ValueError):
    """Its argument is the first line of the row."""


class Syntax:
    """Patterns that Python and Arrow's RE2 read alike."""

    def __init__(self, separator: str, inside: str, bare: str | None = None) -> None:
        self.separator = rf"\x{ord(separator):02x}"
        spaces = " \t".replace(separator, "")
        self.pad, self.end = f"[{spaces}]*", rf"[{self.separator}\r\n]"
        bare = bare or rf'(?:[^"{spaces}{self.separator}\r\n][^{self.separator}\r\n]*)?'
        self.cell = f'{self.pad}(?:"{inside}"{self.pad}|{bare})'
        self.unclosed = f'{self.pad}"{inside}'


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Whole lines, unless one is past the limit."""
    rest = b""
    while read := stream.read(MAX_ROW_BYTES):
        rest += read
        cut = (rest.rfind(b"\n") + 1) or (rest.rfind(b"\r", 0, -1) + 1)
        if cut := cut or (len(rest) if len(rest) > MAX_ROW_BYTES else 0):
            yield rest[:cut]
            rest = rest[cut:]
    if rest:
        yield rest


def requoted(lines: Iterable[bytes], separator: str, quoting: Quoting) -> Iterator[bytes]:
    """Blocks of whole rows, with quotes doubled, no spaces outside them, and guards inside."""
    inside, escaped = _all(INSIDE_QUOTES[quoting]), _ESCAPED.get(quoting)
    syntax = Syntax(separator, inside)
    row = _all(syntax.cell + syntax.separator) + syntax.cell
    rows = re.compile(_all(rf"{row}[\r\n]").encode())
    quoted = re.compile(rf'(?:\A|(?<={syntax.end})){syntax.pad}"({inside})"{syntax.pad}'.encode())

    def rewrite(found: re.Match[bytes]) -> bytes:
        text = escaped.sub(rb"\1", found[1]).replace(b'"', b'""') if escaped else found[1]
        guard = GUARD.encode() if text != text.strip() else b""
        return b'"' + guard + text + guard + b'"'

    rest = b""
    for block in lines:
        rest += block
        cut = found.end() if (found := rows.match(rest)) else 0
        yield quoted.sub(rewrite, rest[:cut])
        if len(rest := rest[cut:]) > 2 * MAX_ROW_BYTES:
            raise MisplacedQuote(rest.splitlines()[0].decode(errors="replace"))
    if not re.fullmatch(row.encode(), rest):
        raise MisplacedQuote(rest.splitlines()[0].decode(errors="replace"))
    yield quoted.sub(rewrite, rest)


def _all(pattern: str) -> str:
    """As many as there are, never given back.

    Without the atomic group, a Python before 3.11.5, such as Debian 12's, also keeps part of a
    try that failed.
    """
    return f"(?>{pattern})*+"


def unescaped(cells: pa.Array) -> pa.Array:
    """The values of cells in the text format of PostgreSQL's COPY."""
    cells = pc.replace_substring(cells, "\\\\", GUARD)
    for letter, character in _POSTGRES_ESCAPES.items():
        cells = pc.replace_substring(cells, f"\\{letter}", character)
    return pc.replace_substring(cells, GUARD, "\\")
