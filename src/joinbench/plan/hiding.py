"""Take secrets and control characters out of a user's values, before anything can echo them."""

from typing import Any

from joinbench.spec.secrets import masked


def hide(value: Any) -> Any:
    return masked(_printable(value))


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    if not isinstance(value, str):
        return value
    return "".join(each if each.isprintable() or each.isspace() else "?" for each in value)
