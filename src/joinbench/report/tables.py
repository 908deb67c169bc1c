"""A run's figures as rows of text, the same wherever they are shown."""

import json
from collections.abc import Mapping
from typing import Any

from joinbench.analysis.breakdown import TOTALS
from joinbench.analysis.limits import shown
from joinbench.analysis.results import Result
from joinbench.analysis.summary import Run
from joinbench.common.words import UNKNOWN, number, rate, seconds, size
from joinbench.workloads import workload_of

TEXT_COLUMNS = {
    *("engine", "operation", "work", "checked", "plan", "verdict", "limit", "as", "reason"),
    *("id", "run", "name", "started", "status", "settings", "median times", "verdict then"),
    *("CPU", "GPU", "driver", "UUIDs", "RDMA", "transport"),
}
"""They are set to the left, and figures to the right."""
_BY_UNIT = {"seconds": seconds, "bytes": size, "count": number}


def result_rows(run: Run) -> list[dict[str, str]]:
    heading, has_rows = _heading(run), workload_of(run.spec).unit == "rows"
    wrong = {sample.engine for sample in run.set_aside if sample.status == "wrong"}
    return [
        {
            heading: result.name,
            "median": seconds(result.median_s),
            "spread": UNKNOWN if result.spread is None else f"±{result.spread:.0%}",
            "throughput": rate(result.throughput_bytes_per_s),
            **({"rows out": number(result.rows_out)} if has_rows else {}),
            "checked": "WRONG" if result.name in wrong else _checked(result),
            "plan": result.plan or UNKNOWN,
        }
        for result in run.results
    ]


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


def time_rows(run: Run) -> list[dict[str, str]]:
    heading = _heading(run)
    return [
        {
            heading: result.name,
            **{
                metric.heading: _BY_UNIT[metric.unit](getattr(time, name))
                for name, metric in TOTALS.items()
                if metric.heading and metric.device in (None, run.device)
            },
        }
        for result in run.results
        if (time := result.breakdown)
    ]


def medians(run: Run) -> list[str]:
    return [f"{each.name} {seconds(each.median_s)}" for each in run.results if each.samples_s]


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
    return f"{'yes' if result.verified else 'unverified'}, {len(result.samples_s)}x"


def _heading(run: Run) -> str:
    return "operation" if any(result.operation for result in run.results) else "engine"
