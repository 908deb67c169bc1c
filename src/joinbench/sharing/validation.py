"""What a run from elsewhere must be, so that both databases take it and every view can show it."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from joinbench.measure.records import (
    Link,
    RunRecord,
    Sample,
    Trace,
    Transfer,
    WhatIf,
    Worker,
    WorkerMetrics,
)
from joinbench.sharing.stored_spec import StoredSpec
from joinbench.sharing.untrusted import Where
from joinbench.store.schema import INT32_COLUMNS
from joinbench.workloads.base import Answer

OURS = "joinbench"
"""The `source` of a run that another site made with this tool."""
MOST_DEPTH = 30
MOST_FRAMES = 500
LONGEST_NAME = 200
LONGEST_TEXT = 2**20
MOST = {
    "workers": 20_000,
    **dict.fromkeys(("engines", "stages", "notes", "warnings", "other_metrics"), 1000),
}
"""The items in a record's field."""

_YEARS = range(2000, 2200)
# Ratios and squares of such figures stay finite.
_SMALLEST, _LARGEST = 1e-30, 2**63
_MISSING = "it is missing"
_UNKNOWN_FIELD = "unknown field. If a newer joinbench wrote it, upgrade this one"
_WORDING = {
    **dict.fromkeys(("missing", "missing_argument"), _MISSING),
    **dict.fromkeys(("extra_forbidden", "unexpected_keyword_argument"), _UNKNOWN_FIELD),
}

Fault = tuple[Where, str]


def is_name(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and text.splitlines() == [text]


def is_time(seconds: float) -> bool:
    return 1e-9 <= seconds <= 1e9


def _are_sums(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(Answer.from_stored(None, None, text))
    return False


# Ids become the names of a published site's files.
_ID = re.compile("[0-9a-f]{32}").fullmatch, "it must be 32 hex digits"
_ONE_LINE = f"one line of 1 to {LONGEST_NAME} characters"
_NAME = is_name, f"it must be {_ONE_LINE}"
# A worker's address is part of a key, and PostgreSQL limits the size of those.
_NAMES = lambda names: all(map(is_name, names)), f"each name in it must be {_ONE_LINE}"
_TIME = is_time, "it must be a time above 0"
_RULES: dict[type, dict[str, tuple[Callable[[Any], object], str]]] = {
    RunRecord: {
        **dict.fromkeys(("id", "sweep_id"), _ID),
        **dict.fromkeys(("name", "site", "source"), _NAME),
        "status": (
            lambda status: status != "running",
            "the run has not ended. Export it again when it has",
        ),
        "engines": _NAMES,
    },
    Worker: {"threads": (bool, "it must be at least 1")},
    WhatIf: {"workers": (bool, "it must be at least 1")},
    Link: {"bytes_per_s": (bool, "it must be above 0, or null")},
    Transfer: {"seconds": _TIME, "size_bytes": (bool, "it must be above 0")},
    Sample: {
        "seconds": _TIME,
        "loads": _NAMES,
        "checksum": (re.compile("[0-9a-f]{16}").fullmatch, "it must be 16 hex digits"),
        "sums": (_are_sums, "it must be an answer's sums, as joinbench stores them"),
    },
    WorkerMetrics: {"other_metrics": _NAMES},
    Trace: {
        "profile": (
            lambda stacks: all(n > 0 and s.count(";") < MOST_FRAMES for s, n in stacks.items()),
            f"stacks need a count above 0, and at most {MOST_FRAMES} frames",
        )
    },
}
"""For a field that is not null: what it must pass, and what is said if it does not."""


class _Task(BaseModel):
    name: str
    worker: str
    input_bytes: int
    output_bytes: int | None
    spans: list[tuple[str, float, float]]


_SPEC, _TASKS = TypeAdapter(StoredSpec), TypeAdapter(list[_Task])


def first_fault(run: RunRecord) -> Fault | None:
    """Its fields have the right types already. Each check relies on those before it."""
    return next(_in_value(run, ()), None) or next(_in_run(run), None)


def fault_of(errors: ValidationError, where: Where = ()) -> Fault:
    error = errors.errors(include_input=False)[0]
    said = _WORDING.get(error["type"], error["msg"].replace("Input should", "it must"))
    return (*where, *error["loc"]), said


def _in_value(value: Any, where: Where) -> Iterator[Fault]:
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT:
            yield where, f"it is longer than the limit of {LONGEST_TEXT:,} characters"
    elif isinstance(value, int | float):
        # Written so that NaN fails. A seed may be as large as its user likes.
        is_seed = where[-1] == "seed" and where[0] in ("spec", "sweep_point")
        if not (value == 0 or _SMALLEST <= abs(value) < _LARGEST or is_seed):
            yield where, "it is out of range"
    elif isinstance(value, datetime):
        if value.tzinfo is None or value.year not in _YEARS:
            yield where, f"it must be a time with a zone, from the year {_YEARS[0]} on"
    elif len(where) > MOST_DEPTH:
        yield where[:3], f"it is nested more than {MOST_DEPTH} deep"
    elif isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _in_value(item, (*where, key))
    elif is_dataclass(value):
        for key, item in vars(value).items():
            if item is not None:
                yield from _in_value(item, (*where, key))
                yield from _in_field(type(value), key, item, (*where, key))


def _in_field(record: type, key: str, value: Any, where: Where) -> Iterator[Fault]:
    if isinstance(value, int | float) and value < 0:
        yield where, "it cannot be negative"
    if key in INT32_COLUMNS and value >= 2**31:
        yield where, "it is out of range"
    if key in MOST and isinstance(value, list | dict) and len(value) > MOST[key]:
        yield where, f"it is longer than the limit of {MOST[key]:,}"
    if (rule := _RULES.get(record, {}).get(key)) and not rule[0](value):
        yield where, rule[1]


def _in_run(run: RunRecord) -> Iterator[Fault]:
    """What spans fields, or lies inside plain JSON."""
    for key, other in {"sweep_point": "sweep_id", "right_rows": "left_rows"}.items():
        if (getattr(run, key) is None) != (getattr(run, other) is None):
            yield (key,), f"it goes with {other}"
    if len(set(run.engines)) < len(run.engines):
        yield ("engines",), "one is listed twice"
    yield from _mistyped(_SPEC, run.spec, ("spec",))
    if not run.spec.get("workload", {}).get("kind"):
        yield ("spec", "workload", "kind"), _MISSING
    if not is_name(run.spec.get("name") or ""):
        yield ("spec", "name"), _NAME[1]
    for at, sample in enumerate(run.samples):
        if sample.engine not in run.engines:
            yield ("samples", at, "engine"), "it is not among the run's engines"
        if run.source not in (None, OURS) and sample.status != "unverified":
            yield ("samples", at, "status"), "another tool's samples must be unverified"
        if not sample.seconds and (sample.loads or sample.status in ("accepted", "unverified")):
            yield ("samples", at, "seconds"), _TIME[1]
    for at, trace in enumerate(run.traces):
        if trace.sample >= len(run.samples):
            yield ("traces", at, "sample"), "the run has no such sample"
        yield from _mistyped(_TASKS, trace.task_stream, ("traces", at, "task_stream"))


def _mistyped(kind: TypeAdapter[Any], value: Any, where: Where) -> Iterator[Fault]:
    try:
        # As JSON, where a list stands for a tuple.
        kind.validate_json(to_json(value), strict=True)
    except ValidationError as errors:
        yield fault_of(errors, where)
