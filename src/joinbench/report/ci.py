"""A run, a comparison or the series, for a CI job: as JUnit XML, and as Markdown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from joinbench.analysis.changes import Edit
from joinbench.analysis.history import RAISED, Series
from joinbench.analysis.summary import Run
from joinbench.analysis.sweeps import Sweep
from joinbench.common.words import seconds
from joinbench.report import markdown
from joinbench.report.acceptance import reading_rows, suspect_rows
from joinbench.report.changes import change_rows, edit_lines
from joinbench.report.description import overview
from joinbench.report.series import remedy
from joinbench.report.sweeps import headline_of, missing_ratios, point_rows, sweep_findings
from joinbench.report.tables import (
    grid_rows,
    hardware_rows,
    limit_rows,
    result_rows,
    settings_text,
    usage_rows,
)
from joinbench.report.verdict import Remark, findings, outcome

_Standing = Literal["passed", "failure", "error", "skipped"]
"""But for the first, these are JUnit's elements."""
_OF_GATE: dict[str, _Standing] = {"pass": "passed", "fail": "failure", "inconclusive": "error"}
_UNJUDGED = ("too-little-data", "superseded", "retired")
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Check(NamedTuple):
    name: str
    standing: _Standing
    text: str
    seconds: float | None = None


@dataclass(frozen=True)
class Summary:
    name: str
    headline: str
    lines: Sequence[str]
    tables: Sequence[Sequence[Mapping[str, str]]]
    findings: Sequence[Remark]
    checks: Sequence[Check]
    """One of them fails whenever the command's exit code is not 0."""
    edits: Sequence[Edit] = ()


def of_run(run: Run) -> Summary:
    headline = outcome(run).headline
    checks = [
        Check("run", "passed" if run.status == "completed" else "error", run.error or headline)
    ]
    wrong = {sample.engine: sample.reason for sample in run.set_aside if sample.status == "wrong"}
    for result in run.results:
        if result.name in wrong:
            checks.append(Check(result.name, "failure", f"Wrong answer: {wrong[result.name]}."))
        elif result.samples_s and not result.verified:
            text = f"A median of {seconds(result.median_s)}, but the answer was not checked."
            checks.append(Check(result.name, "error", text, result.median_s))
        elif result.samples_s:
            which = "right" if result.checked_against == "known answer" else "same"
            text = f"The {which} answer, in a median of {seconds(result.median_s)}."
            checks.append(Check(result.name, "passed", text, result.median_s))
        else:
            checks.append(Check(result.name, "skipped", "The run ended before its first sample."))
    checks += [
        Check(f"limits.{limit.name}", "passed" if limit.passed else "failure", limit.message)
        for limit in run.limits
    ]
    lines = [f"Run {run.id[:8]} of {run.spec['name']}", *overview(run)]
    of_acceptance = suspect_rows, limit_rows, reading_rows
    tables = [
        rows(run) for rows in (*of_acceptance, grid_rows, result_rows, usage_rows, hardware_rows)
    ]
    return Summary(run.spec["name"], headline, lines, tables, findings(run), checks)


def of_comparison(swept: Sweep) -> Summary:
    checks = [Check(gate.name, _OF_GATE[gate.gate], gate.message) for gate in swept.gates]
    if not swept.gate:
        checks = [
            Check(f"{point.name}, {settings_text(point.settings)}", "passed", "", point.median_s)
            for point in swept.points
        ]
    checks += [
        Check(f"run {failure.run_id[:8]}", "error", failure.error or "It failed.")
        for failure in swept.failures
    ]
    if swept.missed_limits:
        checks.append(Check("limits", "failure", "\n".join(swept.missed_limits)))
    found = [*missing_ratios(swept), *sweep_findings(swept)]
    headline = f"Gate: {swept.gate}" if swept.gate else headline_of(swept)
    tables = point_rows(swept), change_rows(swept.changes)
    return Summary(swept.name, headline, [], tables, found, checks, swept.edits)


def of_series(found: Sequence[Series]) -> Summary:
    checks, rows = [], []
    for series in sorted(found, key=lambda each: each.status not in RAISED):
        text = " ".join(filter(None, (series.message, remedy(series))))
        standing: _Standing = "skipped" if series.status in _UNJUDGED else "passed"
        standing = "failure" if series.status in RAISED else standing
        last_s = series.timed[-1].seconds if series.timed else None
        checks.append(Check(f"{series.title} ({series.id})", standing, text, last_s))
        rows.append({"series": series.title, "status": series.status, "reason": text})
    raised = sum(series.status in RAISED for series in found)
    headline = f"Series that need a look: {raised:,} of {len(found):,}"
    if not found:
        headline = "Nothing was judged: no tracked run has ended"
        checks.append(Check("series", "error", headline))
    return Summary("check", headline, [], [rows], [], checks)


def as_junit(summary: Summary) -> bytes:
    def add(
        parent: ElementTree.Element, tag: str, text: str = "", **values: object
    ) -> ElementTree.Element:
        cleaned = {name: _NOT_IN_XML.sub("\ufffd", str(value)) for name, value in values.items()}
        child = ElementTree.SubElement(parent, tag, cleaned)
        child.text = _NOT_IN_XML.sub("\ufffd", text)
        return child

    standings: list[str] = [check.standing for check in summary.checks]
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {name: standings.count(standing) for name, standing in counts.items()}
    root, name = ElementTree.Element("testsuites"), f"joinbench.{summary.name}"
    suite = add(root, "testsuite", "", name=name, tests=len(standings), **totals)
    for check in summary.checks:
        time = f"{check.seconds or 0:.3f}"
        case = add(suite, "testcase", classname=name, name=check.name, time=time)
        if check.standing == "passed":
            add(case, "system-out", check.text)
        else:
            add(case, check.standing, check.text, message=check.text.partition("\n")[0])
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def as_markdown(summary: Summary) -> bytes:
    parts = [
        f"## {markdown.plain(summary.headline)}",
        "  \n".join(map(markdown.plain, summary.lines)),
        *map(markdown.table, summary.tables),
        markdown.listed(summary.findings),
        markdown.diff(edit_lines(summary.edits)),
    ]
    return ("\n\n".join(filter(None, parts)) + "\n").encode(errors="replace")
