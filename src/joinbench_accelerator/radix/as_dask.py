"""The steps of a join that gives Dask's own partitions: the same rows in each, in the same order.

A row goes where Dask's hash of its key says, and each partition is joined in the order of pandas.
No key is spread and no side is broadcast. Only the CPU has the kernels for it.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil

import numpy as np
import pandas as pd

from joinbench_accelerator.columns import Array, Block, rows_in
from joinbench_accelerator.exchange.filtering import passing
from joinbench_accelerator.exchange.shards import Routing, Shard, split_by_number
from joinbench_accelerator.exchange.sharing import is_seated_in
from joinbench_accelerator.frames.base import Frame
from joinbench_accelerator.frames.cpu import dask_hash
from joinbench_accelerator.frames.cpu.codecs import as_series, concat_values, is_text
from joinbench_accelerator.frames.cpu.keys import Canonical, shown_as
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import Source
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES, Level
from joinbench_accelerator.radix import result
from joinbench_accelerator.radix.moving import Piece, merged
from joinbench_accelerator.radix.survey import Decision


def has_dasks_hash(schema: Schema) -> bool:
    """Whether a table that Dask shuffles by these keys is sure to line up with the result.

    Floats are not, since Dask parts -0.0 from 0.0.
    """
    for key in schema.query.keys:
        left, right = (dtypes[name] for dtypes, name in zip(schema.dtypes, key, strict=True))
        are_integers = left.kind in "biu" and right.kind in "biu"
        is_time = left.kind in "mM" and not isinstance(left, pd.ArrowDtype)
        is_alike = are_integers or (is_text(left) and is_text(right)) or (is_time and left == right)
        if not is_alike or any(isinstance(name, Level) for name in key):
            return False
    return True


def has_object_keys(schema: Schema) -> bool:
    """Whether it compares a key as bytes, or may have to, or pandas converts one to compare it.

    Bytes have neither Dask's hash nor the order of pandas. Flags are objects in a partition with
    nulls. pandas converts nothing in a partition where a table is empty, which shows in the types.
    """
    for key in schema.query.keys if schema.query.replaces_dask else ():
        types = [dtypes[name] for dtypes, name in zip(schema.dtypes, key, strict=True)]
        for dtype, other in (types, types[::-1]):
            if dtype == np.dtype(bool) or shown_as(dtype, other, False).dtype != dtype:
                return True
    return any(isinstance(key.codec, Canonical) for key in schema.tables[LEFT].keys.fields)


def partitions_of(schema: Schema, block: Block, partitions: int) -> Array:
    codecs = [field.codec for field in schema.tables[LEFT].keys.fields]
    return dask_hash.partitions_of(block, codecs, partitions)


@dataclass(frozen=True)
class Joined:
    """One partition of the result, matched and perhaps built."""

    slot: result.SlotResult
    order: Array | None
    """Of an outer merge, which pandas sorts by its keys."""
    has_rows: list[bool]
    """Whether each table has any here."""

    def __sizeof__(self) -> int:
        return self.slot.__sizeof__() + (0 if self.order is None else self.order.nbytes)

    @classmethod
    def of(cls, schema: Schema, sides: Sequence[list[Block]]) -> "Joined":
        """Given each side's rows, in the order of its table."""
        leading = RIGHT if schema.query.how == "right" else LEFT
        shards = [Shard(schema.device, label=schema) for _ in sides]
        shards[leading].spread, shards[1 - leading].copied = sides[leading], sides[1 - leading]
        order = _key_order(schema, sides) if schema.query.how == "outer" and any(sides) else None
        return cls(result.match(schema, 1, 1, [tuple(shards)]), order, list(map(bool, sides)))

    def frame(self, schema: Schema, ruling: result.Ruling | None = None) -> Frame:
        frame = result.partition(schema, self.slot, 0, True, ruling)
        if (kept := schema.query.kept_index) and len(frame) and not self.has_rows[1 - kept[0]]:
            frame = _labelled_by_key(schema, frame, *kept)
        if self.order is None:
            return frame
        frame = frame.take(self.order)
        return frame if schema.query.index_names else frame.reset_index(drop=True)


def _labelled_by_key(schema: Schema, frame: Frame, side: int, name: Hashable) -> Frame:
    key = next(key for key in schema.query.selected if (side, Level(0)) in key.sources)
    return frame.set_axis(pd.Index(frame[key.name], schema.dtypes[side][Level(0)]).rename(name))


def _key_order(schema: Schema, sides: Sequence[list[Block]]) -> Array:
    """Of rows that are the left table's with their matches, and then the right's that have none."""
    blocks = [block for side in sides for block in side]
    ranks = np.zeros(rows_in(blocks), np.int64)
    for place, key in enumerate(schema.tables[LEFT].keys.fields):
        values = as_series(concat_values([key.codec.decode([block[place]]) for block in blocks]))
        codes, distinct = pd.factorize(values, sort=True)
        # Nulls come last, except those of NumPy's times, which pandas sorts as integers.
        is_time = values.dtype.kind in "mM" and not isinstance(values.dtype, pd.ArrowDtype)
        codes = codes + 1 if is_time else codes % (len(distinct) + 1)
        ranks = pd.factorize(ranks * (len(distinct) + 1) + codes, sort=True)[0] if place else codes
    left, right = np.split(ranks, [rows_in(sides[LEFT])])
    in_left, in_right = (np.bincount(side, minlength=ranks.max() + 1) for side in (left, right))
    given = np.repeat(left, np.maximum(in_right[left], 1)), right[in_left[right] == 0]
    return np.argsort(np.concatenate(given), kind="stable")


def split(
    schema: Schema,
    decision: Decision,
    slots: int,
    partitions: int,
    source: Source,
    *frames: Sequence[Frame],
) -> list[Piece]:
    """A piece for each slot, given each side's partitions. Its buckets are the result's."""
    schema = decision.schema or schema
    form, each = schema.row_format, ceil(partitions / slots)
    is_shared = is_seated_in(decision.reaches)
    routing = Routing(form, [slots], buckets=each, label=decision.schema, is_shared=is_shared)

    def runs(side: int) -> Iterator[tuple[int, list[Block], list[Array]]]:
        # Then it shows whether a partition has any of a table's rows, matched or not.
        bloom = None if schema.query.kept_index else decision.blooms[side]
        for first, neighbours in _consecutive(source.partitions[side], frames[side]):
            blocks = passing(form, schema.tables[side].blocks_of(neighbours), bloom)
            if blocks:
                yield first, blocks, [partitions_of(schema, block, partitions) for block in blocks]

    return list(zip(*(split_by_number(routing, runs(side)) for side in SIDES), strict=True))


def _consecutive(
    numbers: Sequence[int], frames: Sequence[Frame]
) -> Iterator[tuple[int, list[Frame]]]:
    """Runs of neighbouring partitions, each with the number of its first."""
    for _, run in groupby(range(len(numbers)), lambda place: numbers[place] - place):
        places = list(run)
        yield numbers[places[0]], [frames[place] for place in places]


def match(schema: Schema, partitions: int, pieces: Sequence[Piece]) -> list[Joined]:
    """Each of a slot's partitions."""
    shards = merged(schema, pieces)
    schema = shards[LEFT].label or schema
    return [Joined.of(schema, [shard.in_order(n) for shard in shards]) for n in range(partitions)]


def partition(schema: Schema, slot: Sequence[Joined], number: int, *_: object) -> Frame:
    return slot[number].frame(schema)
