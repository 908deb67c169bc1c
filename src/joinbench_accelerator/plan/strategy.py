"""How the rows of a shuffle travel, which is decided once they have been counted and sampled.

A row goes to the slot that its hash names, unless its key is hot. Then the side with more of that
key is spread over the slots, and the other side's rows are copied to all of them. A broadcast
treats every key so.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import pandas as pd

from joinbench_accelerator.columns import NO_HOT_KEYS, Array, HotKeys
from joinbench_accelerator.plan.layout import SlotLayout
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES, Query
from joinbench_accelerator.plan.sizes import Weight
from joinbench_accelerator.plan.tuning import TUNING

_FEWEST_HITS = 8
"""A key that a sample holds less often than this may be there by chance."""
_HOT_SHARE = 1 / 16
"""Of one slot's work."""
_MOST_HOT_KEYS = 2**14


@dataclass(frozen=True)
class KeySample:
    """Of one side of one source."""

    rows: int
    size_bytes: float
    words: Array


@dataclass(frozen=True)
class Strategy:
    broadcast: int | None = None
    """The side that is copied whole to every slot."""
    hot: HotKeys = NO_HOT_KEYS
    """With the side that is spread, for each."""
    deals: Sequence[bool] = (False, False)
    """Whether each side's spread rows are dealt out. If already even, they stay where they are."""
    buckets: int = 1
    """To each slot."""

    def __str__(self) -> str:
        if self.broadcast is not None:
            return "radix broadcast"
        return "radix shuffle, hot keys spread" if len(self.hot[0]) else "radix shuffle"


@dataclass(frozen=True)
class Latitude:
    """What a layout leaves to be decided. Unlike a layout, it is small enough for every task."""

    device: str
    fanouts: Sequence[int]
    homes: Sequence[int]
    """Each source's slot."""
    broadcast_bytes: float
    weights: Sequence[Weight] | None
    is_as_dask: bool

    @classmethod
    def of(cls, layout: SlotLayout) -> "Latitude":
        cluster, homes = layout.cluster, [source.slot for source in layout.sources]
        rest = cluster.broadcast_bytes, layout.weights, layout.is_as_dask
        return cls(cluster.device, layout.fanouts, homes, *rest)


def choose_strategy(
    query: Query, latitude: Latitude, sides: Sequence[Sequence[KeySample]]
) -> Strategy:
    """Given a sample of each side from each source."""
    if latitude.is_as_dask:
        return Strategy()
    slots, homes, tuning = prod(latitude.fanouts), latitude.homes, TUNING[latitude.device]
    # The repeats of a key are seen only if they meet.
    may_spread = ~np.array(query.unique)
    rows = [np.array([sample.rows for sample in side]) for side in sides]
    sizes = [
        size_of(latitude, side, int(rows[side].sum()), sum(each.size_bytes for each in sides[side]))
        for side in SIDES
    ]

    small = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
    fits = is_broadcast(sizes[small], sizes[1 - small], slots, latitude.broadcast_bytes)
    if fits and may_spread[1 - small]:
        deal = is_uneven(np.bincount(homes, rows[1 - small], slots))
        return Strategy(broadcast=small, deals=(deal, deal))

    built = rows[RIGHT].sum() if query.is_semi else min(map(np.sum, rows))
    wanted = ceil(built / slots / tuning.bucket_rows)
    buckets = max(min(wanted, tuning.most_buckets // latitude.fanouts[-1]), 1)
    words, counts = _hot_keys(sides, slots)
    spread, deals = np.where(counts[LEFT] >= counts[RIGHT], LEFT, RIGHT), []
    words, counts, spread = (array[..., may_spread[spread]] for array in (words, counts, spread))
    if not len(words):
        return Strategy(buckets=buckets)
    for side in SIDES:
        partners = pd.Series(1 + counts[1 - side], index=words)[spread == side]
        work = [
            sample.rows and sample.rows * _mean(sample.words, partners) for sample in sides[side]
        ]
        deals.append(is_uneven(np.bincount(homes, work, slots)))
    return Strategy(None, (words, spread), deals, buckets)


def size_of(latitude: Latitude, side: int, rows: int, size_bytes: float) -> float:
    """Of a whole side that was measured so, for all that decides the order of rows."""
    return latitude.weights[side].size_bytes(rows) if latitude.weights else size_bytes


def _hot_keys(sides: Sequence[Sequence[KeySample]], slots: int) -> tuple[Array, Array]:
    """The words that would overload a slot, and about how many rows of each side have them."""
    sampled = [np.concatenate([sample.words for sample in side]) for side in sides]
    words, which = np.unique(np.concatenate(sampled), return_inverse=True)
    hits, rows = [], []
    for side, places in zip(sides, np.split(which, [len(sampled[LEFT])]), strict=True):
        weights = [np.full(len(each.words), each.rows / max(len(each.words), 1)) for each in side]
        hits.append(np.bincount(places, minlength=len(words)))
        rows.append(np.bincount(places, np.concatenate(weights), len(words)))
    is_frequent = np.maximum(*hits) >= _FEWEST_HITS
    work = rows[LEFT] + rows[RIGHT] + rows[LEFT] * rows[RIGHT] * is_frequent
    hot = np.flatnonzero(is_frequent & (work > work.sum() / slots * _HOT_SHARE))
    hot = np.sort(hot[np.argsort(-work[hot])[: _MOST_HOT_KEYS * (slots > 1)]])
    return words[hot], np.array(rows)[:, hot]


def _mean(words: Array, by_word: pd.Series) -> float:
    return float(by_word.reindex(words, fill_value=0).to_numpy().mean())


def is_broadcast(small_bytes: float, large_bytes: float, slots: int, most_bytes: float) -> bool:
    return small_bytes <= most_bytes and 2 * slots * small_bytes <= large_bytes


def is_uneven(rows: Array) -> bool:
    mean = rows.mean()
    return bool(rows.max() > 3 * mean or np.maximum(rows - mean, 0).sum() > rows.sum() / 4)


def may_filter(query: Query, side: int) -> bool:
    """Whether its rows that match nothing may be dropped before they move."""
    is_kept = query.keeps[side] and not query.is_semi
    return not is_kept and not query.unique[side]


def is_worth_filtering(device: str, small_rows: int, rows: int) -> bool:
    """Whether to try a Bloom filter of one side on the other, where both are in memory."""
    return small_rows in TUNING[device].filtered_rows and 2 * small_rows <= rows
