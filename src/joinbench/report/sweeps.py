"""A sweep or a comparison in words, and on the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from joinbench.analysis.intervals import Ratio
from joinbench.analysis.summary import summarise
from joinbench.analysis.sweeps import Point, Sweep
from joinbench.measure.records import RunRecord
from joinbench.report.tables import UNKNOWN, medians, rate, seconds, settings_text, value_text
from joinbench.report.terminal import labelled, table

_SPEED_UPS = "Speed-ups are of medians, against the first row with the same work; 95% intervals."


def run_line(record: RunRecord) -> str:
    run = summarise(record)
    outcome = ", ".join(medians(run)) if run.status == "completed" else run.status
    return f"{run.id[:8]}  {settings_text(record.sweep_point or {})}  {outcome}"


def point_rows(sweep: Sweep) -> list[dict[str, str]]:
    """In the order of `by_engine`."""
    has_ratios = any(point.reference is not None for point in sweep.points)
    return [
        {
            **{_heading(key, sweep): value_text(key, point.settings[key]) for key in sweep.keys},
            "work": point.name,
            "median": seconds(point.median_s),
            "throughput": rate(point.throughput_bytes_per_s),
            **({"speed-up": ratio_text(point.speedup)} if has_ratios else {}),
            **({"efficiency": _share(point.efficiency, not has_ratios)} if sweep.scaling else {}),
            **({"verdict": point.verdict or ""} if has_ratios else {}),
            **(_first_time(point) if "warmup.enabled" in sweep.keys else {}),
        }
        for point in by_engine(sweep.points)
    ]


def by_engine(points: Sequence[Point]) -> list[Point]:
    names = [point.name for point in points]
    return sorted(points, key=lambda point: names.index(point.name))


def print_sweep(console: Console, sweep: Sweep) -> None:
    title = f"  sweep {sweep.id[:8]}" if sweep.id else ""
    scaling = f"  {sweep.scaling} scaling" if sweep.scaling else ""
    console.print(Text.assemble((sweep.name, "bold"), title, scaling))
    for reason in sweep.incomparable:
        console.print(Text(reason, "yellow"), soft_wrap=not console.is_terminal)
    if sweep.points:
        console.print(table(point_rows(sweep)))
    if any(point.speedup for point in sweep.points):
        console.print(f"{_SPEED_UPS}\n", style="dim", highlight=False)
    lines = [
        *(labelled("differs", str(each), "dim") for each in sweep.differences),
        *(labelled("warning", warning, "yellow") for warning in sweep.warnings),
        *(labelled("missed", limit, "red") for limit in sweep.missed_limits),
        *(
            labelled("failed", f"{settings_text(f.settings)}, run {f.run_id[:8]}: {f.error}", "red")
            for f in sweep.failures
        ),
    ]
    for line in lines:
        console.print(line, soft_wrap=not console.is_terminal)


def ratio_text(ratio: Ratio | None) -> str:
    return f"{ratio.value:.2f}x ({ratio.low:.2f}-{ratio.high:.2f})" if ratio else UNKNOWN


def _first_time(point: Point) -> dict[str, str]:
    return {"first time": seconds(point.first_s), "its speed-up": ratio_text(point.first_speedup)}


def _share(ratio: Ratio | None, with_interval: bool) -> str:
    if not ratio:
        return UNKNOWN
    interval = f" ({ratio.low:.0%}-{ratio.high:.0%})"
    return f"{ratio.value:.0%}{interval if with_interval and ratio.low < ratio.high else ''}"


def _heading(key: str, sweep: Sweep) -> str:
    last = key.rpartition(".")[2]
    is_clear = last != "enabled" and sum(each.endswith(f".{last}") for each in sweep.keys) == 1
    return last if is_clear else key
