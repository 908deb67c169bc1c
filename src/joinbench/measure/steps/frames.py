"""Tell the user's frames from those of libraries."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, starmap
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Any

OF_JOB = "your "
"""In a profile, it stands before the user's own files, in place of their folder."""
Stack = tuple[tuple[CodeType, str, int | None], ...]
"""From the innermost function out, each with its file. The user's own have their line too."""
MOST_FRAMES = 100
NO_FILE = "<notebook>"
"""On a worker, the file of a function that was typed in a notebook or at a prompt."""
PLUMBING = ("dask", "distributed", "toolz", "tlz", "joinbench", "joinbench_accelerator")
_NOT_THE_USERS = re.compile(r"[/\\](site|dist)-packages[/\\]|^<(?!ipython|stdin|notebook)|\.pyx$")


class UserFiles:
    def __init__(self, installed: Sequence[str] = ()) -> None:
        """`installed` are packages that are the user's, wherever they lie."""
        self._installed, self._known = installed, dict[str, bool]()

    def __contains__(self, frame: FrameType) -> bool:
        path = file_of(frame)
        if (known := self._known.get(path)) is None:
            known = self._known[path] = self.has_file(path) and package_of(frame) not in PLUMBING
        return known

    def stack_of(self, frames: Iterable[FrameType]) -> Stack:
        nearest = islice(frames, MOST_FRAMES)
        return tuple(
            (each.f_code, file_of(each), each.f_lineno if each in self else None)
            for each in nearest
        )

    def file_of_function(self, function: Any) -> str | None:
        """If it is the user's."""
        path = _file(function.__code__, getattr(function, "__globals__", {}))
        package = str(function.__module__).partition(".")[0]
        return path if self.has_file(path) and package not in PLUMBING else None

    def has_file(self, path: str) -> bool:
        if any(f"-packages/{package}" in path for package in self._installed):
            return True
        return not (
            _NOT_THE_USERS.search(path) or path.startswith(os.__file__.removesuffix("os.py"))
        )


def file_of(frame: FrameType) -> str:
    return _file(frame.f_code, frame.f_globals)


def _file(code: CodeType, module: Mapping[str, Any]) -> str:
    """cloudpickle may take the file's name out of a function that it pickles by value."""
    if (path := code.co_filename) != "<dynamic-code>":
        return path
    return str(
        module.get("__file__") or (NO_FILE if module.get("__name__") == "__main__" else path)
    )


def package_of(frame: FrameType) -> str:
    module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
    return str(module).partition(".")[0]


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


def identity(code: CodeType) -> str:
    """Of a function, the same on every machine."""
    return f"{code.co_name}:{code.co_firstlineno}"


def folded(stack: Stack) -> str:
    """As in a profile, after the task's name."""
    return "".join(starmap(_label, reversed(stack)))


def _label(code: CodeType, path: str, users_line: int | None) -> str:
    parts = re.split(r"[/\\]", path)
    if users_line:
        return f";{code.co_name} ({OF_JOB}{parts[-1]}:{users_line})"
    return f";{code.co_name} ({'/'.join(parts[-2:])}:{code.co_firstlineno})"


def failure_of(error: BaseException, users: UserFiles) -> tuple[str, str | None, int]:
    """Its type, and the user's innermost file and line. Its message may hold data, or a secret."""
    places = [(file_of(each), at) for each, at in walk_tb(error.__traceback__) if each in users]
    path, line = places[-1] if places else (None, 0)
    return type(error).__name__, path, line
