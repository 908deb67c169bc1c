"""The `Answer` of any value whose floats may be rounded differently each time.

All but the floats is hashed, a row at a time. Each column of floats is summed, which shows an error
that many of its values share. It is also sketched, which shows one that few do: see `floats`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import make_meta
from dask.tokenize import tokenize
from distributed import Client, futures_of
from toolz import groupby

from joinbench.devices import get_device
from joinbench.workloads.answer import (
    Column,
    answer_of_parts,
    answer_of_shares,
    input_share,
    kind_of,
)
from joinbench.workloads.base import Answer
from joinbench.workloads.hashing import U64, mix, salt
from joinbench.workloads.sketching import sketches_of, slack_of

Tabular: TypeAlias = pd.DataFrame | pd.Series | pd.Index
_LARGEST = 1e280
"""Sums of such floats stay finite."""
_MOST_FIELDS = 16
"""An item's floats are sketched in at most so many columns."""
_MOST_APART = 16
"""Of a job's outputs, so many have sums of their own. Any more share the last one's."""


class _Leaf(NamedTuple):
    path: str
    value: Any
    field: str | None = None
    """Its path with no positions in lists. None for a float that is not to be sketched."""
    slack: float = 1


def on_host(value: Any) -> Any:
    """As pandas or NumPy has it, if it is another library's table or array."""
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, pa.Table) or (library, type(value).__name__) == ("polars", "DataFrame"):
        return pa.table(value).to_pandas(types_mapper=_exact_type)
    return value.to_pandas() if library == "cudf" else value.get() if library == "cupy" else value


def _exact_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """pandas would make floats of integers with nulls, and cannot restore nested types."""
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) or pa.types.is_nested(kind) else None


def answer_of_collection(client: Client, persisted: Any) -> Answer:
    """Each part is hashed where it is."""
    from dask.array import Array
    from dask.bag import Bag

    parts = futures_of(persisted)
    if isinstance(persisted, Bag):
        return answer_of_parts(client, answer_of_items, parts)
    if isinstance(persisted, Array):
        places: list[Any] = [part.key[1:] for part in parts]
        chunks = [list(sizes) for sizes in persisted.chunks]
        if np.isnan(persisted.size):
            shapes = client.gather(client.map(np.shape, parts, pure=False))
            for place, shape in zip(places, shapes, strict=True):
                for sizes, at, size in zip(chunks, place, shape, strict=False):
                    sizes[at] = size
        starts = [np.cumsum((0, *sizes)).tolist() for sizes in chunks]
        corners = [[axis[at] for axis, at in zip(starts, place, strict=True)] for place in places]
        return answer_of_parts(client, answer_of_block, parts, corners)
    meta = make_meta(persisted) if isinstance(persisted, dd.DataFrame | dd.Series) else None
    return answer_of_parts(client, partial(answer_of_value, meta=meta), parts)


def answer_of_value(value: Any, meta: Any = None) -> Answer:
    """Of a table, with Dask's `meta` for it if it has one, or of anything else as one item."""
    if isinstance(value := on_host(value), Tabular):
        return answer_of_frame(as_frame(value), None if meta is None else as_frame(on_host(meta)))
    return answer_of_items([value])


def answer_of_outputs(outputs: Sequence[tuple[str, Answer]]) -> Answer:
    """Each has a label, so that two which trade places show."""
    if len(outputs) == 1:
        return outputs[0][1]
    apart = [Answer()] * min(len(outputs), _MOST_APART)
    for at, (label, answer) in enumerate(outputs):
        slot = min(at, _MOST_APART - 1)
        checksum = int(salt(label, answer.rows, answer.checksum))
        sketches = {f"{slot} {name}": sketch for name, sketch in answer.sketches.items()}
        apart[slot] += replace(answer, checksum=checksum, sketches=sketches)
    return replace(sum(apart, Answer()), sums=tuple(n for answer in apart for n in answer.sums))


def answer_of_frame(frame: pd.DataFrame, meta: pd.DataFrame | None = None) -> Answer:
    """Integers are floats in any partition that has gained nulls, so `meta` says what they are."""
    declared = {} if meta is None else dict(zip(meta.columns, meta.dtypes, strict=True))
    shares, floats, slacks, undeclared = np.zeros(len(frame), U64), [], [], []
    for name, values in sorted(_real_columns(frame), key=lambda each: str(each[0])):
        kind, is_number = kind_of(values.dtype), values.dtype.kind in "iufb"
        if is_number and (dtype := declared.get(name, values.dtype)).kind in "iufb":
            kind = "float" if dtype.kind == "f" else "integer"
        if kind == "float":
            numbers = values.to_numpy("float64", na_value=np.nan)
            is_summed = np.abs(numbers) < _LARGEST
            floats.append(np.where(is_summed, numbers, 0))
            slacks.append(slack_of(values.dtype))
            values = pd.Series(np.where(is_summed, 0, numbers))
        elif values.dtype.kind == "f":
            undeclared.append(values)
        elif values.dtype == object:
            kind, values = "text", values.map(_printed, na_action="ignore").astype("str")
        column = Column(str(name), "values", "left", kind)
        shares += input_share(values.to_frame("values"), [column], get_device("cpu"))
    weights = 1 + (mix(shares ^ salt("weight")) >> U64(11)) * 2.0**-53
    sums = (float((weights * terms).sum()) for each in floats for terms in (each, np.abs(each)))
    sketches = dict(sketches_of(f"{len(floats)} columns", shares, floats, slacks))
    for values in undeclared:
        # A wrong `meta` calls these integers, and their hash leaves out their fractions.
        numbers = values.to_numpy("float64", na_value=np.nan)
        rows, name = np.abs(np.modf(numbers)[0]) > 0, f"fractions {salt(str(values.name)):x}"
        sketches |= sketches_of(name, shares[rows], [numbers[rows]], [slack_of(values.dtype)])
    return replace(answer_of_shares(shares), sums=tuple(sums), sketches=sketches)


def answer_of_block(block: Any, corner: Sequence[int]) -> Answer:
    """Of a part of an array, given where it starts. A row is a value and its place."""
    block = on_host(block)
    block = np.ma.asanyarray(block.astype(object) if np.asanyarray(block).dtype.names else block)
    places = np.indices(block.shape).reshape(block.ndim, block.size)
    cells: dict[str, Any] = {f"axis {axis}": at + corner[axis] for axis, at in enumerate(places)}
    values = block.filled(block.dtype.type(0) if block.dtype.kind in "iufcb" else None).ravel()
    cells["masked"] = np.ma.getmaskarray(block).ravel()
    if values.dtype.kind == "c":
        cells["imaginary"], values = values.imag, values.real
    return answer_of_frame(pd.DataFrame(cells | {"value": values}))


def answer_of_items(items: Iterable[Any]) -> Answer:
    """Of Python's own objects, in any order."""
    labels, numbers, count, floats = [], [], 0, _ItemFloats()
    for item in items:
        count += 1
        leaves = list(floats.leaves(item, "", ""))
        exact = tokenize(repr([leaf[:2] for leaf in leaves if not isinstance(leaf.value, float)]))
        inexact = [leaf for leaf in leaves if isinstance(leaf.value, float)] or [_Leaf("", 0.0)]
        labels += [f"{exact} {leaf.path}" for leaf in inexact]
        numbers += [leaf.value for leaf in inexact]
        floats.add(exact, inexact)
    cells = {"label": pd.Series(labels, dtype="str"), "value": pd.Series(numbers, dtype=float)}
    answer = answer_of_frame(pd.DataFrame(cells))
    return Answer(count, answer.checksum, answer.sums, floats.sketched().sketches)


def as_frame(table: Tabular) -> pd.DataFrame:
    """An index of numbers with no name only counts the rows, as each engine sees fit."""
    if isinstance(table, pd.Index):
        return table.to_frame(index=False)
    frame = table.to_frame() if isinstance(table, pd.Series) else table
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    kept = [
        at
        for at, level in enumerate(levels)
        if level.name is not None or level.inferred_type not in ("integer", "floating", "empty")
    ]
    return frame.reset_index(kept, allow_duplicates=True) if kept else frame


def _real_columns(frame: pd.DataFrame) -> Iterator[tuple[Any, pd.Series]]:
    for name, values in frame.items():
        if values.dtype.kind == "c":
            yield (name, "real"), pd.Series(values.to_numpy().real)
            yield (name, "imaginary"), pd.Series(values.to_numpy().imag)
        else:
            yield name, values


def _printed(cell: object) -> str:
    """NumPy prints only eight digits, and only the ends of a long array."""
    is_cut = isinstance(cell, np.ndarray) and (cell.size > 1000 or cell.dtype.kind == "f")
    return str(cell.tolist() if is_cut else cell)  # type: ignore[attr-defined]


class _ItemFloats:
    """The floats of items as rows, so that one that has gone to another item shows."""

    def __init__(self) -> None:
        self._tables = Answer()
        """Those that are within items."""
        self._by_slacks: dict[tuple[float, ...], tuple[list[Any], list[list[float]]]] = {}
        """The keys and the columns of the rows, by their types."""

    def leaves(self, value: Any, path: str, field: str, slack: float = 1) -> Iterator[_Leaf]:
        if isinstance(value := on_host(value), Tabular):
            answer = answer_of_value(value)
            named = {f"{salt(field):x} {name}": each for name, each in answer.sketches.items()}
            self._tables += Answer(sketches=named)
            parts = self.leaves((answer.rows, answer.checksum, answer.sums), path, field)
            yield from (_Leaf(leaf.path, leaf.value) for leaf in parts)
            return
        if isinstance(value, np.ndarray | np.generic):
            value, slack = value.tolist(), slack_of(value.dtype)
        elif isinstance(value, Set):
            value = sorted(value, key=repr)
        if isinstance(value, Mapping):
            for key in sorted(value, key=repr):
                yield from self.leaves(value[key], f"{path}/{key!r}", f"{field}/{key!r}")
        elif isinstance(value, list | tuple):
            for at, part in enumerate(value):
                within = f"{field}/{at}" if isinstance(value, tuple) else field
                yield from self.leaves(part, f"{path}/{at}", within, slack)
        else:
            # Another object's `repr` may hold its address, or leave something out.
            is_plain = isinstance(value, float | int | str | None)
            yield _Leaf(path, value if is_plain else tokenize(value), field, slack)

    def add(self, exact: str, leaves: Sequence[_Leaf]) -> None:
        """A field is a column. A list in it runs down the rows, each value beside the next."""
        fields = list(groupby(lambda leaf: leaf.field, leaves).items())
        lists: list[list[_Leaf]] = [[] for _ in range(_MOST_FIELDS)]
        for at, (field, found) in enumerate(fields):
            lists[at % _MOST_FIELDS] += found if field is not None else []
        lists = [each for found in lists for each in (found, found[1:]) if each]
        slacks = tuple(max(leaf.slack for leaf in found) for found in lists)
        keys, columns = self._by_slacks.setdefault(slacks, ([], [[] for _ in lists]))
        height, first = max(map(len, lists), default=0), int(exact[:15], 16)
        keys += range(first, first + height)
        for column, found in zip(columns, lists, strict=True):
            column += [leaf.value for leaf in found] + [0.0] * (height - len(found))

    def sketched(self) -> Answer:
        total = self._tables
        for slacks, (keys, lists) in self._by_slacks.items():
            columns = [np.where(np.abs(each) < _LARGEST, each, 0) for each in lists]
            sketches = sketches_of(f"{len(slacks)} fields", np.array(keys, U64), columns, slacks)
            total += Answer(sketches=dict(sketches))
        return total
