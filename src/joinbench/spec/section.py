"""The base of every part of a spec: frozen, and with no unknown keys."""

import re
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model, model_validator

from joinbench.spec.units import choices_of


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", serialize_by_alias=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        # A heading whose keys are all commented out reads as null.
        given = {} if given is None else given
        if not isinstance(given, dict):
            return given
        given = dict(given)
        for name, field in cls.model_fields.items():
            if (key := field.alias or name) in given:
                kinds = (field.annotation, *field.metadata)
                known = {word.lower(): word for kind in kinds for word in choices_of(kind)}
                given[key] = _respelt(given[key], known) if known else given[key]
        return {**cls.implied_by(given), **given}

    @classmethod
    def implied_by(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Defaults that follow from other keys."""
        return {}


def section_of(options: Any) -> Any:
    """The type and default of a key that holds the fields of a dataclass, or none."""
    hints, defaults = (
        (get_type_hints(options, include_extras=True), vars(options())) if options else ({}, {})
    )
    keys: dict[str, Any] = {name: (hints[name], value) for name, value in defaults.items()}
    section = create_model("Options", __base__=Section, **keys)
    return section, section()


def _respelt(value: Any, known: dict[str, str]) -> Any:
    """A choice may be written in any letter case."""
    if isinstance(value, list | tuple):
        return [_respelt(item, known) for item in value]
    if not isinstance(value, str):
        return value
    return re.sub(r"[^,\s]+", lambda word: known.get(word[0].lower(), word[0]), value)
