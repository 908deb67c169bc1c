"""Check given values against the spec's keys, and word each fault for the person who typed it."""

import reprlib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from joinbench.common.secrets import masked
from joinbench.spec.model import Spec
from joinbench.spec.section import Section
from joinbench.spec.units import SecretInSpec

_OTHER_NAMES = {
    "on": "keys",
    "left_on": "left_keys",
    "right_on": "right_keys",
    "n_workers": "workers",
    "nthreads": "threads_per_worker",
}
_WORDING = {
    "model_type": "write keys and values under it",
    "tuple_type": "write a list, such as [a, b]",
    "list_type": "write a list, such as [a, b]",
    "dict_type": "write keys and values under it",
    "too_short": "give at least one",
    "string_type": "write text",
    "bool_parsing": "write true or false",
    "bool_type": "write true or false",
    "float_parsing": "write a number, such as 0.3",
    "float_type": "write a number, such as 0.3",
}


def validate(given: Mapping[str, Any]) -> tuple[Spec, dict[str, str]]:
    """The faults by key, and the spec without those keys, so that later checks can still run."""
    rest, faults = dict(given), dict[str, str]()
    while True:
        try:
            return Spec.model_validate(rest), faults
        except ValidationError as errors:
            for error in errors.errors():
                path = _without_indexes(error)
                faults.setdefault(".".join(map(str, path)), _explain(error, path))
                rest = _without(rest, path)


def _without_indexes(error: ErrorDetails) -> list[Any]:
    if error["type"] == "invalid_key":
        return [*error["loc"][:-1], error["input"]]
    return [step for step in error["loc"] if isinstance(step, str)]


def _without(section: dict[str, Any], path: list[Any]) -> dict[str, Any]:
    first, *rest = path
    if rest and isinstance(section.get(first), Mapping):
        return {**section, first: _without(dict(section[first]), rest)}
    return {key: value for key, value in section.items() if key != first}


def _explain(error: ErrorDetails, path: list[Any]) -> str:
    if error["type"] in ("extra_forbidden", "invalid_key"):
        return f"unknown key. {_nearest(list(map(str, path)))}"
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SecretInSpec):
        return f"{cause}."
    advice = str(cause or _WORDING.get(error["type"]) or error["msg"])
    for subject in ("Input should", "String should"):
        advice = advice.replace(subject, "it must")
    (shown,) = masked({path[-1] if path else "": error["input"]}).values()
    value = "an empty value" if error["input"] is None else reprlib.repr(shown)
    return f"{value} will not do: {advice}."


def _nearest(path: list[str]) -> str:
    *parents, typed = path
    known = list(_keys(Spec, ""))
    section = "".join(f"{parent}." for parent in parents)
    siblings = [
        key.removeprefix(section) for key in known if key.rpartition(".")[0] == section[:-1]
    ]
    name = typed.rpartition(".")[2].lower().replace("-", "_")
    name = _OTHER_NAMES.get(name, name)
    if "." in typed and section + typed in known:
        return "In YAML, write each part of it on a line of its own, indented."
    if name not in siblings and (
        elsewhere := [key for key in known if key.endswith(f".{name}") or key == name]
    ):
        return f"Did you mean {' or '.join(elsewhere)}?"
    if close := get_close_matches(name, siblings, n=1):
        return f"Did you mean {section}{close[0]}?"
    return f"The keys here are {', '.join(siblings)}."


def _keys(section: type[Section], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + (field.alias or name)
        if isinstance(field.default, Section):
            yield from _keys(type(field.default), f"{prefix}{name}.")
