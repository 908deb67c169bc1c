"""Which writer's quoting fits a whole CSV file. One quote on its last line may be what tells."""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from joinbench.common.delimited import CTRL_A
from joinbench.common.errors import BadInput
from joinbench.common.storage import open_file
from joinbench.workloads.join.files.casts import MISSING
from joinbench.workloads.join.files.csv.lines import check_lines, first_line, is_a_row_to_a_line
from joinbench.workloads.join.files.csv.quoting import INSIDE_QUOTES, Syntax, blocks
from joinbench.workloads.join.files.csv.reader import COMPRESSED, CsvFile
from joinbench.workloads.join.files.options import Quoting
from joinbench.workloads.join.files.table_file import suffix_of

_WORDS = "|".join([*MISSING, "true", "false", "nan", "-?inf"]).replace("\\", "\\\\")
_TELLING = {"backslash": rb'".*\\["\\]', "postgres": rb"\\[^N]", "none": rb'"'}
_WHEN = {
    "double": "quotes enclose cells and a backslash is an ordinary character",
    "backslash": "Spark wrote the file",
    "backslash-quotes": "R's write.table wrote the file",
    "none": "quotes and backslashes are ordinary characters",
    "postgres": "Hive or COPY wrote the file",
}


class Dialect:
    """What one pass over a file shows of its writer."""

    def __init__(self, fs: AbstractFileSystem, file: CsvFile) -> None:
        self._fs, self._file = fs, file
        matchers = {name: _Matcher(syntax) for name, syntax in _syntaxes(file).items()}
        signs, self._signs = _signs(file), set[str]()
        with file.body(fs) as stream:
            for block in blocks(stream):
                if file.quotes_text or b'"' in block or b"\\" in block:
                    for matcher in matchers.values():
                        matcher.add(block)
                    self._signs |= {n for n in signs.keys() - self._signs if _has(block, signs[n])}
        self._fits = {name for name, matcher in matchers.items() if matcher.fits}
        self.quotings = self._quotings()
        """Those that fit. If there are several, they give different values."""
        if self._may_be_unquoted():
            self.quotings.append("none")

    @property
    def proven(self) -> Quoting | None:
        """The quoting of the table's other files, if this one shows it."""
        if len(self.quotings) != 1 or (self.quotings == ["double"] and "quote" not in self._signs):
            return None
        return self.quotings[0]

    def _may_be_unquoted(self) -> bool:
        """Whether what reads as a quoted cell may as well be text that has quotes in it."""
        file, found = self._file, self.quotings
        if file.options.quoting or file.quotes_text or not found or {*found} - {*INSIDE_QUOTES}:
            return False
        has_breaks = f"{found[0]} on one line" not in self._fits
        is_needless = file.separator in "\t|" and "needless quotes" in self._signs
        return (has_breaks or is_needless) and is_a_row_to_a_line(self._fs, file)

    def _quotings(self) -> list[Quoting]:
        file, fits, signs = self._file, self._fits, self._signs
        if given := file.options.quoting:
            return [given] if given in fits or given not in INSIDE_QUOTES else []
        if file.separator == CTRL_A:
            return ["none"]
        if {"double", "backslash"} <= fits and "no escapes" not in fits:
            return ["double", "backslash"]
        found = [name for name in INSIDE_QUOTES if name in fits][:1]
        is_damaged = file.quotes_text or signs & {"quoted cell", "cut short"}
        if not found and file.separator in "\t|" and not is_damaged:
            found = ["none"]
        if file.separator != "\t" or "lone backslash" in signs:
            return found
        if "escape" in signs:
            return ["postgres"] if "null" in signs else [*(found or ["none"]), "postgres"]
        return [*found, "none"] if {"null", "quoted cell"} <= signs else found

    def applied(self, quoting: Quoting) -> CsvFile:
        """The file, ready to read."""
        file, fits, signs = self._file, self._fits, self._signs
        is_quoted, quotes_text = quoting in INSIDE_QUOTES, f"{quoting} for text" in fits
        is_copy = quoting == "postgres" or (file.separator == "\t" and "null" in signs)
        suits_arrow = quoting == "double" or (quoting == "backslash" and "no bare \\" in fits)
        has_breaks = is_quoted and f"{quoting} on one line" not in fits
        return replace(
            file,
            quoting=quoting,
            requotes=is_quoted and (not suits_arrow or "padding" in signs),
            trims=file.trims and (not is_copy or file.options.spaces == "trim"),
            empty_is_text=is_copy or file.separator == CTRL_A,
            quotes_text=quotes_text,
            writes_null="null" in signs or (quotes_text and "NA" in signs),
            quotes_nulls=len(file.header) == 1 or (quotes_text and f"{quoting} for all" in fits),
            is_splittable=file.is_splittable and not has_breaks and _can_seek(self._fs, file),
        )

    def choose(self, proven: Collection[Quoting | None]) -> Quoting:
        """`proven` is what each of the table's files shows."""
        file, setting = self._file, f"{self._file.options.section}.quoting"
        if not self.quotings:
            check_lines(self._fs, replace(file, quoting=file.options.quoting or "double"))
            raise BadInput(f"{file.path} has a quote out of place. Set {setting}.")
        *usual, last = self.quotings
        if not usual or last in proven:
            return last
        # A file whose quotes are `double` may only have had no backslash to escape.
        if last == "none" and usual[-1] in proven:
            return usual[-1]
        line, text = first_line(self._fs, file, _TELLING[last])
        choices = ", or ".join(f"to {name} if {_WHEN[name]}" for name in self.quotings)
        raise BadInput(
            f"{file.path}, line {line}, has quotes or backslashes that can be read in two "
            f"ways: {text}. Set {setting} {choices}."
        )


def _syntaxes(file: CsvFile) -> dict[str, Syntax]:
    """Each holds only if the whole file follows it."""
    separator = file.separator
    no_backslash = rf'[^"\\\x{ord(separator):02x}\r\n]*'
    figures = "-+0-9.,:/eETZ ".replace(separator, "")
    found = {
        "no escapes": Syntax(separator, r'[^"\\]*'),
        "no bare \\": Syntax(separator, INSIDE_QUOTES["backslash"] + "*", no_backslash),
    }
    for name, piece in INSIDE_QUOTES.items():
        inside = f"{piece}*"
        found[name] = Syntax(separator, inside)
        found[f"{name} on one line"] = Syntax(separator, inside.replace("[^", r"[^\r\n"))
        if file.quotes_text:
            found[f"{name} for text"] = Syntax(separator, inside, f"(?:[{figures}]*|(?i:{_WORDS}))")
            # An empty line is no cell, and is all that may be bare where every cell is quoted.
            found[f"{name} for all"] = Syntax(separator, inside, r"(?m:^\r?$)")
    return found


def _signs(file: CsvFile) -> dict[str, str]:
    """Each holds if it is found anywhere in the file."""
    syntax = Syntax(file.separator, INSIDE_QUOTES["double"] + "*")
    start, end, pad = rf"(?:\A|{syntax.end})", rf"(?:{syntax.end}|\z)", syntax.pad[:-1]
    special = rf'\r\n",\\{syntax.separator}'
    return {
        "padding": rf'{start}(?:{pad}+"|"\s)|(?:"{pad}+|\s"){end}',
        "quoted cell": rf'{start}"[^"\r\n]*(?:""[^"\r\n]*)*"{end}',
        "quote": rf'{start}"[^"]',
        # Excel quotes a cell with a comma even between tabs.
        "needless quotes": rf'{start}"[^\s{special}][^{special}]*"{end}',
        "cut short": rf'{start}"[^"\r\n]*\z',
        "null": rf"{start}\\N{end}",
        "NA": rf"{start}(?:NA|NULL){end}",
        "escape": r"\\[^N]",
        # C:\temp is a path, though COPY writes a tab in the same way.
        "lone backslash": r"(?:\A|[^\\])(?:\\\\)*\\[^\\tnrbfvN]|\b[A-Za-z]:\\[^\\]",
    }


class _Matcher:
    """Whether every block so far follows a syntax. A quoted cell may go on in the next one."""

    def __init__(self, syntax: Syntax) -> None:
        cells = rf"\A(?:{syntax.cell}(?:\r\n|{syntax.end}))*"
        self._closed = rf"{cells}(?:{syntax.cell})?\z"
        self._open = rf"{cells}{syntax.unclosed}\z"
        self.fits, self._is_open = True, False

    def add(self, block: bytes) -> None:
        if self.fits or self._is_open:
            block = b'"' * self._is_open + block
            self.fits = _has(block, self._closed)
            self._is_open = not self.fits and _has(block, self._open)


def _has(block: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(pa.scalar(block, pa.large_binary()), pattern).as_py())


def _can_seek(fs: AbstractFileSystem, file: CsvFile) -> bool:
    if suffix_of(file.path) in COMPRESSED:
        return False
    with open_file(fs, file.path) as stream:
        try:
            stream.seek(max(file.size_bytes - 1, 1))
            stream.read(1)
        except ValueError:  # A web server that takes no range requests.
            return False
    return True
