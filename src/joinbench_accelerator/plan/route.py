"""How a join will run, and why: `plan_join`.

Each reason follows "as", and in those that leave a merge to Dask, "it" is Dask.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from dask.utils import format_bytes

from joinbench_accelerator.plan.layout import SlotLayout, layout_of
from joinbench_accelerator.plan.query import LEFT, SIDE_NAMES, SIDES, Query
from joinbench_accelerator.plan.sizes import TINY_BYTES, Sizes, Weight
from joinbench_accelerator.plan.strategy import is_broadcast, is_uneven

_MODEST_BYTES = 2**21
"""A low guess at a partition of unknown size."""
_COPIES = 4
"""At their peak, tasks hold about this many times their inputs."""
_PIECES_PER_PARTITION = 2
_BYTES_PER_PIECE = 2**18
"""P2P takes as much longer over a partition, or a thread over these bytes, as the scheduler takes
over so many pieces."""


@dataclass(frozen=True)
class StockPlan:
    """What Dask would do with a merge."""

    kind: Literal["aligned", "broadcast", "shuffle"]
    partitions: int
    is_sorted: bool = False
    """Whether the result has known divisions."""
    small: int = 1
    """The side that is broadcast, if one is."""
    is_single: bool = False
    """Whether that side is one partition."""
    local_bytes: int | None = None
    """Of both tables of a broadcast, if they are made from pandas frames."""
    has_unknown_categories: bool = False
    """Whether a table's partitions have categories of their own."""

    @property
    def reason(self) -> str:
        """Why radix takes it, unless there is a refusal."""
        return f"Dask would {self.kind}"


@dataclass(frozen=True)
class JoinRequest:
    query: Query
    widths_bytes: Sequence[Sequence[int | None]]
    """Of each side's columns. Text and objects have none."""
    needs_tally: Sequence[bool] = (False, False)
    """Whether, with each side broadcast, one slot's partitions depend on another's rows."""
    has_object_keys: bool = False
    """Then they can be neither hashed as Dask does it, nor sorted as pandas does."""
    is_free: bool = False
    """Whether no later step cares for the order of rows, or for which are in a partition."""
    stock: StockPlan | None = None
    """Set for one of Dask's own merges."""
    partitions: int | None = None
    """Of the result, if they are already counted on."""


@dataclass(frozen=True)
class JoinPlan:
    route: Literal["dask", "stream", "broadcast", "shuffle", "p2p"]
    """A `shuffle` may yet become a broadcast, once its rows are counted: see `strategy`."""
    reason: str
    small: int | None = None
    """The side that a stream or a broadcast copies."""
    layout: SlotLayout | None = None
    """A stream has none: each of the large table's partitions gives one of the result."""

    def __str__(self) -> str:
        if not (layout := self.layout):
            return f"{self.route}, as {self.reason}"
        slots = layout.p2p_slots_and_buckets[0] if self.route == "p2p" else layout.slots
        whose = "Dask's own " * layout.is_as_dask
        shape = f"slots: {slots}, {whose}partitions: {layout.partitions}"
        return f"{self.route} ({shape}), as {self.reason}"


def plan_join(request: JoinRequest, sizes: Sizes) -> JoinPlan:
    if refusal := refusal_of(request, sizes):
        return JoinPlan("dask", refusal)
    if (stock := request.stock) and stock.kind == "broadcast":
        return JoinPlan("stream", stock.reason, stock.small)

    partitions = stock.partitions if stock else request.partitions
    layout = layout_of(sizes, partitions)
    for side in SIDES if partitions is None else ():
        if _may_stream(request, layout, side):
            return JoinPlan(
                "stream", f"{_small(layout, side)}, and the other is yet to be made", side
            )

    is_too_wide = False
    if stock and not request.is_free:
        layout, is_too_wide = layout.as_dask(), len(layout.fanouts) > 1
    elif not request.is_free:
        layout = replace(layout, weights=tuple(map(Weight.of, request.widths_bytes, layout.tables)))

    small = _evidently_small(request, layout)
    if reason := _p2p_reason(request, sizes, layout, small, is_too_wide):
        return JoinPlan(
            "p2p", reason, None, replace(layout, partitions=partitions or layout.p2p_partitions)
        )
    if small is not None:
        return JoinPlan(
            "broadcast", f"{_small(layout, small)}, and the other is evenly placed", small, layout
        )
    reason = (
        "a later step may care where rows are"
        if layout.is_as_dask
        else "neither table is known to be small enough to copy"
    )
    return JoinPlan("shuffle", reason, None, layout)


def refusal_of(request: JoinRequest, sizes: Sizes) -> str | None:
    """Why one of Dask's merges stays with it. radix takes only what it does as well."""
    if not (stock := request.stock):
        return None
    if refusal := refusal_by_shape(request.query.how, stock):
        return refusal
    if stock.has_unknown_categories:
        return "it keeps unknown categories that no matching row has, until you call categorize()"
    if stock.kind == "broadcast":
        is_kept = request.is_free or stock.is_single
        return None if is_kept else "it broadcasts several partitions, in an order of its own"
    # With no cluster, P2P could not start again on finding partitions of other types.
    if not sizes.has_client and 2 * _guessed_bytes(sizes) > sizes.cluster.memory_bytes:
        return "the tables may not fit in memory, and there is no cluster"
    if request.has_object_keys and not request.is_free:
        return "it may compare these keys as objects, and a later step may care where rows are"
    return None


def refusal_by_shape(how: str, stock: StockPlan) -> str | None:
    """The part of `refusal_of` that needs to know nothing of the columns or the cluster."""
    if stock.kind == "aligned":
        return "the tables are already aligned"
    if stock.kind == "shuffle":
        return "it keeps the index in order" if stock.is_sorted else None
    if how == "leftsemi" and stock.small == LEFT:
        return "it broadcasts the left table of a semi-join, and may repeat its rows"
    if stock.local_bytes is not None and stock.local_bytes < TINY_BYTES:
        return "the tables are tiny, and need no shuffle"
    return "it sorts an outer merge of single partitions" if how == "outer" else None


def _may_stream(request: JoinRequest, layout: SlotLayout, small: int) -> bool:
    """Whether the result would be the same, and in as many partitions."""
    small_bytes, large = layout.tables[small].size_bytes, layout.tables[1 - small]
    if small_bytes is None or large.placement or large.partitions < layout.partitions:
        return False
    # Its table is built again for each partition.
    each_bytes = _MODEST_BYTES if large.size_bytes is None else large.size_bytes / large.partitions
    is_small = small_bytes <= min(layout.cluster.broadcast_bytes, 4 * each_bytes)
    return is_small and not request.needs_tally[small] and not any(request.query.unique)


def _evidently_small(request: JoinRequest, layout: SlotLayout) -> int | None:
    """The side to broadcast, if the sizes that are known leave nothing for a survey to decide."""
    if (small := layout.smaller) is None or layout.is_as_dask or any(request.query.unique):
        return None
    small_bytes, large = layout.tables[small].size_bytes, layout.tables[1 - small].placement
    if small_bytes is None or large is None:
        return None
    loads = np.zeros(layout.slots)
    for source in layout.sources:
        loads[source.slot] += sum(large.sizes_bytes[n] for n in source.partitions[1 - small])
    fits = is_broadcast(small_bytes, loads.sum(), layout.slots, layout.cluster.broadcast_bytes)
    return small if fits and not is_uneven(loads) else None


def _p2p_reason(
    request: JoinRequest, sizes: Sizes, layout: SlotLayout, small: int | None, is_too_wide: bool
) -> str | None:
    cluster, tables = layout.cluster, layout.tables
    # P2P would take all the rows of a cross join to one worker.
    if request.query.how == "cross":
        return None
    if not sizes.has_client:
        fits = 2 * layout.known_bytes <= cluster.memory_bytes
        return None if fits else "the tables are over half of the machine's memory"
    may_not_fit = _COPIES * _guessed_bytes(sizes) > cluster.memory_bytes
    if may_not_fit and (small is None or request.needs_tally[small]):
        return "the tables may be over a quarter of the workers' memory"
    spared = _PIECES_PER_PARTITION * (sum(table.partitions for table in tables) + layout.partitions)
    spared_by_size = (
        sum(table.known_bytes for table in tables) / cluster.all_threads / _BYTES_PER_PIECE
    )
    if small is None and (is_too_wide or layout.pieces > spared + spared_by_size):
        return "tasks would need too many pieces"
    return None


def _guessed_bytes(sizes: Sizes) -> int:
    return sum(table.guessed_bytes for table in sizes.tables)


def _small(layout: SlotLayout, side: int) -> str:
    return f"the {SIDE_NAMES[side]} table has {format_bytes(layout.tables[side].known_bytes)}"
