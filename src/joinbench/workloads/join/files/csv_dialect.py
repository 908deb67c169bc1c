"""Which writer's quoting fits a whole CSV file. One quote on its last line may be what tells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.csv_lines import check_lines, first_line
from joinbench.workloads.join.files.parts import COMPRESSED, CsvPart, suffix_of
from joinbench.workloads.join.files.quoting import INSIDE_QUOTES, Syntax, blocks
from joinbench.workloads.join.files.stated import Quoting, Stated
from joinbench.workloads.join.files.values import MISSING

_WORDS = "|".join([*MISSING, "true", "false", "nan", "-?inf"]).replace("\\", "\\\\")


class _Fit:
    """Whether every block so far follows a syntax. A quoted cell may go on in the next one."""

    def __init__(self, syntax: Syntax) -> None:
        cells = rf"\A(?:{syntax.cell}(?:\r\n|{syntax.end}))*"
        self._closed = rf"{cells}(?:{syntax.cell})?\z"
        self._open = rf"{cells}{syntax.unclosed}\z"
        self._fits, self._is_open = True, False

    def add(self, block: bytes) -> None:
        if self._fits:
            block = b'"' * self._is_open + block
            self._is_open = not _has(block, self._closed)
            self._fits = not self._is_open or _has(block, self._open)

    def __bool__(self) -> bool:
        return self._fits and not self._is_open


def _has(block: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(pa.scalar(block, pa.large_binary()), pattern).as_py())


@dataclass(frozen=True)
class Dialect:
    part: CsvPart
    quotings: Sequence[Quoting]
    """Those that fit. If there are two, they give different values."""
    fits: dict[str, bool]
    signs: set[str]

    def settled(self, fs: AbstractFileSystem, others: set[Quoting], stated: Stated) -> CsvPart:
        """`others` are the quotings that alone fit some file of the table."""
        part, quotings = self.part, self.quotings
        if not quotings:
            check_lines(fs, replace(part, quoting=stated.quoting or "double"), stated)
            raise BadInput(f"{part.path} has a quote out of place. Set {stated.section}.quoting.")
        if len(quotings) > 1 and quotings[-1] not in others:
            telling = {"backslash": rb'".*\\["\\]', "postgres": rb"\\[^N]", "none": rb'"'}
            line, text = first_line(fs, part, telling[quotings[-1]])
            raise BadInput(
                f"{part.path}, line {line}, has quotes or backslashes that can be read in two "
                f"ways: {text}. Set {stated.section}.quoting to {quotings[0]} if a backslash is an "
                f"ordinary character, or to {quotings[-1]} if "
                f"{'Spark' if quotings[-1] == 'backslash' else 'Hive or COPY'} wrote the file."
            )
        quoting = quotings[-1]
        is_quoted = quoting in INSIDE_QUOTES
        quotes_text = is_quoted and part.quotes_text and self.fits[f"{quoting} for text"]
        is_copy = quoting == "postgres" or (part.separator == "\t" and "null" in self.signs)
        suits_arrow = quoting == "double" or (
            quoting == "backslash" and self.fits["escapes only in quotes"]
        )
        return replace(
            part,
            quoting=quoting,
            requotes=is_quoted and (not suits_arrow or "padding" in self.signs),
            trims=part.trims and (not is_copy or stated.spaces == "trim"),
            empty_is_text=is_copy or part.separator == "\x01",
            quotes_text=quotes_text,
            writes_null="null" in self.signs or (quotes_text and "NA" in self.signs),
            quotes_nulls=len(part.header) == 1 or (quotes_text and self.fits[f"{quoting} for all"]),
            splits=part.splits
            and (not is_quoted or self.fits[f"{quoting} on one line"])
            and _seeks(fs, part),
        )


def dialect(fs: AbstractFileSystem, part: CsvPart, stated: Stated) -> Dialect:
    separator, double = part.separator, INSIDE_QUOTES["double"]
    quotings = {name: _Fit(Syntax(separator, inside)) for name, inside in INSIDE_QUOTES.items()}
    of_quotes: dict[str, _Fit] = {
        **{str(name): fit for name, fit in quotings.items()},
        **{
            f"{name} on one line": _Fit(Syntax(separator, inside.replace("[^", r"[^\r\n")))
            for name, inside in INSIDE_QUOTES.items()
        },
        "no escapes": _Fit(Syntax(separator, r'[^"\\]*')),
    }
    figures = "-+0-9.,:/eETZ ".replace(separator, "")
    # An empty line is no cell, and is all that may be bare where every cell is quoted.
    bare = {"text": f"(?:[{figures}]*|(?i:{_WORDS}))", "all": r"(?m:^\r?$)"}
    of_cells = {
        f"{name} for {cells}": _Fit(Syntax(separator, inside, pattern))
        for name, inside in INSIDE_QUOTES.items()
        for cells, pattern in bare.items()
    }
    no_backslash = rf'(?:[^"\\\x{ord(separator):02x}\r\n])*'
    of_escapes = _Fit(Syntax(separator, INSIDE_QUOTES["backslash"], no_backslash))
    patterns, signs = _signs(Syntax(separator, double)), set[str]()
    with part.body(fs) as stream:
        for block in blocks(stream):
            signs |= {"quote"} if b'"' in block else set()
            for fit in of_quotes.values() if "quote" in signs else ():
                fit.add(block)
            if "quote" in signs or b"\\" in block:
                of_escapes.add(block)
            for fit in of_cells.values() if part.quotes_text else ():
                fit.add(block)
            if part.quotes_text or b'"' in block or b"\\" in block:
                signs |= {name for name in patterns.keys() - signs if _has(block, patterns[name])}
    fits = {name: bool(fit) for name, fit in (of_quotes | of_cells).items()}
    fits["escapes only in quotes"] = bool(of_escapes)
    return Dialect(part, _quotings(part, fits, signs, stated), fits, signs)


def _signs(syntax: Syntax) -> dict[str, str]:
    start, end, pad = rf"(?:\A|{syntax.end})", rf"(?:{syntax.end}|\z)", syntax.pad[:-1]
    return {
        "padding": rf'{start}(?:{pad}+"|"\s)|(?:"{pad}+|\s"){end}',
        "quoted cell": rf'{start}"[^"\r\n]*(?:""[^"\r\n]*)*"{end}',
        "cut short": rf'{start}"[^"\r\n]*\z',
        "null": rf"{start}\\N{end}",
        "NA": rf"{start}(?:NA|NULL){end}",
        "escape": r"\\[^N]",
        # C:\temp is a path, though COPY writes a tab in the same way.
        "lone backslash": r"(?:\A|[^\\])(?:\\\\)*\\[^\\tnrbfvN]|\b[A-Za-z]:\\[^\\]",
    }


def _quotings(
    part: CsvPart, fits: dict[str, bool], signs: set[str], stated: Stated
) -> list[Quoting]:
    separator = part.separator
    if stated.quoting:
        return [stated.quoting] if fits.get(stated.quoting, True) else []
    if separator == "\x01":
        return ["none"]
    if fits["double"] and fits["backslash"] and not fits["no escapes"]:
        return ["double", "backslash"]
    found = [name for name in INSIDE_QUOTES if fits[name]][:1]
    is_damaged = part.quotes_text or signs & {"quoted cell", "cut short"}
    if not found and separator in "\t|" and not is_damaged:
        found = ["none"]
    if separator != "\t" or "lone backslash" in signs:
        return found
    if "escape" in signs:
        return ["postgres"] if "null" in signs else [*(found or ["none"]), "postgres"]
    return [*found, "none"] if {"null", "quoted cell"} <= signs else found


def _seeks(fs: AbstractFileSystem, part: CsvPart) -> bool:
    if suffix_of(part.path) in COMPRESSED:
        return False
    with fs.open(part.path) as stream:
        try:
            stream.seek(max(part.size_bytes - 1, 1))
            stream.read(1)
        except ValueError:  # A web server that takes no range requests.
            return False
    return True
