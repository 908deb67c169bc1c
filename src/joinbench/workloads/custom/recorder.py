"""What one execution of a job writes on a worker, kept until the clock has stopped."""

import os
import pickle
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from dask.sizeof import sizeof
from distributed import Worker
from distributed.utils import sync

from joinbench.common.errors import BadInput
from joinbench.common.secrets import without_secrets
from joinbench.internals.dask.writers import running_task
from joinbench.internals.distributed import machine_bytes

ANNOTATION = "joinbench-execution"
"""The job's tasks have it. Those of the cluster's other users do not, and are left alone."""
_MEMORY_SHARE = 0.1
_PART_NUMBER = re.compile(r"(?<!\d)\d{1,5}(?!\d)")

Form = Literal["table", "parquet", "block", "lines", "items"]


@dataclass(kw_only=True)
class Opening:
    """A file, a table or an array that was opened to be written."""

    place: str
    """An absolute path if it is a file of this machine."""
    dataset: str | None = None
    """What it is one part of, if its writer says so."""
    appends: bool = False
    earlier_bytes: int = 0
    task: Any = None
    """None in the entry point itself."""
    at: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: uuid4().hex)
    added_bytes: float | None = None
    """Once the execution has ended. None if it is no longer there."""


@dataclass(kw_only=True)
class Piece:
    """The data that a writer was given in one call."""

    opening: Opening
    form: Form
    data: Any
    """For Parquet, which is read back, only a way to open the file."""
    corner: tuple[int, ...] = ()
    """Of a block, in its array."""
    options: str = ""
    """Those of the writer that change the values."""
    spilled_to: Path | None = None

    def load(self) -> Any:
        return pickle.loads(self.spilled_to.read_bytes()) if self.spilled_to else self.data


class _Thread(threading.local):
    entry: "Recorder | None" = None
    is_inside = False
    """Of a writer, whose own calls are part of the same write."""
    openings: tuple[Opening, ...] = ()


_thread = _Thread()


class Recorder:
    def __init__(self, worker: Worker, name: str, execution: str, earlier: Collection[str]) -> None:
        """`earlier` are the files that the execution before this one left."""
        self.worker, self.name, self.execution = worker, name, execution
        self.openings: list[Opening] = []
        self.pieces: list[Piece] = []
        self.renames: list[tuple[str, str]] = []
        self.made: set[str] = set()
        """The places that hold nothing from before this execution."""
        self._earlier: dict[str, dict[str, str]] = {}
        for path in map(Path, earlier):
            self._earlier.setdefault(str(path.parent), {})[_unnumbered(path)] = str(path)
        self._room_bytes = _MEMORY_SHARE * (worker.memory_manager.memory_limit or machine_bytes())
        self._folder = Path(tempfile.mkdtemp(prefix="written-", dir=worker.local_directory))

    @staticmethod
    def current() -> "Recorder | None":
        """If this thread runs a job's own code, outside any writer."""
        if _thread.is_inside or _thread.entry:
            return None if _thread.is_inside else _thread.entry
        if not (task := running_task()) or ANNOTATION not in task[2]:
            return None
        name, execution = task[2][ANNOTATION]
        found: Recorder | None = getattr(task[0].plugins.get(name), "recorder", None)
        return found if found and found.execution == execution else None

    @contextmanager
    def in_entry_point(self) -> Iterator[None]:
        _thread.entry, _thread.openings = self, ()
        try:
            yield
        finally:
            _thread.entry = None

    @staticmethod
    @contextmanager
    def looking_away() -> Iterator[None]:
        _thread.is_inside = True
        try:
            yield
        finally:
            _thread.is_inside = False

    def is_scratch(self, place: str) -> bool:
        return place.startswith((f"{self.worker.local_directory}/", "/dev/", "/proc/"))

    def open(self, place: str, **details: Any) -> Opening:
        opening = Opening(place=place, task=_task_key(), **details)
        if not opening.appends:
            self.made.add(place)
        self.openings.append(opening)
        _thread.openings = (*_thread.openings[-8:], opening)
        return opening

    def opening_of(self, place: str | None) -> Opening | None:
        """Of a file object, which may not know its name. It is then the one last opened here."""
        recent = [each for each in reversed(_thread.openings) if each.task == _task_key()]
        return next((each for each in recent if each.place == place), recent[0] if recent else None)

    def keep(self, opening: Opening, form: Form, data: Any, **details: Any) -> None:
        """Raises `BadInput`, before anything is written, if that would add to earlier output."""
        if opening.appends:
            self.allow_append(opening.place, [opening.place] if opening.earlier_bytes else [])
        else:
            self._allow_name(Path(opening.place))
        piece = Piece(opening=opening, form=form, data=data, **details)
        size_bytes = 0 if form == "parquet" else sizeof(data)
        if size_bytes <= self._room_bytes:
            self._room_bytes -= size_bytes
        else:
            piece.data, piece.spilled_to = None, self._folder / uuid4().hex
            with piece.spilled_to.open("wb") as file:
                pickle.dump(data, file, pickle.HIGHEST_PROTOCOL)
        self.pieces.append(piece)

    def allow_append(self, place: str, filled: Iterable[str]) -> None:
        """A job may append to what it has itself begun. `filled` are the parts that hold data."""
        if not self.made.issuperset(filled := set(filled)):
            question = {"op": self.name, "places": list(filled)}
            found = sync(self.worker.loop, self.worker.scheduler.broadcast, msg=question)
            self.made.update(*found.values())
            if not self.made.issuperset(filled):
                raise appending(place)
        self.made.add(place)

    def _allow_name(self, path: Path) -> None:
        """A new name in each execution is a way to append. Another part's number is not one."""
        earlier = self._earlier.get(str(path.parent), {})
        is_new = earlier and _unnumbered(path) not in earlier
        if is_new and all(map(os.path.exists, earlier.values())):
            raise appending(str(path.parent), "writes files of new names in")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def appending(place: str, does: str = "appends to") -> BadInput:
    return BadInput(
        "workload.custom.entrypoint: the job is run once for each sample, so it must not append "
        f"to its output, or the rows would multiply. It {does}: {without_secrets(place)}. "
        "Have it overwrite its output, or empty it first."
    )


def _unnumbered(path: Path) -> str:
    return _PART_NUMBER.sub("", path.name)


def _task_key() -> Any:
    return None if _thread.entry or not (task := running_task()) else task[1]
