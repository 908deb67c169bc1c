"""A stranger's text: saying where it is wrong, and rewriting every piece of it."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass, replace
from typing import Any

from joinbench.common.errors import BadInput

Where = Sequence[str | int]
"""The keys and positions that lead to a value in a JSON document."""

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class BadFile(BadInput):
    """One file cannot be imported. Others still can."""

    def __init__(self, fault: str, line: int | None = None) -> None:
        super().__init__(fault)
        self.line = line

    def about(self, name: str) -> str:
        where = name if self.line is None else f"{name}, line {self.line}"
        return harmless(f"{where}: {self}")


def harmless(text: str) -> str:
    """A terminal would obey escape codes, and PostgreSQL refuses NUL."""
    return _CONTROL.sub("\ufffd", text)


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def parse_json(text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        fault = "it is cut short. Copy it again" if is_cut else f"this is not JSON ({error.msg})"
        raise BadFile(f"{fault}.", first_line + error.lineno - 1) from None
    except BadFile:
        raise
    except (RecursionError, ValueError):
        raise BadFile("it is nested too deeply, or holds a huge number.", first_line) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise BadFile(f"the key {quoted(json.dumps(key))} is given twice in one object.")
    return found


def line_of(text: str, where: Where) -> int:
    """The line of a value in sound JSON or, if there is no such value, of what should hold it."""

    def after(position: int) -> int:
        gap = _BETWEEN.match(text, position)
        return gap.end() if gap else position

    def child(start: int, wanted: str | int) -> int | None:
        at, count = after(start + 1), 0
        while text[start] in "{[" and text[at] not in "}]":
            key: str | int = count
            if text[start] == "{":
                key, at = _DECODER.raw_decode(text, at)
            if key == wanted:
                return after(at)
            at, count = after(_DECODER.raw_decode(text, after(at))[1]), count + 1
        return None

    position = after(0)
    for step in where:
        if (found := child(position, step)) is None:
            break
        position = found
    return text.count("\n", 0, position) + 1


def rewritten(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of records or JSON, with `change` applied to all text in it, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [rewritten(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): rewritten(item, change) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{k: rewritten(item, change) for k, item in vars(value).items()})
    return value
