"""What a join's columns are: which each side carries, and how they make the result."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

import pandas as pd

from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.radix.backend import (
    TUNING,
    Codec,
    Dtype,
    Field,
    Frame,
    Frames,
    Kernels,
    Tuning,
    kernels_of,
)
from joinbench.radix.columns import Block, concat

How = Literal["inner", "left", "right", "outer"]
LEFT, RIGHT = SIDES = (0, 1)
SIDE_NAMES = ("left", "right")


@dataclass(frozen=True)
class Table:
    """One side's fields. The keys come first, in the same forms on both sides."""

    frames: Frames
    side: int
    fields: tuple[Field, ...]

    @cached_property
    def keys(self) -> "Table":
        return Table(self.frames, self.side, tuple(own for own in self.fields if own.is_key))

    @property
    def names(self) -> list[Hashable]:
        return list(dict.fromkeys(field.name for field in self.fields))

    def blocks(self, frame: Frame) -> list[Block]:
        """A partition's rows, copied only where a column has to change its type."""
        if not len(frame):
            return []
        columns = [self._encode(field, frame) for field in self.fields]
        chunked = [column for column in columns if isinstance(column, list)]
        if not chunked:
            return [columns]
        # Text is cut where the first text column is, which is usually where all of them are.
        lengths = list(map(len, chunked[0]))
        bounds = list(pairwise(accumulate(lengths, initial=0)))
        empty, pieces = kernels_of(self.frames.device).empty, []
        for column in columns:
            if isinstance(column, list) and list(map(len, column)) == lengths:
                pieces.append(column)
            else:
                whole = concat(column, empty) if isinstance(column, list) else column
                pieces.append([whole[a:b] for a, b in bounds] if bounds[1:] else [whole])
        return list(map(list, zip(*pieces, strict=True)))

    def bytes_of(self, frame: Frame) -> int:
        return sum(self.frames.bytes_of(frame, name) for name in self.names if name in frame)

    def blank(self) -> Block:
        return list(map(self.frames.blank, self.fields))

    def _encode(self, field: Field, frame: Frame) -> Any:
        try:
            return self.frames.encode(frame, field)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            cause = "a partition lacks it" if isinstance(error, KeyError) else error
            raise JoinbenchError(
                f"Column {field.name!r} of the {SIDE_NAMES[self.side]} table, declared as "
                f"{field.declared}, cannot be joined: {cause}. "
                "Give it one type in every partition, with astype, that suits the other table too."
            ) from error


@dataclass(frozen=True)
class Output:
    """A column of the result."""

    name: Hashable
    codec: Codec
    fields: dict[int, int]
    """Its field, by side. A key may have both: the right one serves rows with no left."""

    @cached_property
    def sides(self) -> tuple[int, ...]:
        return tuple(self.fields)


@dataclass(frozen=True)
class Schema:
    frames: Frames
    tables: tuple[Table, Table]
    outputs: tuple[Output, ...]
    keeps: tuple[bool, bool]
    """Whether each side's unmatched rows are in the result."""
    labels: pd.Index

    @property
    def device(self) -> str:
        return self.frames.device

    @property
    def kernels(self) -> Kernels:
        return kernels_of(self.device)

    @property
    def tuning(self) -> Tuning:
        return TUNING[self.device]

    @property
    def keys(self) -> int:
        """How many of a block's columns are keys."""
        return len(self.tables[LEFT].keys.fields)

    @cached_property
    def meta(self) -> Frame:
        return self.frames.meta([output.codec.dtype for output in self.outputs], self.labels)


def schema_of(
    frames: Frames,
    metas: Sequence[Frame],
    keys: Sequence[Hashable],
    how: str,
    wanted: Collection[Hashable] | None = None,
) -> Schema:
    """Given both tables with no rows. If only some columns are `wanted`, the rest do not travel."""
    keeps = how in ("left", "outer"), how in ("right", "outer")
    dtypes = [dict(meta.dtypes) for meta in metas]
    shown = _result_keys(frames, dtypes, keys, keeps[RIGHT])
    compared = {key: frames.key_codecs(dtypes[LEFT][key], dtypes[RIGHT][key]) for key in keys}
    fields = [
        [Field(key, own[key], codec, True) for key in keys for codec in compared[key]]
        for own in dtypes
    ]

    def carried(side: int, name: Hashable, codec: Codec) -> int:
        fields[side].append(Field(name, dtypes[side][name], codec))
        return len(fields[side]) - 1

    def key_output(key: Hashable) -> Output:
        codec, sides = shown[key], SIDES if keeps[RIGHT] else (LEFT,)
        # A float that is compared has lost the sign of its zero.
        if [codec] == compared[key] and codec.dtype.kind != "f":
            place = [field.name for field in fields[LEFT]].index(key)
            return Output(key, codec, dict.fromkeys(sides, place))
        return Output(key, codec, {side: carried(side, key, codec) for side in sides})

    def payload_output(side: int, source: Hashable, name: Hashable) -> Output:
        codec = frames.payload_codec(dtypes[side][source], gains_nulls=keeps[1 - side])
        return Output(name, codec, {side: carried(side, source, codec)})

    outputs = [
        key_output(source) if source in keys else payload_output(side, source, name)
        for side, source, name in _names(dtypes, keys)
        if wanted is None or name in wanted
    ]
    left, right = (Table(frames, side, tuple(fields[side])) for side in SIDES)
    titles = [meta.columns.name for meta in metas]
    title = titles[LEFT] if titles[LEFT] == titles[RIGHT] else None
    labels = pd.Index([output.name for output in outputs], name=title, tupleize_cols=False)
    return Schema(frames, (left, right), tuple(outputs), keeps, labels)


def _names(
    dtypes: list[dict[Hashable, Dtype]], keys: Sequence[Hashable]
) -> list[tuple[int, Hashable, Hashable]]:
    """Each column of the result: its side, its name there, and its name in the result."""
    shared = (dtypes[LEFT].keys() & dtypes[RIGHT].keys()) - set(keys)
    names = [
        (side, name, f"{name}_{'xy'[side]}" if name in shared else name)
        for side in SIDES
        for name in dtypes[side]
        if side == LEFT or name not in keys
    ]
    clashes = [name for name, uses in Counter(name for *_, name in names).items() if uses > 1]
    if clashes:
        fault = "The result would have two columns named {!r}, as columns that both tables have "
        raise BadInput(*((fault + "end in _x and _y. Rename one.").format(n) for n in clashes))
    return names


def _result_keys(
    frames: Frames,
    dtypes: list[dict[Hashable, Dtype]],
    keys: Sequence[Hashable],
    takes_from_right: bool,
) -> dict[Hashable, Codec]:
    shown, faults = {}, []
    for key in keys:
        left, right = dtypes[LEFT][key], dtypes[RIGHT][key]
        try:
            shown[key] = frames.result_key_codec(left, right, takes_from_right)
        except (TypeError, ValueError):
            faults.append(
                f"Key {key!r} is {left} in the left table and {right} in the right table, "
                "which cannot be compared. Convert one of them with astype."
            )
    if faults:
        raise BadInput(*faults)
    return shown
