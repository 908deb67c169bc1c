"""The first two steps of a shuffle: survey each source, and decide how the rows will travel."""

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from joinbench_accelerator.columns import Array, ids_at, lengths_of, rows_in
from joinbench_accelerator.exchange.filtering import bloom_against, taken
from joinbench_accelerator.exchange.sharing import Seat, agreed, seat
from joinbench_accelerator.frames.base import Frame
from joinbench_accelerator.frames.retyping import Found, found_in, gained_nulls, retyped
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.plan.strategy import (
    KeySample,
    Latitude,
    Strategy,
    choose_strategy,
    is_worth_filtering,
    may_filter,
)

_SAMPLE_ROWS = 1024
_SAMPLED_PARTITIONS = 8


@dataclass(frozen=True)
class Survey:
    """Of one side of one source."""

    sample: KeySample
    every_word: list[Array] | None = field(default_factory=list)
    """For a Bloom filter. None if there is to be none of this side."""
    found: Found = field(default_factory=dict)
    gained_nulls: Set[Hashable] = frozenset()
    seat: Seat = "", None

    def __sizeof__(self) -> int:
        return sum(words.nbytes for words in (self.sample.words, *(self.every_word or ())))


@dataclass(frozen=True)
class Decision:
    strategy: Strategy
    blooms: Sequence[Array | None] = (None, None)
    """For each side, a filter that its rows must pass to be sent: one of the other side's keys."""
    schema: Schema | None = None
    """In place of the graph's, if the partitions are not of their declared types."""
    reaches: Mapping[str, str] = field(default_factory=dict)
    """Of the hosts whose workers share memory."""

    def __str__(self) -> str:
        return str(self.strategy)


def survey(
    schema: Schema, hosts: Collection[str], shares: Sequence[float], *frames: Sequence[Frame]
) -> list[Survey]:
    """`shares` is about how much of each side this source has, or 0 for one that is no smaller.

    `hosts` are those on which sharing memory would pay.
    """
    found, here = found_in(schema, frames), seat(hosts)
    # Sources that find different types may sample different words, which only hides a hot key.
    schema = retyped(schema, [found])
    return [
        replace(
            _survey(schema, side, shares[side], frames[side]),
            found=found[side],
            gained_nulls=gained_nulls(schema, side, frames[side]),
            seat=here,
        )
        for side in SIDES
    ]


def _survey(schema: Schema, side: int, share: float, frames: Sequence[Frame]) -> Survey:
    if not (rows := sum(map(len, frames))):
        return Survey(KeySample(0, 0, np.empty(0, np.int64)))
    frames = [frame for frame in frames if len(frame)]
    table, kernels, every_word = schema.tables[side], schema.kernels, None
    if may_filter(schema.query, 1 - side) and rows < share * schema.tuning.filtered_rows.stop:
        every_word = kernels.words_of(table.keys.blocks_of(frames), schema.keys)
    frames = frames[:: ceil(len(frames) / _SAMPLED_PARTITIONS)]
    blocks = table.keys.blocks_of(frames)
    sampled_rows = rows_in(blocks)
    # At random, since keys can repeat with any period.
    chosen = np.random.default_rng(rows).choice(
        sampled_rows, min(sampled_rows, _SAMPLE_ROWS), False
    )
    ids = kernels.to_device(ids_at(chosen, lengths_of(blocks)))
    words = kernels.to_host(kernels.words_of(taken(kernels, blocks, ids), schema.keys)[0])
    row_bytes = table.bytes_of(frames[0]) / len(frames[0])
    return Survey(KeySample(rows, rows * row_bytes, words.view(np.int64)), every_word)


def decide(schema: Schema, latitude: Latitude, sources: Sequence[list[Survey]]) -> Decision:
    true = retyped(schema, [[survey.found for survey in source] for source in sources])
    sides = [[source[side] for source in sources] for side in SIDES]
    samples = [[survey.sample for survey in side] for side in sides]
    strategy = choose_strategy(schema.query, latitude, samples)
    reaches = agreed(survey.seat for survey in sides[0])
    blooms: list[Array | None] = [None, None]
    # The sources may have made their words from different types.
    if true is schema and strategy.broadcast is None:
        blooms = [_bloom_for(schema, samples[side], sides[1 - side]) for side in SIDES]
    if gained := frozenset().union(*(survey.gained_nulls for side in sides for survey in side)):
        true = replace(true, gained_nulls=gained)
    return Decision(strategy, blooms, None if true is schema else true, reaches)


def _bloom_for(schema: Schema, filtered: list[KeySample], other: list[Survey]) -> Array | None:
    if any(survey.every_word is None for survey in other):
        return None
    words = [part for survey in other for part in survey.every_word or ()]
    sampled = np.concatenate([sample.words for sample in filtered])
    rows = sum(map(len, words)), sum(sample.rows for sample in filtered)
    is_worth_it = is_worth_filtering(schema.device, *rows)
    return bloom_against(schema.row_format, words, sampled) if is_worth_it else None
