"""The `Answer` of any value whose floats may be rounded differently each time.

All but the floats is hashed, a row at a time. Each column of floats is summed, with a weight from
its row's hash, so that a value on the wrong row shows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any, TypeAlias

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.tokenize import tokenize
from distributed import Client, futures_of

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

Tabular: TypeAlias = pd.DataFrame | pd.Series | pd.Index
_LARGEST = 1e280
"""Sums of such floats stay finite."""


def on_host(value: Any) -> Any:
    library = type(value).__module__.partition(".")[0]
    return value.to_pandas() if library == "cudf" else value.get() if library == "cupy" else value


def answer_of_collection(client: Client, persisted: Any) -> Answer:
    """Each part is hashed where it is."""
    from dask.array import Array
    from dask.bag import Bag

    parts = futures_of(persisted)
    if isinstance(persisted, Bag):
        return answer_of_parts(client, answer_of_items, parts)
    if isinstance(persisted, Array):
        # Chunks of unknown size count as empty, so their values are placed only within them.
        starts = [np.nancumsum((0, *own)).astype(int).tolist() for own in persisted.chunks]
        keys = [part.key for part in parts]
        corners = [[own[at] for own, at in zip(starts, key[1:], strict=True)] for key in keys]
        return answer_of_parts(client, answer_of_block, parts, corners)
    meta = make_meta(persisted) if isinstance(persisted, dd.DataFrame | dd.Series) else None
    return answer_of_parts(client, partial(answer_of_value, meta=meta), parts)


def answer_of_value(value: Any, meta: Any = None) -> Answer:
    """Of a table, with Dask's `meta` for it if it has one, or of anything else as one item."""
    if isinstance(value := on_host(value), Tabular):
        return answer_of_frame(_frame(value), None if meta is None else _frame(on_host(meta)))
    return answer_of_items([value])


def answer_of_frame(frame: pd.DataFrame, meta: pd.DataFrame | None = None) -> Answer:
    """Integers are floats in any partition that has gained nulls, so `meta` says what they are."""
    declared = {} if meta is None else dict(zip(meta.columns, meta.dtypes, strict=True))
    shares, floats = np.zeros(len(frame), U64), []
    for name, values in sorted(frame.items(), key=lambda each: str(each[0])):
        kind, is_number = kind_of(values.dtype), values.dtype.kind in "iufb"
        if is_number and (dtype := declared.get(name, values.dtype)).kind in "iufb":
            kind = "float" if dtype.kind == "f" else "integer"
        if kind == "float":
            numbers = values.to_numpy("float64", na_value=np.nan)
            is_summed = np.abs(numbers) < _LARGEST
            floats.append(np.where(is_summed, numbers, 0))
            values = pd.Series(np.where(is_summed, 0, numbers))
        elif values.dtype == object:
            kind, values = "text", values.map(str, na_action="ignore").astype("str")
        column = Column(str(name), "values", "left", kind)
        shares += input_share(values.to_frame("values"), [column], get_device("cpu"))
    weights = 1 + (mix(shares ^ salt("weight")) >> U64(11)) * 2.0**-53
    sums = (float((weights * own).sum()) for each in floats for own in (each, np.abs(each)))
    exact = answer_of_shares(shares)
    return Answer(exact.rows, exact.checksum, tuple(sums))


def answer_of_block(block: Any, corner: Sequence[int]) -> Answer:
    """Of a part of an array, given where it starts. A row is a value and its place."""
    block = np.ma.asanyarray(on_host(block))
    places = np.indices(block.shape).reshape(block.ndim, block.size)
    cells: dict[str, Any] = {f"axis {axis}": own + corner[axis] for axis, own in enumerate(places)}
    values = block.filled(block.dtype.type(0) if block.dtype.kind in "iufcb" else None).ravel()
    cells["masked"] = np.ma.getmaskarray(block).ravel()
    if values.dtype.kind == "c":
        cells["imaginary"], values = values.imag, values.real
    return answer_of_frame(pd.DataFrame(cells | {"value": values}))


def answer_of_items(items: Iterable[Any]) -> Answer:
    """Of Python's own objects, in any order."""
    labels, numbers, count = [], [], 0
    for item in items:
        count += 1
        leaves = list(_leaves(item, ""))
        exact = tokenize(repr([each for each in leaves if not isinstance(each[1], float)]))
        floats = [(path, own) for path, own in leaves if isinstance(own, float)] or [("", 0.0)]
        labels += [f"{exact} {path}" for path, _ in floats]
        numbers += [own for _, own in floats]
    cells = {"label": pd.Series(labels, dtype="str"), "value": pd.Series(numbers, dtype=float)}
    answer = answer_of_frame(pd.DataFrame(cells))
    return Answer(count, answer.checksum, answer.sums)


def _frame(table: Tabular) -> pd.DataFrame:
    """An index with no name only numbers the rows, as each engine sees fit."""
    if isinstance(table, pd.Index):
        return table.to_frame(index=False)
    frame = table.to_frame() if isinstance(table, pd.Series) else table
    named = [at for at, name in enumerate(frame.index.names) if name is not None]
    return frame.reset_index(named, allow_duplicates=True) if named else frame


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value := on_host(value), Tabular):
        answer = answer_of_value(value)
        value = answer.rows, answer.checksum, answer.sums
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, Set):
        value = sorted(value, key=repr)
    if isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from _leaves(value[key], f"{path}/{key!r}")
    elif isinstance(value, list | tuple):
        for at, own in enumerate(value):
            yield from _leaves(own, f"{path}/{at}")
    else:
        # Another object's `repr` may hold its address, or leave something out.
        yield path, value if isinstance(value, float | int | str | None) else tokenize(value)
