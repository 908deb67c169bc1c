"""Dask's own merge, made to offer its work to the radix join as it is lowered.

It stays a `Merge` until then, so Dask declares its result and optimises around it as ever.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from dask.dataframe.dask_expr import _collection, _merge
from dask.dataframe.dask_expr._merge import JoinRecursive, Merge
from dask.dataframe.dask_expr._repartition import RepartitionSize
from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues

from joinbench_accelerator.dask.merge_metas import NarrowedMetas
from joinbench_accelerator.dask.order import MayBeFree, with_merges_freed
from joinbench_accelerator.dask.tables import Table, has_unknown_categories_in, local_bytes
from joinbench_accelerator.plan.route import StockPlan

# ruff: noqa: RUF012 (Dask's `_parameters`)

_HASHED_BY = "unique_partition_mapping_columns_from_shuffle"


@dataclass(frozen=True)
class StockMerge:
    """One of Dask's merges, as it stands."""

    plan: StockPlan
    tables: tuple[Table, Table]
    hashed_by: frozenset[Any]
    """The keys by which later steps take a shuffle to have placed its rows."""
    is_free: bool


class Offer(Protocol):
    @property
    def is_lookup(self) -> bool:
        """Whether it was written against a single partition, which every route streams past."""

    @property
    def metas(self) -> NarrowedMetas | None: ...

    def hashed_by(self, merge: StockMerge) -> frozenset[Any]:
        """Those of the merge's that will be true."""

    def lowered(self, merge: StockMerge, metas: Sequence[Any], meta: Any) -> Table | None:
        """None leaves it to Dask."""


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


def offer_arguments(stock: Any) -> tuple[dict[str, Any], list[Any], Any, StockMerge | None]:
    tables = stock.left, stock.right
    # To ask these how many partitions they have is to compute their input, before it is optimised.
    is_costly = any(
        isinstance(step, (BaseSetIndexSortValues, RepartitionSize)) for step in stock.walk()
    )
    merge = None if is_costly else stock_merge(stock)
    return stock.kwargs, [table._meta for table in tables], stock._meta, merge


def _offered(stock: Any, offer_for: Any) -> Table:
    try:
        arguments = offer_arguments(stock)
    except KeyError:  # Until it is optimised, Dask may look among the columns for an index's key.
        return stock
    offer = offer_for(*arguments)
    if offer is None:
        return stock
    offered = OfferedMerge(*stock.operands, offer, False)
    vars(offered)["_meta"] = stock._meta
    return offered


def stock_merge(merge: Any, is_free: bool = False) -> StockMerge:
    lowered, (left, right) = Merge._lower(merge), merge.operands[:2]
    is_single = merge._is_single_partition_broadcast
    are_placed = all(
        merge._on_condition_already_partitioned(table, on)
        and table.npartitions == lowered.npartitions
        for table, on in ((left, merge.left_on), (right, merge.right_on))
    )
    kind: Any = "shuffle"
    small = int(right.npartitions <= left.npartitions)
    if (merge.merge_indexed_left and merge.merge_indexed_right) or (are_placed and not is_single):
        kind = "aligned"
    elif is_single:
        kind = "broadcast"
    elif isinstance(lowered, _merge.BroadcastJoin):
        kind, left, right = "broadcast", merge._bcast_left, merge._bcast_right
    is_sorted = lowered.known_divisions
    if (
        kind == "broadcast"
        and is_sorted
        and lowered.divisions != (left, right)[1 - small].divisions
    ):
        kind = "aligned"
    hashed_by = frozenset(vars(Merge)[_HASHED_BY].fget(merge))
    sizes = [local_bytes(left), local_bytes(right)] if kind == "broadcast" else [None]
    size_bytes = None if None in sizes else sum(filter(None, sizes))
    unknown = any(map(has_unknown_categories_in, (left, right)))
    plan = StockPlan(kind, lowered.npartitions, is_sorted, small, is_single, size_bytes, unknown)
    return StockMerge(plan, (left, right), hashed_by, is_free)


class OfferedMerge(MayBeFree, Merge):
    _parameters = [*Merge._parameters, "offer", "is_free"]

    @property
    def may_be_freed(self) -> bool:
        return not self.is_free and not self.offer.is_lookup

    def freed(self) -> Table:
        freed = OfferedMerge(*self.operands[:-1], True)
        vars(freed)["_meta"] = self._meta
        return freed

    def joins_on_index(self, side: int) -> bool:
        return bool((self.left_index, self.right_index)[side])

    @cached_property
    def _meta(self) -> Any:
        metas = self.operand("offer").metas
        narrowed = metas and metas.of(*self.operands[:2])
        return vars(Merge)["_meta"].func(self) if narrowed is None else narrowed

    @cached_property
    def _stock(self) -> StockMerge:
        return stock_merge(self, self.is_free)

    @cached_property
    def unique_partition_mapping_columns_from_shuffle(self) -> set[Any]:
        offer: Offer = self.operand("offer")
        return set(offer.hashed_by(self._stock))

    def _simplify_up(self, parent: Table, dependents: Any) -> Table | None:
        # Two free merges that the optimiser had made of one would not line up.
        if self.is_free:
            return None
        simpler = super()._simplify_up(parent, dependents)
        return with_merges_freed(parent, dependents) if simpler is None else simpler

    def _divisions(self) -> tuple[Any, ...]:
        return tuple(Merge._lower(self).divisions)

    def _lower(self) -> Table:
        offer: Offer = self.operand("offer")
        metas = [table._meta for table in self._stock.tables]
        lowered = offer.lowered(self._stock, metas, self._meta)
        return super()._lower() if lowered is None else lowered
