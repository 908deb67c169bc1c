"""Every key of a spec: as a page, and as a JSON Schema for editors."""

import json
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from docs.generate.markdown import code, table
from joinbench.common.words import size
from joinbench.spec import Spec, units
from joinbench.spec.section import Section

_OPENING = """\
A spec is a YAML file, and every key has a default. `--set a.b=value` sets any key.

Write a count as `2000000`, `2_000_000` or `2e6`, a size as `4GiB` or `500MB`, and a time as `90s`,
`5m` or `2h`. A rate says bits or bytes, as in `10Gbit/s` or `2GiB/s`. A list may be written with
commas, and a choice in any letter case.

A spec may have 256 KiB, 20 levels and 10,000 values. A key that can have no effect is refused, and
so is [what looks like a secret](../how/security.md#secrets).

To have your editor complete and check a spec, save [its JSON Schema](spec.schema.json) beside it,
and begin the spec with this line:

```yaml
# yaml-language-server: $schema=spec.schema.json
```"""
_TEXT_OR_NUMBER = ["string", "number"]
_UNITS = {
    "size": units.Bytes,
    "time": units.Seconds,
    "rate": units.BytesPerSecond,
    "share": units.Share,
}
_PLAIN = {
    dict: ("map", ["object"]),
    tuple: ("list", ["array", *_TEXT_OR_NUMBER]),
    bool: ("true or false", ["boolean"]),
    int: ("count", _TEXT_OR_NUMBER),
    float: ("number", _TEXT_OR_NUMBER),
}
"""What each is called, and the types that YAML may give it. To YAML, 2e6 is text."""
_BOUNDS = {"ge": "at least", "le": "at most"}


def page() -> Iterator[str]:
    yield from ("# The spec", _OPENING)
    yield from _section(Spec, "", {})


def _section(model: type[Section], path: str, seen: dict[type, str]) -> Iterator[str]:
    yield f"## {path or 'Top level'}"
    if seen.setdefault(model, path) != path:
        yield f"It has the same keys as {code(seen[model])}."
        return
    yield " ".join((model.__doc__ or "").split())
    keys = _keys(model).items()
    rows = [_row(key, field) for key, field in keys if not _is_section(field)]
    yield table(("Key", "Default", "Meaning"), rows)
    for key, field in keys:
        if _is_section(field):
            yield from _section(field.annotation, f"{path}.{key}".lstrip("."), seen)


def _row(key: str, field: FieldInfo) -> tuple[str, str, str]:
    kind, _ = _kind(field)
    bounds = [
        f"{words} {_shown(bound, kind)}"
        for part in _parts(field)
        for name, words in _BOUNDS.items()
        if (bound := getattr(part, name, None)) not in (None, 0)
    ]
    choices = code(*_choices(field))
    takes = f"Takes a {', '.join([kind, *bounds])}." * (kind not in ("text", "true or false"))
    if choices:
        takes = f"{'Any' if kind == 'list' else 'One'} of {choices}."
    default = field.get_default(call_default_factory=True)
    shown = "" if default in (None, (), {}) else code(_shown(default, kind))
    return code(key), shown, f"{field.description or ''} {takes}"


def _shown(value: Any, kind: str) -> str:
    if kind == "size":
        return size(value).replace(".00", "").replace(" ", "")
    if kind == "time":
        unit, unit_s = next(u for u in (("h", 3600), ("m", 60), ("s", 1)) if not value % u[1])
        return f"{value // unit_s}{unit}"
    if kind == "list":
        return "all"
    return value if isinstance(value, str) else json.dumps(value)


def schema() -> dict[str, Any]:
    """Pydantic's own describes a stored spec, and would refuse `4GiB`."""
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, "title": "A spec for joinbench", **_object(Spec)}


def _object(model: type[Section]) -> dict[str, Any]:
    properties = {key: _property(field) for key, field in _keys(model).items()}
    return {"type": ["object", "null"], "additionalProperties": False, "properties": properties}


def _property(field: FieldInfo) -> dict[str, Any]:
    if _is_section(field):
        return _object(field.annotation)
    kind, types = _kind(field)
    found = {"description": " ".join(_row("", field)[2].split()), "type": [*types, "null"]}
    if choices := _choices(field):
        found |= {"items": {"enum": choices}} if kind == "list" else {"enum": [*choices, None]}
    return found


def _keys(model: type[Section]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _is_section(field: FieldInfo) -> bool:
    return isinstance(field.default, Section)


def _choices(field: FieldInfo) -> list[str]:
    return [word for kind in (field.annotation, *field.metadata) for word in units.choices_of(kind)]


def _parts(kind: Any) -> Iterator[Any]:
    """A type and its constraints, but not those of its items."""
    yield get_origin(kind) or kind
    if isinstance(kind, FieldInfo):
        within = (kind.annotation, *kind.metadata)
    else:
        within = () if get_origin(kind) in (dict, tuple) else get_args(kind)
    for part in within:
        yield from _parts(part)


def _kind(field: FieldInfo) -> tuple[str, list[str]]:
    parts = list(_parts(field))
    for name, unit in _UNITS.items():
        if get_args(unit)[1] in parts:
            return name, _TEXT_OR_NUMBER
    return next((_PLAIN[each] for each in _PLAIN if each in parts), ("text", _TEXT_OR_NUMBER))
