"""The first two phases: survey the inputs, and decide how their rows will travel.

A row goes to the slot that its hash names, unless its key is hot. Then the side with more of that
key is spread over the slots, and the other side's rows are copied to all of them. A broadcast
treats every key so.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np
import pandas as pd

from joinbench_accelerator.columns import Array, ids_at, lengths_of, rows_in
from joinbench_accelerator.exchange.filtering import bloom_against, may_filter, taken
from joinbench_accelerator.frames.base import Dtype, Frame
from joinbench_accelerator.frames.retyping import Found, found_in, retyped
from joinbench_accelerator.frames.schema import Schema, Table
from joinbench_accelerator.kernels.base import HotKeys
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES

_SAMPLE_ROWS = 1024
_SAMPLED_PARTITIONS = 8
_FEWEST_HITS = 8
"""A key that a sample holds less often than this may be there by chance."""
_HOT_SHARE = 1 / 16
"""Of one slot's work."""
_MOST_HOT_KEYS = 2**14
_TINY_BYTES = 2**20
_LONG_TEXT_BYTES = 128
"""A high guess, since too low a one would have a large table copied to every slot."""

NO_HOT_KEYS = (np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(frozen=True)
class Survey:
    """Of one side of one source."""

    rows: int
    size_bytes: float
    words: Array
    found: Found = field(default_factory=dict)
    every_word: list[Array] | None = field(default_factory=list)
    """For a Bloom filter. None if there is to be none of this side."""

    def __sizeof__(self) -> int:
        return sum(own.nbytes for own in (self.words, *(self.every_word or ())))


@dataclass(frozen=True)
class Strategy:
    broadcast: int | None = None
    """The side that is copied whole to every slot."""
    hot: HotKeys = NO_HOT_KEYS
    deals: tuple[bool, bool] = (False, False)
    """Whether each side's spread rows are dealt out. If already even, they stay where they are."""
    buckets: int = 1
    """To each slot."""
    blooms: tuple[Array | None, Array | None] = (None, None)
    """For each side, a filter that its rows must pass to be sent: one of the other side's keys."""
    schema: Schema | None = None
    """In place of the graph's, if the partitions are not of their declared types."""

    def __str__(self) -> str:
        if self.broadcast is not None:
            return "radix broadcast"
        return "radix shuffle, hot keys spread" if len(self.hot[0]) else "radix shuffle"


@dataclass(frozen=True)
class Weight:
    """A side's size by its rows alone, which is the same whichever of its columns are computed."""

    row_bytes: int
    known_bytes: int | None
    """Of the whole side, if some of its columns have no fixed width."""

    @classmethod
    def of(cls, table: Table, known_bytes: int | None) -> "Weight":
        widths = [_width_bytes(field.declared) for field in table.fields]
        row_bytes = sum(width or _LONG_TEXT_BYTES for width in widths)
        # What is known of a tiny table is mostly Python's own overhead.
        is_telling = None in widths and (known_bytes or 0) > _TINY_BYTES
        return cls(row_bytes, known_bytes if is_telling else None)

    def size_bytes(self, rows: int) -> int:
        return rows * self.row_bytes if self.known_bytes is None or not rows else self.known_bytes


def _width_bytes(dtype: Dtype) -> int | None:
    if dtype.name == "category":
        return 4
    return int(getattr(dtype, "itemsize", 8)) if getattr(dtype, "kind", "O") in "biufmM" else None


def survey(schema: Schema, shares: Sequence[float], *frames: Sequence[Frame]) -> list[Survey]:
    """`shares` is about how much of each side this source has, or 0 for one that is no smaller."""
    found = found_in(schema, frames)
    # Sources that find different types may sample different words, which only hides a hot key.
    schema = retyped(schema, [found])
    return [
        replace(
            _survey(schema, table, shares[table.side], frames[table.side]), found=found[table.side]
        )
        for table in schema.tables
    ]


def _survey(schema: Schema, table: Table, share: float, frames: Sequence[Frame]) -> Survey:
    rows = sum(map(len, frames))
    if not rows:
        return Survey(0, 0, np.empty(0, np.int64))
    frames = [frame for frame in frames if len(frame)]
    kernels, every_word = schema.kernels, None
    if may_filter(schema, 1 - table.side) and rows < share * schema.tuning.filtered_rows.stop:
        every_word = kernels.words_of(table.keys.blocks_of(frames), schema.keys)
    frames = frames[:: ceil(len(frames) / _SAMPLED_PARTITIONS)]
    blocks = table.keys.blocks_of(frames)
    sampled_rows = rows_in(blocks)
    # At random, since keys can repeat with any period.
    chosen = np.random.default_rng(rows).choice(
        sampled_rows, min(sampled_rows, _SAMPLE_ROWS), False
    )
    ids = kernels.to_device(ids_at(chosen, lengths_of(blocks)))
    words = kernels.to_host(kernels.words_of(taken(schema, blocks, ids), schema.keys)[0])
    row_bytes = table.bytes_of(frames[0]) / len(frames[0])
    return Survey(rows, rows * row_bytes, words.view(np.int64), every_word=every_word)


def decide(
    schema: Schema,
    fanouts: Sequence[int],
    broadcast_bytes: float,
    homes: Sequence[int],
    weights: Sequence[Weight] | None,
    surveys: Sequence[list[Survey]],
) -> Strategy:
    """Given each source's slot and survey. With `weights`, the sizes that they found are unused."""
    sizes = [sum(source[side].size_bytes for source in surveys) for side in SIDES]
    for side, weight in enumerate(weights or ()):
        sizes[side] = weight.size_bytes(sum(source[side].rows for source in surveys))
    true = retyped(schema, [[own.found for own in source] for source in surveys])
    if true is schema:
        return _decide(schema, fanouts, broadcast_bytes, homes, sizes, surveys)
    # The sources may have made their words from different types.
    strategy = _decide(true, fanouts, broadcast_bytes, homes, sizes, surveys)
    return replace(strategy, blooms=(None, None), schema=true)


def _decide(
    schema: Schema,
    fanouts: Sequence[int],
    broadcast_bytes: float,
    homes: Sequence[int],
    sizes: Sequence[float],
    surveys: Sequence[list[Survey]],
) -> Strategy:
    slots, tuning = int(np.prod(fanouts)), schema.tuning
    # The repeats of a key are seen only if they meet.
    may_spread = ~np.array(schema.query.unique)
    sides = [[own[side] for own in surveys] for side in SIDES]
    rows = [np.array([own.rows for own in side]) for side in sides]

    small = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
    if may_spread[1 - small] and is_broadcast(
        sizes[small], sizes[1 - small], slots, broadcast_bytes
    ):
        deal = is_uneven(np.bincount(homes, rows[1 - small], slots))
        return Strategy(broadcast=small, deals=(deal, deal))

    blooms = (
        _bloom_for(schema, sides[LEFT], sides[RIGHT]),
        _bloom_for(schema, sides[RIGHT], sides[LEFT]),
    )
    built = rows[RIGHT].sum() if schema.query.is_semi else min(own.sum() for own in rows)
    wanted = ceil(built / slots / tuning.bucket_rows)
    buckets = max(min(wanted, tuning.most_buckets // fanouts[-1]), 1)
    words, counts = _hot_keys(sides, slots)
    spread, deals = np.where(counts[LEFT] >= counts[RIGHT], LEFT, RIGHT), []
    words, counts, spread = (own[..., may_spread[spread]] for own in (words, counts, spread))
    if not len(words):
        return Strategy(buckets=buckets, blooms=blooms)
    for side in SIDES:
        weights = pd.Series(1 + counts[1 - side], index=words)[spread == side]
        work = [own.rows and own.rows * _mean_weight(own.words, weights) for own in sides[side]]
        deals.append(is_uneven(np.bincount(homes, work, slots)))
    return Strategy(None, (words, spread), (deals[LEFT], deals[RIGHT]), buckets, blooms)


def _bloom_for(schema: Schema, filtered: list[Survey], other: list[Survey]) -> Array | None:
    if any(own.every_word is None for own in other):
        return None
    words = [part for own in other for part in own.every_word or ()]
    sample = np.concatenate([own.words for own in filtered])
    return bloom_against(schema, words, sum(own.rows for own in filtered), sample)


def _hot_keys(sides: list[list[Survey]], slots: int) -> tuple[Array, Array]:
    """The words that would overload a slot, and about how many rows of each side have them."""
    samples = [np.concatenate([own.words for own in side]) for side in sides]
    words, which = np.unique(np.concatenate(samples), return_inverse=True)
    hits, rows = [], []
    for side, own in zip(sides, np.split(which, [len(samples[LEFT])]), strict=True):
        weights = [np.full(len(each.words), each.rows / max(len(each.words), 1)) for each in side]
        hits.append(np.bincount(own, minlength=len(words)))
        rows.append(np.bincount(own, np.concatenate(weights), len(words)))
    is_frequent = np.maximum(*hits) >= _FEWEST_HITS
    work = rows[LEFT] + rows[RIGHT] + rows[LEFT] * rows[RIGHT] * is_frequent
    hot = np.flatnonzero(is_frequent & (work > work.sum() / slots * _HOT_SHARE))
    hot = np.sort(hot[np.argsort(-work[hot])[: _MOST_HOT_KEYS * (slots > 1)]])
    return words[hot], np.array(rows)[:, hot]


def _mean_weight(words: Array, weights: pd.Series) -> float:
    return float(weights.reindex(words, fill_value=0).to_numpy().mean())


def is_broadcast(small_bytes: float, large_bytes: float, slots: int, most_bytes: float) -> bool:
    return small_bytes <= most_bytes and 2 * slots * small_bytes <= large_bytes


def is_uneven(rows: Array) -> bool:
    mean = rows.mean()
    return bool(rows.max() > 3 * mean or np.maximum(rows - mean, 0).sum() > rows.sum() / 4)
