"""Tell the user's frames from those of libraries."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, starmap
from traceback import walk_tb
from types import CodeType, FrameType

OF_JOB = "your "
"""In a profile, it stands before the user's own files, in place of their folder."""
Stack = tuple[tuple[CodeType, int | None], ...]
"""From the innermost function out. The user's own have the line that they are at."""
MOST_FRAMES = 100
PLUMBING = ("dask", "distributed", "toolz", "tlz", "joinbench", "joinbench_accelerator")
_NOT_THE_USERS = re.compile(r"[/\\](site|dist)-packages[/\\]|^<(?!ipython|stdin)|\.pyx$")


class UserFiles:
    def __init__(self, installed: Sequence[str] = ()) -> None:
        """`installed` are packages that are the user's, wherever they lie."""
        self._installed, self._known = installed, dict[str, bool]()

    def __contains__(self, frame: FrameType) -> bool:
        path = frame.f_code.co_filename
        if (known := self._known.get(path)) is None:
            known = self._known[path] = self.has_file(path) and package_of(frame) not in PLUMBING
        return known

    def stack_of(self, frames: Iterable[FrameType]) -> Stack:
        nearest = islice(frames, MOST_FRAMES)
        return tuple((each.f_code, each.f_lineno if each in self else None) for each in nearest)

    def has_file(self, path: str) -> bool:
        if any(f"-packages/{package}" in path for package in self._installed):
            return True
        return not (
            _NOT_THE_USERS.search(path) or path.startswith(os.__file__.removesuffix("os.py"))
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


def _label(code: CodeType, users_line: int | None) -> str:
    parts = re.split(r"[/\\]", code.co_filename)
    if users_line:
        return f";{code.co_name} ({OF_JOB}{parts[-1]}:{users_line})"
    return f";{code.co_name} ({'/'.join(parts[-2:])}:{code.co_firstlineno})"


def failure_of(error: BaseException, users: UserFiles) -> tuple[str, str | None, int]:
    """Its type, and the user's innermost file and line. Its message may hold data, or a secret."""
    places = [
        (each.f_code.co_filename, at) for each, at in walk_tb(error.__traceback__) if each in users
    ]
    return type(error).__name__, *(places[-1] if places else (None, 0))
