"""Turn a YAML file and ``a.b=value`` settings into nested dicts of text.

Scalars stay text, and the spec's own types read them. YAML's guesses would make `no` false, `010`
eight and `1:00:00` 3600.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml

from joinbench.common.errors import BadInput
from joinbench.spec.array import ArraySpec
from joinbench.spec.units import Unquoted

MOST_BYTES = 2**18
MOST_DEPTH = 20
MOST_VALUES = 10_000
"""Counted with aliases written out."""

_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_OWN_FILES = [
    ("workload.dataset", "files"),
    ("workload.rows", None),
    ("workload.rows_per_worker", None),
]
_IMPLIED: dict[str, Any] = {
    "workload.rows": [("workload.rows_per_worker", None)],
    "workload.rows_per_worker": [("workload.rows", None)],
    "workload.array.size": [("workload.array.chunks_per_worker", ArraySpec().chunks_per_worker)],
    "workload.array.chunks_per_worker": [("workload.array.size", None)],
    "cluster.address": [("cluster.provider", "attach")],
    "workload.files.left": _OWN_FILES,
    "workload.files.right": _OWN_FILES,
    "workload.files.keys": [("workload.files.left_keys", []), ("workload.files.right_keys", [])],
    "workload.files.left_keys": [("workload.files.keys", [])],
    "workload.files.right_keys": [("workload.files.keys", [])],
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise _fault(f"it is nested more than {MOST_DEPTH} deep", self.peek_event().start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return text if node.style else Unquoted(text)


def read_file(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".py":
        raise BadInput(
            f"{path} is a script, and a spec is a YAML file. To run the script as it is, and see "
            f"where its time goes: joinbench record {shlex.quote(str(path))}"
        )
    return read_mapping(read_small(path), path)


def read_small(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise BadInput(f"{path} is too large: the limit is {MOST_BYTES // 1024} KiB.")
    return content


def read_mapping(content: bytes, path: Path) -> dict[str, Any]:
    given = _parse(content, str(path))
    if given is not None and not isinstance(given, dict):
        raise BadInput(f"{path} must hold keys and values, such as `repeats: 5`.")
    return given or {}


def read_setting(setting: str, flag: str = "--set") -> tuple[str, Any]:
    """The key and value of ``a.b=value``. Only lists, maps, quotes and null are read as YAML."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not all(key.split(".")):
        raise BadInput(f"{flag} {key}: write it as key=value, such as cluster.workers=4.")
    is_yaml = text in ("", "null", "~") or text[0] in "[{'\""
    return key, _parse(text, f"{flag} {key}") if is_yaml else Unquoted(text)


def read_values(setting: str, flag: str = "--vary") -> tuple[str, list[Any]]:
    """The key and values of ``a.b=x,y``. A value that is a list goes in brackets."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not text or not all(key.split(".")):
        raise BadInput(f"{flag} {key}: write it as key=values, such as cluster.workers=1,2,4.")
    values = _parse(f"[{text}]", f"{flag} {key}")
    if not isinstance(values, list):
        raise BadInput(f"{flag} {key}: its brackets do not match.")
    return key, values[0] if len(values) == 1 and isinstance(values[0], list) else values


def with_changes(given: Mapping[str, Any], changes: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """A change also replaces what `given` says in another way."""
    implied = [
        change
        for key, value in changes
        if value not in (None, [])
        for change in _IMPLIED.get(key, ())
    ]
    chosen = {(key, str(value).lower()) for key, value in changes}
    if ("cluster.protocol", "tcp") in chosen:
        implied.append(("cluster.ucx", None))
    if any(key == "workload.kind" and kind != "join" for key, kind in chosen):
        implied.append(("workload.rows", None))
    changed = dict(given)
    for key, value in [*implied, *changes]:
        changed = with_value(changed, key, value)
    return changed


def with_value(given: Any, key: str, value: Any) -> dict[str, Any]:
    """A copy of `given` in which the dotted `key` has `value`, and the keys beside it are kept."""
    section = given if isinstance(given, dict) else {}
    first, _, rest = key.partition(".")
    return {**section, first: with_value(section.get(first), rest, value) if rest else value}


def _parse(content: bytes | str, source: str) -> Any:
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
        if "\xa0".encode() in (content.encode() if isinstance(content, str) else content):
            hint = " It holds no-break spaces, as text pasted from a page does: retype them."
        raise BadInput(f"{source}{line}: {problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise BadInput(
            f"{source} is not plain text at position {error.position}. Save it as UTF-8."
        ) from None
    except (ValueError, LookupError, AttributeError):
        raise BadInput(f"{source}: a value does not fit its !!tag. Leave the tag out.") from None


def _check(root: yaml.Node) -> None:
    """Refuse a key given twice, which YAML would drop silently, and aliases that blow up."""
    waiting, seen = [root], 0
    while waiting:
        node, seen = waiting.pop(), seen + 1
        if seen + len(waiting) > MOST_VALUES:
            raise _fault(f"it holds more than {MOST_VALUES:,} values", node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            keys = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _fault("a key must be a plain word", key.start_mark)
                if key.value in keys:
                    raise _fault(f"{key.value} is given twice", key.start_mark)
                keys.add(key.value)
                waiting.append(value)


def _fault(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
