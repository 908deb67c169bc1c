"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence

from joinbench.common.words import shortened
from joinbench.report.tables import TEXT_COLUMNS
from joinbench.report.verdict import Remark


def plain(text: str) -> str:
    """On one line, with every mark that Markdown or HTML could read as a character reference."""
    # An underscore within a word marks nothing.
    marks = r"[\\`*\[\]<>&|~#!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", " ".join(shortened(text).split()))


def listed(found: Iterable[Remark]) -> str:
    return "\n".join(f"- **{plain(each.label)}**: {plain(each.text)}" for each in found)


def diff(lines: Iterable[str]) -> str:
    """Indented, since code could close a fence. Without the heading, it would join a list."""
    block = "\n".join(f"    {part}" for line in lines for part in line.splitlines())
    return block and f"The code that changed:\n\n{block}"


def table(rows: Sequence[Mapping[str, str]]) -> str:
    if not rows:
        return ""
    rule = [
        "--:" if at and heading not in TEXT_COLUMNS else "---" for at, heading in enumerate(rows[0])
    ]
    lines = [map(plain, rows[0]), rule, *(map(plain, row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
