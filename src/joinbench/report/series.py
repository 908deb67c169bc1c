"""The verdicts of `check`, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from joinbench.analysis.history import RAISED, Series

_COLOURS = {"ok": "green", "improvement": "green"} | dict.fromkeys(RAISED, "bold red")


def series_json(series: Series) -> dict[str, Any]:
    timed = series.timed
    same = ("id", "site", "name", "engine", "setting", "status", "message", "differences")
    return {name: getattr(series, name) for name in same} | {
        "nights": len(timed),
        "missed_limits": series.missed_limits,
        "last_run": series.nights[-1].run_id,
        "last_s": timed[-1].seconds if timed else None,
        "baseline_s": series.verdict.baseline_s,
        "change": series.verdict.change,
        "began_at": series.began and series.began.started_at,
        "began_run": series.began and series.began.run_id,
        "before_run": series.before_id,
    }


def remedy(series: Series) -> str | None:
    if series.status == "regression":
        return f"If this is the new normal: joinbench check --accept {series.id}"
    if series.status in ("failing", "overdue"):
        return f"If it is no longer run: joinbench check --retire {series.id}"
    return None


def print_series(console: Console, found: Sequence[Series]) -> None:
    """Trouble comes last, where it stays on the screen."""
    for series in sorted(found, key=lambda each: each.status in RAISED):
        status = (series.status, _COLOURS.get(series.status, "dim"))
        heading = Text.assemble(status, "  ", (series.title, "bold"), f"  series {series.id}")
        console.print(heading, soft_wrap=True)
        for line in filter(None, (series.setting, series.message, remedy(series))):
            if console.is_terminal:
                console.print(Padding(Text(line), (0, 0, 0, 2), expand=False))
            else:
                console.print(Text(f"  {line}"), soft_wrap=True)
