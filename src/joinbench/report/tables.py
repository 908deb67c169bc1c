"""A run's figures as rows of text, the same wherever they are shown."""

import json
from collections.abc import Mapping
from typing import Any

from joinbench.analysis.breakdown import TOTALS
from joinbench.analysis.limits import shown
from joinbench.analysis.nodes import usual
from joinbench.analysis.results import Result
from joinbench.analysis.summary import Run
from joinbench.common.words import UNKNOWN, money, number, rate, seconds, size
from joinbench.workloads import workload_of

TEXT_COLUMNS = {
    *("engine", "operation", "work", "checked", "plan", "verdict", "limit", "as", "reason"),
    *("id", "run", "name", "started", "status", "settings", "median times", "verdict then"),
    *("CPU", "GPU", "UUIDs", "RDMA", "transport", "network card", "OS", "differs in"),
    *("hardware", "each node", "most nodes"),
    *("step", "line", "code"),
}
"""They are set to the left, and figures to the right."""
ALARMS = ("WRONG", "MISSED")
_BY_UNIT = {"seconds": seconds, "bytes": size, "count": number}


def result_rows(run: Run) -> list[dict[str, str]]:
    heading, workload = _heading(run), workload_of(run.spec)
    wrong = {sample.engine for sample in run.set_aside if sample.status == "wrong"}
    return [
        {
            heading: result.name,
            "median": seconds(result.median_s),
            "spread": UNKNOWN if result.spread is None else f"±{result.spread:.0%}",
            **(
                {"throughput": rate(result.throughput_bytes_per_s)}
                if workload.has_throughput
                else {}
            ),
            **({"rows out": number(result.rows_out)} if workload.unit == "rows" else {}),
            "checked": "WRONG" if result.name in wrong else _checked(result),
            "plan": result.plan or UNKNOWN,
        }
        for result in run.results
    ]


def grid_rows(run: Run) -> list[dict[str, str]]:
    """For many operations: each one's bottleneck and median, with a column for each engine."""
    rows: dict[str, dict[str, str]] = {}
    for summary in (*run.results, *run.geometric_means) if run.geometric_means else ():
        name = summary.operation or "geometric mean"
        cell = (
            f"{summary.bottleneck.kind if summary.bottleneck else ''} {seconds(summary.median_s)}"
        )
        blank = dict.fromkeys((str(each.engine) for each in run.results), UNKNOWN)
        rows.setdefault(name, {"operation": name, **blank})[str(summary.engine)] = cell.strip()
    return list(rows.values())


def limit_rows(run: Run) -> list[dict[str, str]]:
    return [
        {
            "limit": limit.name,
            "required": shown(limit.name, limit.required),
            "measured": shown(limit.name, limit.measured),
            "verdict": "passed" if limit.passed else "MISSED",
        }
        for limit in run.limits
    ]


def hardware_rows(run: Run) -> list[dict[str, str]]:
    whose = "most nodes" if any(node.differs for node in run.nodes) else "each node"
    return [{"hardware": heading, whose: words} for heading, words in usual(run.nodes).items()]


def time_rows(run: Run) -> list[dict[str, str]]:
    return [
        {_heading(run): result.name, **_metrics(result, run, are_peaks=False)}
        for result in run.results
        if result.breakdown
    ]


def usage_rows(run: Run) -> list[dict[str, str]]:
    """What one sample takes."""
    currency = run.spec["cluster"].get("price", {}).get("currency")
    return [
        {
            _heading(run): result.name,
            **_metrics(result, run, are_peaks=True),
            "above idle": size(result.above_idle_bytes),
            "in all": size(result.total_above_idle_bytes),
            **({} if result.money is None else {"cost": money(result.money, currency)}),
        }
        for result in run.results
        if result.breakdown
    ]


def _metrics(result: Result, run: Run, are_peaks: bool) -> dict[str, str]:
    return {
        metric.heading: _BY_UNIT[metric.unit](getattr(result.breakdown, name))
        for name, metric in sorted(TOTALS.items(), key=lambda each: each[1].unit != "seconds")
        if metric.heading and metric.device in (None, run.device)
        if name.startswith("peak_") == are_peaks
    }


def medians(run: Run) -> list[str]:
    shown = run.geometric_means or run.results
    return [f"{each.name} {seconds(each.median_s)}" for each in shown if each.samples_s]


def settings_text(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value_text(key, value)}" for key, value in settings.items())


def value_text(key: str, value: Any) -> str:
    """As it would be typed."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if key.endswith(("_limit", "size")) and isinstance(value, int):
        return size(value).replace(" ", "")
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _checked(result: Result) -> str:
    if not result.samples_s:
        return "no sample"
    word = "yes" if result.checked_against == "known answer" else "agrees"
    return f"{word if result.verified else 'unverified'}, {len(result.samples_s)}x"


def _heading(run: Run) -> str:
    return "operation" if any(result.operation for result in run.results) else "engine"
