"""Making frames of any range of the rows that a slot's matches stand for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from joinbench_accelerator.columns import (
    Array,
    Block,
    Fixed,
    Text,
    concat,
    cut,
    first_id,
    has_nulls,
)
from joinbench_accelerator.frames.base import Codec, Frame
from joinbench_accelerator.frames.schema import Output, Schema
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES
from joinbench_accelerator.radix.matching import MatchRun

_SAMPLES, _SAMPLE_ROWS = 16, 32


@dataclass(frozen=True)
class _Source:
    """Where a column of the result is read from."""

    output: Output
    codec: Codec
    reader: Any
    is_fixed: bool
    has_nulls: bool
    fits: bool


def lacks(schema: Schema, runs: list[MatchRun], side: int) -> bool:
    """Whether any of these rows has nothing from this side."""
    lacking = (run.matches.probing != side and run.matches.has_unmatched() for run in runs)
    return schema.keeps[1 - side] and any(lacking)


def sides_in(schema: Schema, runs: list[MatchRun]) -> set[tuple[int, ...]]:
    """Which sides these rows have, if the type of a key depends on that."""
    found: set[tuple[int, ...]] = set()
    for run in runs if any(output.side_dtypes for output in schema.outputs) else ():
        if run.matches.has_unmatched():
            found.add((run.matches.probing,))
        if run.matches.rows and run.matches.pairs(0, run.matches.rows)[1].any():
            found.add(SIDES)
    return found


class Builder:
    def __init__(
        self,
        schema: Schema,
        blocks: list[list[Block]],
        runs: list[MatchRun],
        inputs: Mapping[int, Sequence[Frame]] | None = None,
    ) -> None:
        """`inputs` has the partitions of a side whose blocks are all their rows, in order."""
        self._schema, self._runs, self._inputs = schema, runs, inputs or {}
        self.rows = sum(run.matches.rows for run in runs)
        self._blocks = [blocks[side] or [schema.tables[side].blank()] for side in SIDES]
        self._is_missing = [lacks(schema, runs, side) for side in SIDES]
        self._sources = list(map(self._source_of, schema.outputs))
        self.with_nulls = {source.output.name for source in self._sources if source.has_nulls}
        self.inexact = {source.output.name for source in self._sources if not source.fits}

    def _source_of(self, output: Output) -> _Source:
        if not output.sides:
            reader = self._schema.kernels.reader([origins := self._schema.origins(output)])
            return _Source(output, output.codec, reader, isinstance(origins, Fixed), False, True)
        codec, (side, *others) = output.codec, output.sides
        columns = [block[at] for side, at in output.fields.items() for block in self._blocks[side]]
        gains_nulls = not others and self._is_missing[side]
        is_nullable = gains_nulls or has_nulls(columns) or output.name in self._schema.gained_nulls
        # Another slot's rows may be the ones that gain nulls. If none can, the pass is spared.
        may_matter = is_nullable or not self.rows or (not others and self._schema.keeps[1 - side])
        may_matter |= bool(output.unit_dtypes) and self._schema.keeps[RIGHT]
        fits = output.fits(columns if may_matter else None)
        if gains_nulls and fits:
            codec, columns = codec.ready_for_nulls(columns)
        reader = self._schema.kernels.reader(columns, codec.null, gains_nulls)
        is_fixed = isinstance(columns[0], Fixed)
        return _Source(output, codec, reader, is_fixed, is_nullable, fits)

    def frame(self, start: int, stop: int) -> Frame:
        schema, unmoved = self._schema, self._unmoved(start, stop)
        is_long = stop - start > schema.tuning.gather_rows
        if is_long and not unmoved and all(source.is_fixed for source in self._sources):
            return schema.frames.frame(self._in_batches(start, stop), schema.labels, stop - start)
        ids, values = self._ids([(start, stop)]), []
        for place, source in enumerate(self._sources):
            if (column := unmoved.get(place)) is None:
                column = source.codec.decode([source.reader.take(ids[source.output.sides])])
            values.append(column)
        return schema.frames.frame(values, schema.labels, stop - start)

    def _in_batches(self, start: int, stop: int) -> list[Any]:
        """With every size known beforehand, ids can be made and used a cacheful at a time."""
        step = self._schema.tuning.gather_rows
        targets = [(source, source.reader.room_for(stop - start)) for source in self._sources]
        for done in range(0, stop - start, step):
            ids = self._ids([(start + done, min(start + done + step, stop))])
            for source, target in targets:
                source.reader.take(ids[source.output.sides], target[done:])
        return [source.codec.decode([target]) for source, target in targets]

    def row_bytes(self) -> float:
        """From a sample of the result's own rows: those that repeat may hold the longest text."""
        if all(source.is_fixed for source in self._sources):
            ids = self._ids([(0, 1)])
        else:
            starts = {self.rows * turn // _SAMPLES for turn in range(_SAMPLES)}
            ids = self._ids((start, min(start + _SAMPLE_ROWS, self.rows)) for start in starts)
        sizes = (source.reader.bytes_of(ids[source.output.sides]) for source in self._sources)
        return float(sum(sizes)) / len(ids[(LEFT,)])

    def _within(self, start: int, stop: int) -> Iterator[tuple[MatchRun, int, int]]:
        for run in self._runs:
            rows = run.matches.rows
            if max(start, 0) < min(stop, rows):
                yield run, max(start, 0), min(stop, rows)
            start, stop = start - rows, stop - rows

    def _ids(self, ranges: Iterable[tuple[int, int]]) -> dict[tuple[int, ...], Array]:
        """The ids to read by, for each of the `Output.sides`."""
        pairs = [
            run.matches.pairs(*rows)[:: 1 if run.matches.probing == LEFT else -1]
            for span in ranges
            for run, *rows in self._within(*span)
        ]
        left, right = (
            concat(list(map(Fixed, parts)), self._schema.kernels.empty).values
            for parts in zip(*pairs, strict=True)
        )
        ids: dict[tuple[int, ...], Array] = {(LEFT,): left, (RIGHT,): right}
        for sides in {source.output.sides for source in self._sources} - set(ids):
            if not sides:
                has_right = (right != 0) | self._schema.query.is_semi
                ids[sides] = first_id(0) + has_right * (1 + (left != 0))
                continue
            ids[sides], second = ids[sides[:1]], ids[sides[1:]]
            if self._is_missing[sides[0]]:
                after = len(self._blocks[sides[0]]) << 32
                ids[sides] = np.where(ids[sides] != 0, ids[sides], second + after)
        return ids

    def _unmoved(self, start: int, stop: int) -> dict[int, Any]:
        """By place, the columns that need no copy, as these are one side's rows, one for one.

        The result is the user's to change, so it shares only text, which nothing changes in place,
        and what the frames' own library would copy on a write.
        """
        (run, start, stop), *others = self._within(start, stop)
        if others or (first := run.first_in_order) is None:
            return {}
        side, schema, found = run.matches.probing, self._schema, {}
        blocks = cut(self._blocks[side], first + start, first + stop)
        holder = _holder_of(self._inputs.get(side, ()), first + start, first + stop)
        for place, output in enumerate(schema.outputs):
            if output.sides[:1] != (side,):
                continue
            pieces = [block[output.fields[side]] for block in blocks]
            if isinstance(pieces[0], Text):
                found[place] = output.codec.decode(pieces)
            elif holder and stop - start >= schema.tuning.shared_rows:
                name = schema.tables[side].fields[output.fields[side]].name
                found[place] = schema.frames.shared(holder[0], name, output.codec.dtype, holder[1])
        return {place: column for place, column in found.items() if column is not None}


def _holder_of(frames: Sequence[Frame], start: int, stop: int) -> tuple[Frame, slice] | None:
    """The one frame that has these rows of all the frames taken end to end, and where."""
    for frame in frames:
        if 0 <= start < stop <= len(frame):
            return frame, slice(start, stop)
        start, stop = start - len(frame), stop - len(frame)
    return None
