"""Dask's own merge, made to offer its work to the radix join as it is lowered.

It stays a `Merge` until then, so Dask declares its result and optimises around it as ever.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from dask.dataframe.dask_expr import _collection, _merge
from dask.dataframe.dask_expr._merge import JoinRecursive, Merge
from dask.dataframe.dask_expr._repartition import RepartitionSize
from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues

from joinbench.internals.dask import Table

if TYPE_CHECKING:
    from joinbench.radix.accelerate import Offer

# ruff: noqa: RUF012 (Dask's `_parameters`)


@dataclass(frozen=True)
class StockPlan:
    """What Dask would do with a merge."""

    kind: Literal["aligned", "broadcast", "shuffle"]
    tables: tuple[Table, Table]
    partitions: int
    is_sorted: bool
    """Whether the result has known divisions."""
    small: int
    """The side that is broadcast, if one is."""
    is_hashed: bool
    """Whether an earlier shuffle has placed a table's rows, which later steps may count on."""


def offer_merges(offer_for: Any) -> None:
    """From now on, call `offer_for` with each merge that is written. None leaves Dask alone."""

    def merge(*operands: Any, **options: Any) -> Table:
        stock = Merge(*operands, **options)
        return _offered(stock, offer_for)

    def join_all(*operands: Any, **options: Any) -> Table:
        """Dask would make these merges only when it lowers them, which may be after the block."""
        stock = JoinRecursive(*operands, **options)
        given = {table._name for table in stock.frames}

        def rebuilt(step: Table) -> Table:
            if step._name in given:
                return step
            return merge(rebuilt(step.left), rebuilt(step.right), *step.operands[2:])

        return rebuilt(stock._lower())

    vars(_collection).update(
        Merge=merge if offer_for else Merge, JoinRecursive=join_all if offer_for else JoinRecursive
    )


def _offered(stock: Any, offer_for: Any) -> Table:
    tables = stock.left, stock.right
    # To ask these how many partitions they have is to compute their input, before it is optimised.
    is_costly = any(
        isinstance(own, (BaseSetIndexSortValues, RepartitionSize)) for own in stock.walk()
    )
    plan = None if is_costly else _stock_plan(stock)
    offer = offer_for(stock.kwargs, [own._meta for own in tables], stock._meta, plan)
    if offer is None:
        return stock
    offered = OfferedMerge(*stock.operands, offer)
    vars(offered)["_meta"] = stock._meta
    return offered


def _stock_plan(merge: Any) -> StockPlan:
    lowered, (left, right) = Merge._lower(merge), merge.operands[:2]
    is_single = merge._is_single_partition_broadcast
    are_placed = all(
        merge._on_condition_already_partitioned(own, on) and own.npartitions == lowered.npartitions
        for own, on in ((left, merge.left_on), (right, merge.right_on))
    )
    kind: Any = "shuffle"
    small = int(right.npartitions <= left.npartitions)
    if (merge.merge_indexed_left and merge.merge_indexed_right) or (are_placed and not is_single):
        kind = "aligned"
    elif is_single:
        kind = "broadcast"
    elif isinstance(lowered, _merge.BroadcastJoin):
        kind, left, right = "broadcast", merge._bcast_left, merge._bcast_right
    is_hashed = any(own.unique_partition_mapping_columns_from_shuffle for own in (left, right))
    is_sorted = lowered.known_divisions
    if (
        kind == "broadcast"
        and is_sorted
        and lowered.divisions != (left, right)[1 - small].divisions
    ):
        kind = "aligned"
    return StockPlan(
        kind,
        (left, right),
        lowered.npartitions,
        is_sorted,
        small,
        is_hashed,
    )


class OfferedMerge(Merge):
    _parameters = [*Merge._parameters, "offer"]

    @cached_property
    def _plan(self) -> StockPlan:
        return _stock_plan(self)

    @cached_property
    def _is_taken(self) -> bool:
        offer: Offer = self.operand("offer")
        return offer.takes(self._plan)

    @property
    def unique_partition_mapping_columns_from_shuffle(self) -> set[Any]:
        # Dask's merge tells later steps that its own hash has placed the rows. Ours has not, and
        # a merge or group-by that believed so would skip its shuffle and give wrong rows.
        if self._is_taken:
            return set()
        return set(super().unique_partition_mapping_columns_from_shuffle)

    def _divisions(self) -> tuple[Any, ...]:
        return tuple(Merge._lower(self).divisions)

    def _lower(self) -> Table:
        offer: Offer = self.operand("offer")
        metas = [own._meta for own in self._plan.tables]
        lowered = offer.lowered(self._plan, metas, self._meta)
        return super()._lower() if lowered is None else lowered
