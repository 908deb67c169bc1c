"""The answer of what an execution wrote. All of this is off the clock."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from toolz import concat, groupby

from joinbench.internals.dask.writers import UNNAMED_INDEX
from joinbench.workloads.base import Answer
from joinbench.workloads.custom.recorder import Opening, Piece, Recorder
from joinbench.workloads.custom.recording import Recording
from joinbench.workloads.hashing import salt
from joinbench.workloads.values import (
    answer_of_block,
    answer_of_frame,
    answer_of_items,
    as_frame,
    on_host,
)

_RANDOM = re.compile(r"[0-9a-f][0-9a-f-]{7,}")
_NUMBER = re.compile(r"\d+")
_FLOAT = re.compile(r"(-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]\d+))")


@dataclass(frozen=True)
class Written:
    outputs: list[Answer]
    """In the order of their names, which are no part of the answer."""
    rows_by_task: Mapping[Any, int]
    """Of each task that called a writer. The entry point's key is None."""
    unread: list[Opening]
    """The files that were written by other means."""


class _SeenPiece(NamedTuple):
    opening: str
    form: str
    rows: int
    traits: set[tuple[Any, str]]
    """Of its columns."""


@dataclass
class _Output:
    openings: set[str] = field(default_factory=set)
    traits: set[tuple[Any, str]] = field(default_factory=set)

    @property
    def integers(self) -> list[Any]:
        """Integers are floats in any partition that has gained nulls, which may be all of them."""
        return [
            name
            for name, trait in self.traits
            if trait == "exact" or (trait == "null" and (name, "fraction") not in self.traits)
        ]


def written_in(recording: Recording) -> Written:
    logs = recording.ask(_log)
    openings = [opening for opened, _ in logs for opening in opened]
    renames = [rename for _, renamed in logs for rename in renamed]
    by_id = {opening.id: opening for opening in openings}
    lasting = {opening.id: opening for opening in _lasting(openings, renames)}
    places = {opening.id: opening.place for opening in lasting.values()}
    rows_by_task: Counter[Any] = Counter()
    outputs: dict[str, _Output] = {}
    for piece in concat(recording.ask(_survey, places) if places else []):
        opening = lasting[piece.opening]
        rows_by_task[opening.task] += piece.rows
        output = outputs.setdefault(_name_of(opening, piece.form), _Output())
        output.openings.add(opening.id)
        output.traits |= piece.traits
    plan = {name: (output.openings, output.integers) for name, output in outputs.items()}
    shares = recording.ask(_answers, plan) if plan else []
    answers = {name: sum((share[name] for share in shares), Answer()) for name in plan}
    files = [lasting[each] for output in outputs.values() for each in output.openings]
    # A file that is renamed may well have a new name at first, in each execution.
    kept = (file for file in files if not file.appends and file.place == by_id[file.id].place)
    recording.remember([file.place for file in kept])
    # A writer may open its file once more, after the job or pandas has.
    read = {file.place for file in files}
    order = sorted(answers, key=lambda name: (_sorted_as(name), answers[name].checksum))
    return Written(
        [answers[name] for name in order],
        rows_by_task,
        [opening for opening in lasting.values() if opening.place not in read],
    )


def _lasting(openings: Iterable[Opening], renames: list[tuple[str, str]]) -> list[Opening]:
    """Under their last names, without those that the job has removed or written over."""
    moves, there = dict(renames), []
    for opening in openings:
        if (place := _moved(opening.place, moves)) != opening.place:
            dataset = opening.dataset and _moved(opening.dataset, moves)
            there.append(replace(opening, place=place, dataset=dataset, added_bytes=inf))
        elif opening.added_bytes is not None:
            there.append(opening)
    starts = groupby(lambda each: each.place, (each for each in there if not each.appends))
    latest = [max(same, key=lambda opening: opening.at) for same in starts.values()]
    return latest + [opening for opening in there if opening.appends]


def _moved(place: str, moves: Mapping[str, str]) -> str:
    sources = (str(path) for path in (Path(place), *Path(place).parents)) if moves else ()
    source = next((source for source in sources if source in moves), None)
    return place if source is None else moves[source] + place.removeprefix(source)


def _name_of(opening: Opening, form: str) -> str:
    """Files whose names differ only by a number are parts of one output. An array has no parts."""
    if opening.dataset or form == "block":
        return opening.dataset or opening.place
    return _NUMBER.sub("", _RANDOM.sub("", opening.place))


def _sorted_as(name: str) -> list[str]:
    """A temporary folder has another name in each execution."""
    lasting = re.sub(f"{re.escape(tempfile.gettempdir())}/[^/.]*(/|$)", "", name)
    return _RANDOM.sub("", lasting).split("/")[::-1]


# On each worker.


def _log(recorder: Recorder) -> tuple[list[Opening], list[tuple[str, str]]]:
    for opening in recorder.openings:
        path = Path(opening.dataset or opening.place)
        if not path.is_absolute():
            opening.added_bytes = inf
        elif path.exists():
            opening.added_bytes = path.stat().st_size - opening.earlier_bytes
    return recorder.openings, recorder.renames


def _survey(recorder: Recorder, places: Mapping[str, str]) -> list[_SeenPiece]:
    """Of the pieces that are still there, given where their files now are."""
    found = []
    for piece in recorder.pieces:
        if place := places.get(piece.opening.id):
            piece.opening.place = place
            with suppress(FileNotFoundError):
                found.append(_seen(piece))
    return found


def _seen(piece: Piece) -> _SeenPiece:
    if piece.form not in ("table", "parquet"):
        rows = piece.load().size if piece.form == "block" else len(piece.load())
        return _SeenPiece(piece.opening.id, piece.form, rows, set())
    frame, traits = _frame(piece), set()
    for name, values in frame.items():
        if values.dtype.kind != "f":
            traits.add((name, "exact"))
            continue
        numbers = values.to_numpy("float64", na_value=np.nan)
        has = {"null": np.isnan(numbers), "fraction": np.abs(np.modf(numbers)[0]) > 0}
        traits |= {(name, trait) for trait, rows in has.items() if rows.any()}
    return _SeenPiece(piece.opening.id, piece.form, len(frame), traits)


def _frame(piece: Piece) -> pd.DataFrame:
    """Without the types that a partition has only because of its nulls."""
    table = piece.load()
    if piece.form == "parquet":
        path = Path(piece.opening.place)
        with path.open("rb") if path.is_absolute() else table() as file:
            table = pq.ParquetFile(file).read(use_threads=False)
    frame = as_frame(on_host(table)).copy(deep=False)
    if UNNAMED_INDEX in list(frame.columns):
        frame = as_frame(frame.set_index(UNNAMED_INDEX).rename_axis(None))
    for at, (_, values) in enumerate(frame.items()):
        if values.isna().all():
            frame.isetitem(at, np.full(len(frame), np.nan))
        elif values.dtype == object and pd.api.types.infer_dtype(values) == "boolean":
            frame.isetitem(at, values.astype("boolean").array)
    return frame


def _answers(
    recorder: Recorder, plan: Mapping[str, tuple[set[str], list[Any]]]
) -> dict[str, Answer]:
    outputs = {opening: name for name, (openings, _) in plan.items() for opening in openings}
    answers = dict.fromkeys(plan, Answer())
    for piece in recorder.pieces:
        if (name := outputs.get(piece.opening.id)) is not None:
            answers[name] += _answer(piece, plan[name][1])
    return answers


def _answer(piece: Piece, integers: list[Any]) -> Answer:
    match piece.form:
        case "block":
            return answer_of_block(piece.load(), piece.corner)
        case "items":
            return answer_of_items(piece.load())
        case "lines":
            return answer_of_items(map(_parsed, piece.load()))
    meta = pd.DataFrame({name: np.array([], "int64") for name in integers})
    answer = answer_of_frame(_frame(piece), meta)
    if not piece.options:
        return answer
    return answer + Answer(checksum=answer.rows * int(salt(piece.options)) % 2**64)


def _parsed(line: str | bytes) -> tuple[Any, ...]:
    """Its floats apart from its other text, so that they may be rounded."""
    parts = _FLOAT.split(line if isinstance(line, str) else line.decode("latin-1"))
    return tuple(float(part) if at % 2 else part for at, part in enumerate(parts))
