"""The decisions of `strategy`, for tables that are read once and never held whole.

Hot keys and the number of buckets are chosen from a few partitions of each side. Then one side is
sent first, and so measured. If it is small, the other is filtered by its keys, or meets a copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from joinbench_accelerator.plan.layout import SlotLayout
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES, Query
from joinbench_accelerator.plan.strategy import (
    KeySample,
    Latitude,
    Strategy,
    choose_strategy,
    is_broadcast,
    may_filter,
    size_of,
)
from joinbench_accelerator.plan.tuning import TUNING

_SAMPLED_PARTITIONS = 4
"""Of each side. They are held until their turn comes to be sent."""
_ROOMY_THREAD_BYTES = 2**30
"""With less, half as many are sampled."""
_UNEVENNESS = 4
"""A partition may have this many times its share of what is gathered of a small side."""


@dataclass(frozen=True)
class Outline:
    """What a layout fixes, and leaves to be decided."""

    latitude: Latitude
    counts: tuple[int, ...]
    """Of each side's partitions."""
    sampled: tuple[tuple[int, ...], ...]
    first: int | None
    """The side that is sent before the other is, if one is."""
    partitions: int
    buckets: int
    bucket_bytes: float

    @classmethod
    def of(cls, query: Query, layout: SlotLayout) -> "Outline":
        cluster, (slots, buckets) = layout.cluster, layout.p2p_slots_and_buckets
        counts = tuple(table.partitions for table in layout.tables)
        # While a side waits for a decision, nothing would hold back the partitions of a shuffle.
        may_wait = any(table.is_streamed for table in layout.tables)
        most = _SAMPLED_PARTITIONS // (2 if cluster.thread_bytes < _ROOMY_THREAD_BYTES else 1)
        sampled = tuple(_sampled(count, most) if may_wait else () for count in counts)
        homes = [0] * sum(map(len, sampled))
        rest = cluster.broadcast_bytes, layout.weights, layout.is_as_dask
        latitude = Latitude(cluster.device, [slots], homes, *rest)
        shape = layout.partitions, buckets, cluster.slot_bytes
        return cls(latitude, counts, sampled, _first_side(query, layout), *shape)


def _sampled(count: int, most: int) -> tuple[int, ...]:
    wanted = min(count, most)
    return tuple((2 * number + 1) * count // (2 * wanted) for number in range(wanted))


def _first_side(query: Query, layout: SlotLayout) -> int | None:
    """The one that seems smaller. It is the right one where nothing tells."""
    tables = layout.tables
    first = LEFT if tables[LEFT].guessed_bytes < tables[RIGHT].guessed_bytes else RIGHT
    first = first if tables[1 - first].is_streamed else 1 - first
    may_gain = _may_filter(query, layout.cluster.device, 1 - first) or not layout.is_as_dask
    return first if may_gain and tables[1 - first].is_streamed else None


def _may_filter(query: Query, device: str, side: int) -> bool:
    # Where the index is kept, it shows whether a partition has any of a table's rows.
    return may_filter(query, side) and not query.kept_index and bool(TUNING[device].filtered_rows)


@dataclass(frozen=True)
class Forecast:
    """What the sampled partitions say."""

    strategy: Strategy
    most_words: int = 0
    """A partition of the first side gives its words for a filter, if it has no more rows."""
    most_rows: int = 0
    """Likewise, it gives its rows for a broadcast."""
    later: KeySample | None = None
    """Of the whole of the other side."""

    @property
    def identity(self) -> tuple[int, bytes]:
        """Every partition of an attempt must be sent by the same."""
        return self.strategy.buckets, np.concatenate(self.strategy.hot).tobytes()


def forecast(query: Query, outline: Outline, sides: Sequence[Sequence[KeySample]]) -> Forecast:
    """Given a sample of each side from each survey."""
    latitude, strategy = outline.latitude, Strategy(buckets=outline.buckets)
    if not any(outline.sampled):
        return Forecast(strategy)
    scales = [outline.counts[side] / len(outline.sampled[side]) for side in SIDES]
    sides = [
        [KeySample(ceil(each.rows * scale), each.size_bytes * scale, each.words) for each in side]
        for side, scale in zip(sides, scales, strict=True)
    ]
    wholes = [_whole(latitude, side, sides[side]) for side in SIDES]
    if not latitude.is_as_dask:
        hot = choose_strategy(query, replace(latitude, broadcast_bytes=-1), sides).hot
        size_bytes = sum(whole.size_bytes for whole in wholes) / latitude.fanouts[0]
        wanted = max(ceil(2 * size_bytes / outline.bucket_bytes), outline.buckets)
        strategy = Strategy(hot=hot, buckets=min(wanted, TUNING[latitude.device].most_buckets))
    if (first := outline.first) is None:
        return Forecast(strategy)
    small, later = wholes[first], wholes[1 - first]
    share = min(_UNEVENNESS / outline.counts[first], 1)
    most_words = min(later.rows / 2, outline.bucket_bytes / 8)
    filters = _may_filter(query, latitude.device, 1 - first) and small.rows <= most_words
    most_rows = latitude.broadcast_bytes * small.rows / max(small.size_bytes, 1)
    copies = is_copied(query, outline, small.size_bytes, later)
    limits = ceil(share * most_words) * filters, ceil(share * most_rows) * copies
    return Forecast(strategy, *limits, later)


def _whole(latitude: Latitude, side: int, samples: Sequence[KeySample]) -> KeySample:
    rows, words = sum(each.rows for each in samples), [each.words for each in samples]
    size_bytes = size_of(latitude, side, rows, sum(each.size_bytes for each in samples))
    return KeySample(rows, size_bytes, np.concatenate(words))


def is_copied(query: Query, outline: Outline, size_bytes: float, later: KeySample) -> bool:
    """Whether a first side of this size meets each of the other's partitions where that is."""
    if outline.first is None or outline.latitude.is_as_dask or any(query.unique):
        return False
    count, most_bytes = outline.counts[1 - outline.first], outline.latitude.broadcast_bytes
    fits = is_broadcast(size_bytes, later.size_bytes, count, most_bytes)
    return fits and count <= outline.partitions
