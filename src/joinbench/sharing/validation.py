"""What a run from elsewhere must be, so that both databases take it and every view can show it."""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from joinbench.measure.records import RunRecord, Trace
from joinbench.sharing.shape import mistyped
from joinbench.sharing.text import Where
from joinbench.store import schema

OURS = "joinbench"
"""The `source` of a run that another site made with this tool."""
MOST_DEPTH = 30
MOST_FRAMES = 500
LONGEST_NAME = 200
LONGEST_TEXT = 2**20
MOST = {"engines": 100, "stages": 1000, "workers": 20_000, "notes": 1000, "warnings": 1000}

_ID = re.compile("[0-9a-f]{32}")
_YEARS = range(2000, 2200)
# Ratios and squares of such figures stay finite.
_SMALLEST, _LARGEST = 1e-30, 2**63
_SECONDS = (1e-9, 1e9)
_SMALL_COLUMNS = {
    column.name
    for table in schema.metadata.tables.values()
    for column in table.c
    if type(column.type) is sa.Integer
}

Faults = Iterator[tuple[Where, str]]


def first_fault(run: RunRecord) -> tuple[Where, str] | None:
    """Its fields have the right types already. Each check relies on those before it."""
    for check in (_values, _header, _measurements):
        for fault in check(run):
            return fault
    return None


def _values(value: Any, where: Where = ()) -> Faults:
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT:
            yield where, f"it is longer than the limit of {LONGEST_TEXT:,} characters"
    elif isinstance(value, int | float):
        # Written so that NaN fails. A seed may be as large as its user likes.
        if not (value == 0 or _SMALLEST <= abs(value) < _LARGEST or where[-1] == "seed"):
            yield where, "it is out of range"
    elif isinstance(value, datetime):
        if value.tzinfo is None or value.year not in _YEARS:
            yield where, f"it must be a time with a zone, from the year {_YEARS[0]} on"
    elif len(where) > MOST_DEPTH:
        yield where[:3], f"it is nested more than {MOST_DEPTH} deep"
    elif isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(item, (*where, key))
    elif is_dataclass(value):
        for key, item in vars(value).items():
            yield from _values(item, (*where, key))
            if isinstance(item, int | float) and item < 0:
                yield (*where, key), "it cannot be negative"
            elif key in _SMALL_COLUMNS and (item or 0) >= 2**31:
                yield (*where, key), "it is out of range"


def _header(run: RunRecord) -> Faults:
    # Ids become the names of a published site's files.
    for key, text in {"id": run.id, "sweep_id": run.sweep_id}.items():
        if text is not None and not _ID.fullmatch(text):
            yield (key,), "it must be 32 hex digits"
    if (run.sweep_id is None) != (run.sweep_point is None):
        yield ("sweep_point",), "it goes with sweep_id"
    if run.status == "running":
        yield ("status",), "the run has not ended. Export it again when it has"
    if (run.left_rows is None) != (run.right_rows is None):
        yield ("right_rows",), "it goes with left_rows"
    for key, most in MOST.items():
        if len(getattr(run, key)) > most:
            yield (key,), f"it is longer than the limit of {most:,}"
    if len(set(run.engines)) < len(run.engines):
        yield ("engines",), "one is listed twice"
    yield from ((("spec", *where), fault) for where, fault in mistyped(run.spec))
    if not run.spec.get("workload", {}).get("kind"):
        yield ("spec", "workload", "kind"), "it is missing"
    names: dict[Where, str | None] = {
        ("name",): run.name,
        ("spec", "name"): run.spec.get("name") or "",
        ("site",): run.site,
        ("source",): run.source,
        **{("engines", at): engine for at, engine in enumerate(run.engines)},
    }
    for where, name in names.items():
        if name is not None and not is_name(name):
            yield where, f"it must be one line of 1 to {LONGEST_NAME} characters"


def is_name(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and text.splitlines() == [text]


def is_time(seconds: float | None) -> bool:
    return seconds is not None and _SECONDS[0] <= seconds <= _SECONDS[1]


def _measurements(run: RunRecord) -> Faults:
    is_ours = run.source in (None, OURS)
    for at, sample in enumerate(run.samples):
        if sample.engine not in run.engines:
            yield ("samples", at, "engine"), "it is not among the run's engines"
        if not is_ours and sample.status != "unverified":
            yield ("samples", at, "status"), "another tool's samples must be unverified"
        is_needed = sample.loads or sample.status in ("accepted", "unverified")
        if (is_needed or sample.seconds is not None) and not is_time(sample.seconds):
            yield ("samples", at, "seconds"), "it must be a time above 0"
        for address in sample.loads:
            # It is part of a key, and PostgreSQL limits the size of those.
            if not is_name(address):
                yield ("samples", at, "loads"), "a worker's address is empty or too long"
    for at, worker in enumerate(run.workers):
        if not worker.threads:
            yield ("workers", at, "threads"), "it must be at least 1"
    for at, link in enumerate(run.links):
        if link.bytes_per_s == 0:
            yield ("links", at, "bytes_per_s"), "it must be above 0, or null"
    for at, transfer in enumerate(run.transfers):
        if not is_time(transfer.seconds) or not transfer.size_bytes:
            yield ("transfers", at), "its time and its size must be above 0"
    for at, trace in enumerate(run.traces):
        if trace.sample >= len(run.samples):
            yield ("traces", at, "sample"), "the run has no such sample"
        yield from ((("traces", at, *where), fault) for where, fault in _trace(trace))


def _trace(trace: Trace) -> Faults:
    for stack, count in trace.profile.items():
        if count < 1 or stack.count(";") >= MOST_FRAMES:
            yield ("profile",), f"stacks need a count above 0, and at most {MOST_FRAMES} frames"
    for at, task in enumerate(trace.task_stream):
        match task:
            case {
                "name": str(),
                "worker": str(),
                "input_bytes": int(),
                "output_bytes": int() | None,
                "spans": list(spans),
            } if all(map(_is_span, spans)):
                continue
        yield ("task_stream", at), "a task needs name, worker, input_bytes, output_bytes and spans"


def _is_span(span: object) -> bool:
    match span:
        case [str(), int() | float(), int() | float()]:
            return True
    return False
