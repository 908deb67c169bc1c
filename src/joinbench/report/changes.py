"""The steps and the lines of code that changed, as rows and as text."""

from collections.abc import Iterator, Sequence

from joinbench.analysis.changes import Edit, StepChange
from joinbench.common.words import count, seconds

MOST_LINES = 40
_LONGEST_LINE = 160


def change_rows(changes: Sequence[StepChange]) -> list[dict[str, str]]:
    has_engines = len({change.engine for change in changes}) > 1
    has_lines = any(change.source for change in changes)
    return [
        {
            "step that changed": change.step,
            **({"engine": change.engine} if has_engines else {}),
            **({"line": change.source or ""} if has_lines else {}),
            "thread time before": seconds(change.before_s) if change.before_s else "none",
            "after": seconds(change.after_s) if change.after_s else "none",
            "change": f"{change.after_s - change.before_s:+.3g} s",
        }
        for change in changes
    ]


def edit_lines(edits: Sequence[Edit], most: int = MOST_LINES) -> Iterator[str]:
    """As a diff has them, each edit below its place. No edit takes all of the room."""
    for at, edit in enumerate(edits):
        if most < 3:
            yield f"and {count(len(edits) - at, 'more edit')}"
            return
        lines = [edit.source]
        for sign, side in (("-", edit.removed), ("+", edit.added)):
            shown = side[: max(most // 3, 1) + 1]
            lines += [f"{sign} {line}".rstrip()[:_LONGEST_LINE] for line in shown]
            lines += [f"{sign} ({len(side) - len(shown):,} more)"] * (len(side) > len(shown))
        most -= len(lines)
        yield from lines
