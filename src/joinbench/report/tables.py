"""A run's figures as rows of text, the same wherever they are shown."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from toolz import groupby

from joinbench.analysis.breakdown import TOTALS
from joinbench.analysis.limits import shown
from joinbench.analysis.nodes import usual
from joinbench.analysis.results import Result
from joinbench.analysis.summary import Run
from joinbench.common.words import UNKNOWN, money, number, rate, seconds, size
from joinbench.report.suite import standings, time_s
from joinbench.workloads import workload_of

TEXT_COLUMNS = {
    *("engine", "operation", "work", "checked", "plan", "verdict", "limit", "as", "reason"),
    *("id", "run", "name", "started", "status", "settings", "median times", "verdict then"),
    *("CPU", "GPU", "UUIDs", "RDMA", "transport", "network card", "OS", "differs in"),
    *("hardware", "each node", "most nodes", "node", "address"),
    *("step", "line", "code", "suspect", "host", "test"),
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


class Marked(str):
    """A cell that stands out, where there are colours."""

    tone: Literal["good", "warn"]


def _marked(text: str, tone: Literal["good", "warn"]) -> Marked:
    (cell := Marked(text)).tone = tone
    return cell


def grid_rows(run: Run) -> list[dict[str, str]]:
    """For many operations: each one's bottleneck and median, with a column for each engine."""
    if not (found := standings(run)):
        return []
    blank = dict.fromkeys((str(each.engine) for each in run.results), UNKNOWN)
    marks = [(found.slowest.operation, "slowest")]
    marks += [(found.worst_ratio[0].operation, "worst ratio")] if found.worst_ratio else []
    rows = []
    by_operation = groupby(lambda each: each.operation, [*run.results, *run.geometric_means])
    for operation, results in by_operation.items():
        name = operation or "geometric mean"
        if words := [word for marked, word in marks if marked == operation]:
            name = _marked(f"{name} ({', '.join(words)})", "warn")
        row, timed = {"operation": name, **blank}, list(filter(time_s, results))
        for result in results:
            is_fastest = bool(timed[1:]) and result is min(timed, key=time_s)
            word = result.bottleneck.kind if result.bottleneck else ""
            word = "winner" if is_fastest and not operation else word
            cell = f"{word} {seconds(result.median_s)}".strip()
            row[str(result.engine)] = _marked(cell, "good") if is_fastest else cell
        rows.append(row)
    return rows


def median_sample_note(run: Run, most: int | None = None) -> str:
    """Which sample each breakdown is of, since with an even number none took the median time."""
    results = [result for result in run.results if result.breakdown]
    if run.is_recording or not results:
        return ""
    told = [
        f"The median sample of {result.name} is repeat {result.median_sample_repeat}, which took "
        f"{seconds(result.median_sample_s)}."
        for result in results[:most]
    ]
    if any(len(result.samples_s) % 2 == 0 for result in results):
        told.append("Of two samples in the middle, the faster counts as the median one.")
    return " ".join(told)


def limit_rows(run: Run) -> list[dict[str, str]]:
    return [
        {
            "limit": limit.name,
            "required": shown(run.spec, limit.name, limit.required),
            "measured": shown(run.spec, limit.name, limit.measured),
            "verdict": "passed" if limit.passed else "MISSED",
        }
        for limit in run.limits
    ]


def hardware_rows(run: Run) -> list[dict[str, str]]:
    whose = "most nodes" if any(node.has_odd_hardware for node in run.nodes) else "each node"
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
        if name != "shared_bytes" or any(getattr(each.breakdown, name, 0) for each in run.results)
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
