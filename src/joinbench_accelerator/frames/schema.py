"""What a join's columns are: which each side carries, and how they make the result."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import pandas as pd

from joinbench_accelerator.columns import Block, Column, concat
from joinbench_accelerator.errors import BadInput, JoinbenchError
from joinbench_accelerator.frames.base import CONSTANT_TYPE, Codec, Dtype, Field, Frame, Frames
from joinbench_accelerator.frames.cpu.codecs import has_unknown_categories
from joinbench_accelerator.kernels.base import Kernels, RowFormat, kernels_of
from joinbench_accelerator.plan.query import (
    LEFT,
    RIGHT,
    SIDE_NAMES,
    SIDES,
    Constant,
    Level,
    Query,
    Selected,
)
from joinbench_accelerator.plan.tuning import TUNING, Tuning

Dtypes = Sequence[Mapping[Hashable, Dtype]]
"""Of each side's columns."""
_ORIGINS = ["left_only", "right_only", "both"]


@dataclass(frozen=True)
class SideSchema:
    """One side's fields. The keys come first, in the same forms on both sides."""

    frames: Frames
    side: int
    fields: tuple[Field, ...]
    fills_gaps: bool
    """Whether a partition that lacks a column other than a key has nulls in it, as in Dask."""

    @cached_property
    def keys(self) -> "SideSchema":
        return replace(self, fields=tuple(field for field in self.fields if field.is_key))

    @property
    def widths_bytes(self) -> list[int | None]:
        return [_width_bytes(field.declared) for field in self.fields]

    @property
    def names(self) -> list[Hashable]:
        return list(dict.fromkeys(field.name for field in self.fields))

    def blocks_of(self, frames: Sequence[Frame]) -> list[Block]:
        return [block for frame in frames for block in self._blocks(frame)]

    def _blocks(self, frame: Frame) -> list[Block]:
        """A partition's rows, copied only where a column has to change its type."""
        if not len(frame):
            return []
        frame = self.filled(frame)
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

    def filled(self, frame: Frame) -> Frame:
        for field in self.fields if self.fills_gaps else ():
            if not (field.is_key or isinstance(field.name, Level) or field.name in frame):
                nulls = pd.Series(dtype=field.declared).reindex(range(len(frame)))
                frame = frame.copy(deep=False)
                frame[field.name] = nulls.set_axis(frame.index)
        return frame

    def bytes_of(self, frame: Frame) -> int:
        present = (name for name in self.names if isinstance(name, Level) or name in frame)
        return sum(self.frames.bytes_of(self.frames.series(frame, name)) for name in present)

    def blank(self) -> Block:
        return list(map(self.frames.blank, self.fields))

    def _encode(self, field: Field, frame: Frame) -> Any:
        try:
            return self.frames.encode(self.frames.series(frame, field.name), field)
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
    """Its field, by side, as in `Selected.sources`."""
    side_dtypes: Mapping[int, Dtype] | None = None
    """Of a key that takes values of two types: its type if one side gives them all."""
    unit_dtypes: Sequence[Dtype] = ()
    """Its type if both give some: see `Frames.unit_key_types`."""

    @cached_property
    def sides(self) -> tuple[int, ...]:
        return tuple(self.fields)

    def fits(self, columns: Sequence[Any] | None) -> bool:
        """Whether the narrower type that it may be given holds these columns, or with None any."""
        if not self.unit_dtypes:
            return self.codec.fits_floats(columns)
        times = (pd.Series(self.codec.decode([column])) for column in columns or ())
        return all(
            part.astype(self.unit_dtypes[0]).astype(part.dtype).equals(part) for part in times
        )


@dataclass(frozen=True)
class Schema:
    frames: Frames
    query: Query
    dtypes: Dtypes
    tables: tuple[SideSchema, SideSchema]
    outputs: tuple[Output, ...]
    gained_nulls: frozenset[Hashable] = frozenset()
    """Outputs whose declared types hold no nulls, and that have some in a partition of an input."""

    def __getstate__(self) -> dict[str, Any]:
        """Every task carries it, and the frames that it has cached are slow to unpickle."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def keeps(self) -> tuple[bool, bool]:
        return self.query.keeps

    @cached_property
    def labels(self) -> pd.Index:
        """Of a frame that is being built, whose last columns may be its index."""
        names = [output.name for output in self.outputs]
        return pd.Index(names, name=self.query.title, tupleize_cols=False)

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
    def row_format(self) -> RowFormat:
        return RowFormat(self.device, self.keys)

    def needs_tally(self, small: int) -> bool:
        """Whether, with this side broadcast, one slot's partitions depend on another's rows."""
        may_change = self.keeps[1 - small] and any(
            output.codec.dtype_with_nulls(True) is not output.codec.dtype
            for output in self.outputs
            if output.sides == (small,)
        )
        may_change |= any(output.side_dtypes for output in self.outputs)
        # Dask's own merge lets partitions differ in type.
        return self.keeps[small] or (may_change and not self.query.replaces_dask)

    @cached_property
    def shuffle_needs_tally(self) -> bool:
        """Likewise where both sides are hashed, or have hot keys."""
        has_unknown = any(has_unknown_categories(output.codec.dtype) for output in self.outputs)
        return any(self.keeps) or any(self.query.unique) or has_unknown

    @cached_property
    def unindexed_meta(self) -> Frame:
        return self.frames.meta([output.codec.dtype for output in self.outputs], self.labels)

    @cached_property
    def meta(self) -> Frame:
        return self.indexed(self.unindexed_meta)

    def indexed(self, frame: Frame) -> Frame:
        if not (names := self.query.index_names):
            return frame
        labels = pd.Index(self.query.columns, name=self.query.title, tupleize_cols=False)
        return self.frames.indexed(frame, labels, names)

    def blank_dtypes(self, side: int, blocks: Sequence[Block]) -> dict[Hashable, Dtype]:
        """By the result's columns, given some of a side's rows: see `Codec.blank_dtype`."""
        found = {
            output.name: output.codec.blank_dtype([block[output.fields[side]] for block in blocks])
            for output in self.outputs
            if side in output.fields
        }
        return {name: dtype for name, dtype in found.items() if dtype is not None}

    def origins(self, output: Output) -> Column:
        """The indicator's three values."""
        host = pd.DataFrame({0: pd.Categorical(_ORIGINS, _ORIGINS)})
        field = Field(output.name, output.codec.dtype, output.codec)
        column: Any = self.frames.encode(self.frames.from_host(host)[0], field)
        return column  # type: ignore[no-any-return]


def _width_bytes(dtype: Dtype) -> int | None:
    if dtype.name == "category":
        return 4
    return int(getattr(dtype, "itemsize", 8)) if getattr(dtype, "kind", "O") in "biufmM" else None


def dtypes_of(metas: Sequence[Frame]) -> Dtypes:
    return [
        {
            **dict(meta.dtypes.items()),
            **{Level(n): meta.index.get_level_values(n).dtype for n in range(meta.index.nlevels)},
            Constant(): CONSTANT_TYPE,
        }
        for meta in metas
    ]


def schema_of(frames: Frames, dtypes: Dtypes, query: Query) -> Schema:
    """Columns that the query does not read do not travel."""
    keeps, types = query.keeps, [(dtypes[LEFT][a], dtypes[RIGHT][b]) for a, b in query.keys]
    coerced = dict(
        zip((left for left, _ in query.keys), _coerced(frames, query, types), strict=True)
    )
    compared = [frames.key_codecs(*pair) for pair in types]
    fields = [
        [
            Field(key[side], dtypes[side][key[side]], codec, True)
            for key, codecs in zip(query.keys, compared, strict=True)
            for codec in codecs
        ]
        for side in SIDES
    ]
    # A float that is compared has lost the sign of its zero.
    whole = [
        len(codecs) == 1 and codec.dtype.kind != "f" for codecs in compared for codec in codecs
    ]

    def place_of(side: int, name: Hashable, codec: Codec) -> int:
        for place, (field, is_whole) in enumerate(zip(fields[side], whole, strict=False)):
            # Types of categories are equal whatever their order, which their codes are not.
            is_same = codec.dtype.name != "category" or codec.dtype is field.codec.dtype
            if is_whole and field.name == name and field.codec == codec and is_same:
                return place
        fields[side].append(Field(name, dtypes[side][name], codec))
        return len(fields[side]) - 1

    def output_of(selected: Selected) -> Output:
        name, sources = selected.name, selected.sources
        label = repr(name) if isinstance(name, Level) else name
        if not sources:
            return Output(label, frames.payload_codec(pd.CategoricalDtype(_ORIGINS), False), {})
        side, source = sources[0]
        given, may_lack = {at: dtypes[at][column] for at, column in sources}, keeps[1 - side]
        side_dtypes, unit_dtypes = None, []
        if not sources[1:]:
            is_key = side == LEFT and source in coerced and not isinstance(source, Level)
            codec = frames.payload_codec(coerced[source] if is_key else given[side], may_lack)
        elif query.joins_indexes:
            codec = frames.index_key_codec(*given.values())
        else:
            # pandas may convert a column before it compares it, but not a level.
            codec = _shown(frames, name, list(given.values()), False)
            if isinstance(source, Level):
                codec = frames.payload_codec(given[side], False)
            if may_lack:
                first, codec = codec, _shown(frames, name, [given[LEFT], given[RIGHT]], True)
                are_kept = (frames.keeps_key_type(dtype, codec.dtype) for dtype in given.values())
                if given[LEFT] != given[RIGHT] and all(are_kept):
                    side_dtypes = given | {side: first.dtype}
                    is_level = isinstance(source, Level)
                    unit_dtypes = frames.unit_key_types(given[LEFT], given[RIGHT], is_level)
        places = {at: place_of(at, column, codec) for at, column in sources[: 1 + may_lack]}
        return Output(label, codec, places, side_dtypes, unit_dtypes)

    outputs = tuple(map(output_of, query.selected))
    left, right = (
        SideSchema(frames, side, tuple(fields[side]), query.replaces_dask) for side in SIDES
    )
    return Schema(frames, query, dtypes, (left, right), outputs)


def _coerced(frames: Frames, query: Query, types: Sequence[Sequence[Dtype]]) -> list[Dtype]:
    """What becomes of each left key's type."""
    found, faults = [], list[str]()
    for (name, _), pair in zip(query.keys, types, strict=True):
        try:
            found.append(_shown(frames, name, pair, False).dtype)
        except BadInput as error:
            faults += error.args
    if faults:
        raise BadInput(*faults)
    return found


def _shown(frames: Frames, name: Hashable, types: Sequence[Dtype], takes_both: bool) -> Codec:
    try:
        return frames.result_key_codec(types[0], types[1], takes_both)
    except (TypeError, ValueError):
        raise BadInput(
            f"Key {name!r} is {types[0]} in the left table and {types[1]} in the right table, "
            "which cannot be compared. Convert one of them with astype."
        ) from None
