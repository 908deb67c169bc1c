"""The keys of a spec and their types, for runs that were not made here.

Only the types are held to. The spec's limits are for starting a run, and may have been others in
the release or the tool that made this one.
"""

from collections.abc import Mapping
from typing import Any, get_type_hints

from pydantic import BaseModel, create_model

from joinbench.spec import Spec
from joinbench.spec.section import Section


def _types(section: type[Section]) -> dict[str, Any]:
    hints = get_type_hints(section)
    return {
        key.alias or name: _types(hints[name]) if isinstance(key.default, Section) else hints[name]
        for name, key in section.model_fields.items()
    }


def _model(types: Mapping[str, Any]) -> type[BaseModel]:
    keys: dict[str, Any] = {
        key: (_model(kind) if isinstance(kind, dict) else kind | None, None)
        for key, kind in types.items()
    }
    return create_model("StoredSection", **keys)


TYPES = _types(Spec)
"""For each key its type or, if it is a section, a dict like this one."""
StoredSpec = _model(TYPES)
"""Any key may be missing or null, and there may be others."""


def completed(given: Mapping[str, Any], types: Mapping[str, Any] = TYPES) -> dict[str, Any]:
    """With null for every key that is not given: a default would claim what nobody knows."""
    return {
        key: completed(given.get(key, {}), kind) if isinstance(kind, dict) else given.get(key)
        for key, kind in types.items()
    } | {key: value for key, value in given.items() if key not in types}
