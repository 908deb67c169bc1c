"""Note the line that asks for each expression, layer and graph, before Dask renames their tasks."""

import glob
import inspect
import os
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, cast

from joinbench.internals.hooks import Hooks, on_building, on_submitting, rewritten_from
from joinbench.measure.steps.frames import UserFiles, file_of, identity, outwards, package_of

MOST_NAMES = 200_000
Origin = tuple[str, str | None, int, str, str | None]
"""A step's name, file and line, the `identity` of its function, and the user's file of that."""

_WRAPPERS = {"wrapper", "wrapped", "inner", "func", "method", "hook", "call", "new", "init"}
_FUNCTIONS = (
    *("func", "function", "fn", "f", "op", "arg"),
    *("predicate", "binop", "perpartition", "grouper"),
)
_READERS = ("read_", "open_", "from_zarr", "from_npy_stack")
_TAKE_FILES = ("delayed", "submit", "map", "from_map", "from_sequence")


class Recent(OrderedDict[Any, Any]):
    """It forgets its oldest keys."""

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if len(self) > MOST_NAMES:
            self.popitem(last=False)


class Origins:
    def __init__(
        self, tag: str, users: UserFiles, is_wanted: Callable[[Any], bool] = lambda client: True
    ) -> None:
        """`is_wanted` is given the client that submits a graph, and None while one is built."""
        self._tag, self._users, self._is_wanted = tag, users, is_wanted
        self._known, self._shared, self._sized = Recent(), Recent(), Recent()
        self._names = deque[tuple[str, Origin, str]](maxlen=MOST_NAMES)
        self._paths = deque[tuple[Origin, str]](maxlen=MOST_NAMES)

    def follow_building(self, hooks: Hooks) -> None:
        on_building(hooks, self._on_expression, self._on_layer)

    def follow_submitting(self, hooks: Hooks) -> None:
        on_submitting(hooks, self._tags)

    def take(self) -> dict[str, Any]:
        """What is new: each name with its origin and first name, and the files that steps read."""
        names = [self._names.popleft() for _ in range(len(self._names))]
        paths = [self._paths.popleft() for _ in range(len(self._paths))]
        return {"names": names, "reads": [(origin, self._new_bytes(at)) for origin, at in paths]}

    def origin_of(self, name: str) -> Origin | None:
        return cast(Origin | None, self._known.get(name, [None])[0])

    def _on_expression(self, name: str, made: Any) -> None:
        if name in self._known or not self._is_wanted(None) or not (frames := self._calls()):
            return
        earlier, has_its_rows = rewritten_from(made, frames[:-1]) or ("", False)
        origin, first = self._known.get(earlier) or (self._origin(frames), name)
        self._note(name, origin, first if has_its_rows else name)

    def _on_layer(self, names: Iterator[str]) -> None:
        if self._is_wanted(None) and (frames := self._calls()):
            origin = self._origin(frames)
            for name in set(names):
                if name not in self._known:
                    self._note(name, origin, name)

    def _tags(self, client: Any) -> dict[str, Any]:
        if not self._is_wanted(client):
            return {}
        return {self._tag: self._origin(frames) if (frames := self._calls()) else None}

    def _note(self, name: str, origin: Origin, first: str) -> None:
        self._known[name] = origin, first
        self._names.append((name, origin, first))

    def _calls(self) -> list[FrameType]:
        """The frames from here out to the user's or a benchmark's. None in Dask's own threads."""
        frames: list[FrameType] = []
        for frame in outwards(inspect.currentframe()):
            if frame in self._users:
                return [*frames, frame]
            if package_of(frame) != "joinbench":
                frames.append(frame)
            elif frames and not file_of(frame).endswith("hooks.py"):
                return [*frames, frame]
        return []

    def _origin(self, frames: list[FrameType]) -> Origin:
        caller = frames[-1]
        called = next((frame for frame in reversed(frames[:-1]) if _name_of(frame)), None)
        name, given = (_name_of(called), _arguments(called)) if called else ("graph", {})
        function = next((given[key] for key in _FUNCTIONS if callable(given.get(key))), None)
        while isinstance(function, partial):
            function = function.func
        if name.startswith(("wrap_func", "elemwise")):
            # Dask makes ones, sin and their like from NumPy's.
            name, function = getattr(function, "__name__", name).removesuffix("_like"), None
        code = getattr(function := function and inspect.unwrap(function), "__code__", None)
        origin: Origin = (
            f"{name}({getattr(function, '__name__', type(function).__name__)})"
            if function
            else name,
            file_of(caller) if caller in self._users else None,
            caller.f_lineno if caller in self._users else 0,
            identity(code) if code else "",
            self._users.file_of_function(function) if code else None,
        )
        origin = cast(Origin, self._shared.setdefault(origin, origin))
        self._paths.extend((origin, str(Path(path).absolute())) for path in _paths(name, given))
        return origin

    def _new_bytes(self, pattern: str) -> int:
        """Of the files there that no step has read before."""
        total_bytes = 0
        if pattern not in self._sized:
            with suppress(OSError, ValueError):
                matches = glob.glob(pattern, recursive=True) or [pattern]  # noqa: PTH207
                for file in (each for at in map(Path, matches) for each in (at, *at.rglob("*"))):
                    if str(file) not in self._sized and file.is_file():
                        self._sized[str(file)] = True
                        total_bytes += file.stat().st_size
            self._sized[pattern] = True
        return total_bytes


def _name_of(frame: FrameType) -> str:
    """Of the library's function that the user called. Empty for one that only passes a call on."""
    name = frame.f_code.co_name
    name = name[2:-2] if name.startswith("__") else name
    if name.startswith(("_", "<")) or name in _WRAPPERS:
        return ""
    if name == "read" and "reader" in frame.f_code.co_freevars:
        # Dask makes read_csv and its like from pandas'.
        return str(frame.f_locals["reader"].__name__)
    return "delayed" if name == "call_function" else name


def _arguments(frame: FrameType) -> dict[str, Any]:
    code, seen = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    return {name: seen[name] for name in code.co_varnames[:count] if name in seen}


def _paths(name: str, given: dict[str, Any]) -> list[str]:
    """Those on this machine that a call is to read."""
    if name.startswith(_READERS):
        found = _flat(list(given.values())[:1])
        return [os.fspath(each) for each in found if _is_path(each) and "://" not in str(each)]
    if name not in _TAKE_FILES:
        return []
    values = _flat(_flat([value for key, value in given.items() if key not in ("self", "key")]))
    # A task that is given another's result as well as a path is most likely to write there.
    if any(
        hasattr(type(value), "__dask_graph__") or hasattr(type(value), "release")
        for value in values
    ):
        return []
    texts = [os.fspath(value) for value in values if _is_path(value)]
    return list(filter(os.path.isfile, texts)) if any(map(os.path.isfile, texts[:3])) else []


def _flat(values: list[Any]) -> list[Any]:
    lists = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for each in lists for item in each[:MOST_NAMES]]


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
