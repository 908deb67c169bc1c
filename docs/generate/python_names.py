"""The public names and the JSON's fields, from their docstrings."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import griffe

import joinbench
from docs.generate.markdown import code, table
from joinbench.advisor.model import Plan
from joinbench.advisor.prediction import Forecast
from joinbench.analysis.breakdown import Breakdown
from joinbench.analysis.sweeps import Sweep
from joinbench.many_runs.tuning.study import Tuned
from joinbench.measure.metrics import BUILT_IN

_PRINTED = {
    "`run`, `accept`, `record` and `show`; `runs` prints a list": joinbench.Run,
    "`sweep` and `compare`": Sweep,
    "`plan`": Plan,
    "`plan --like`": Forecast,
    "`tune`": Tuned,
}


def names_page() -> Iterator[str]:
    yield "# Python"
    yield "These are the public names of `joinbench`. Every other name is private."
    for name in sorted(joinbench.__all__, key=lambda name: (name[0].isupper(), name)):
        source = _source(getattr(joinbench, name))
        yield f"## {name}"
        if source.is_function:
            yield f"```text\njoinbench.{_signature(source)}\n```"
        yield _text(source)
        if name == "Run":
            yield "Its attributes are [the fields of its JSON](json.md#run)."
        elif source.is_class:
            members = [each for each in source.members.values() if each.is_public]
            rows = [(code(_signature(each)), _text(each)) for each in members if _text(each)]
            yield table(("Member", "Meaning"), rows)


def json_page() -> Iterator[str]:
    yield "# JSON output"
    yield (
        "A figure that could not be measured is null. A name that ends in `_s` is in seconds. "
        "The output of `check` is [on the page of series](series.md#statuses)."
    )
    yield table(("Command", "Prints"), [(name, _type(kind)) for name, kind in _PRINTED.items()])
    records = list(_PRINTED.values())
    for record in records:
        hints = {} if record is Breakdown else get_type_hints(record)
        records += dict.fromkeys(k for k in _records(hints.values()) if k not in records)
        members = _source(record).members
        yield from (f"## {record.__name__}", _text(_source(record)))
        rows = [(code(name), _type(kind), _text(members[name])) for name, kind in hints.items()]
        yield table(("Field", "Type", "Meaning"), rows)
    yield "## Metrics"
    yield "Each is taken of each worker in each sample. Those marked * are in no `breakdown`."
    rows = [(code(name) + "*" * (not each.add), each.meaning) for name, each in BUILT_IN.items()]
    yield table(("Metric", "Meaning"), rows)


def _records(kinds: Any) -> Iterator[type]:
    for kind in kinds:
        yield from [kind] if is_dataclass(kind) else _records(get_args(kind))


def _type(kind: Any) -> str:
    if is_dataclass(kind):
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part is not type(None)]
    if origin is Literal:
        return code(*parts)
    if origin in (list, tuple):
        return f"list of {_type(parts[0])}"
    if parts and origin is not dict:
        return _type(parts[0])
    words = {"str": "text", "int": "number", "float": "number", "bool": "true or false"}
    return (words | {"dict": "map", "datetime": "time"}).get((origin or kind).__name__, "any")


@cache
def _package(name: str) -> Any:
    sources = Path(joinbench.__file__).parents[1]
    return griffe.load(name, search_paths=[sources], allow_inspection=False)


def _source(thing: Any) -> Any:
    package, _, module = thing.__module__.partition(".")
    return _package(package)[f"{module}.{thing.__name__}"]


def _text(source: Any) -> str:
    return source.docstring.value if source.docstring else ""


def _signature(source: Any) -> str:
    if not source.is_function:
        return source.name
    words = []
    for each in source.parameters:
        if each.kind is griffe.ParameterKind.keyword_only and "*" not in words:
            words.append("*")
        if each.name != "self":
            words.append(each.name + f"={each.default}" * (each.default is not None))
    return f"{source.name}({', '.join(words)})"
