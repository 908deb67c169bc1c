"""`accelerate`, and its record of who did each merge."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dask

from joinbench_accelerator.dask.assumptions import hash_fault, planner_fault
from joinbench_accelerator.dask.cluster_view import ClusterView, SizesInView
from joinbench_accelerator.dask.declared import declared_schema
from joinbench_accelerator.dask.expressions import lowered, request_of
from joinbench_accelerator.dask.installation import cluster_fault
from joinbench_accelerator.dask.merge import StockMerge, offer_merges
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.errors import BadInput
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.route import JoinRequest, plan_join, refusal_by_shape, refusal_of
from joinbench_accelerator.radix.as_dask import has_dasks_hash

TESTED_DASK = ("2026.7.0", "2026.7.1", "2026.11.0")

log = logging.getLogger("joinbench.accelerate")


@dataclass
class MergeRecord:
    """One merge. The optimiser may change how its tables are partitioned, and so the choice."""

    merge: str
    engine: str = "undecided"
    reason: str = "Dask has divisions to compute first"

    def __str__(self) -> str:
        return f"{self.merge}: {self.engine}, as {self.reason}"

    def choose(self, engine: str, reason: str) -> None:
        if (engine, reason) != (self.engine, self.reason):
            self.engine, self.reason = engine, reason
            log.info("%s", self)


@dataclass(eq=False)
class Acceleration:
    merges: list[MergeRecord] = field(default_factory=list)
    """Those written while it was on, in order."""
    warned: set[str] = field(default_factory=set, repr=False)

    def __str__(self) -> str:
        return "\n".join(map(str, self.merges))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Merges written from now on are Dask's, unless another `accelerate` is still on."""
        if self in _ON:
            _ON.remove(self)
        offer_merges(_offer_for if _ON else None)


_ON: list[Acceleration] = []


def accelerate() -> Acceleration:
    """Run Dask's ``merge`` and ``join`` on the radix join from now on, or in a ``with`` block.

    It holds for merges written meanwhile, in any thread, wherever they are computed. Print what it
    returns to see which of them radix took, and why it left any to Dask.
    """
    is_tested = dask.__version__ in TESTED_DASK
    releases = f"It was tested on Dask {', '.join(TESTED_DASK)}, and this is {dask.__version__}."
    if fault := hash_fault() or (None if is_tested else planner_fault()):
        message = f"accelerate() leaves every merge to Dask, as {fault}. {releases}"
        warnings.warn(message, stacklevel=2)
        return Acceleration()
    if not is_tested:
        message = f"accelerate() is on, as Dask has passed a quick check. {releases}"
        warnings.warn(message, stacklevel=2)
    _ON.append(acceleration := Acceleration())
    offer_merges(_offer_for)
    return acceleration


@dataclass(frozen=True, eq=False)
class RadixOffer:
    """A merge that the radix join is able to do."""

    arguments: dict[str, Any]
    schema: Schema
    """Before the optimiser has dropped any column."""
    view: ClusterView
    record: MergeRecord
    is_lookup: bool

    def __dask_tokenize__(self) -> str:
        return self.view.name

    def __repr__(self) -> str:
        return "radix"

    def refusal(self, merge: StockMerge) -> str | None:
        return refusal_of(_request(self.schema, merge), SizesInView(self.view, merge.tables))

    def hashed_by(self, merge: StockMerge) -> frozenset[Any]:
        """A later merge or group-by on these keys skips its shuffle, so it must be true."""
        return self._hashed_by_radix(merge) or (
            merge.hashed_by if self.refusal(merge) else frozenset()
        )

    def _hashed_by_radix(self, merge: StockMerge) -> frozenset[Any]:
        is_true = merge.plan.is_single or (not merge.is_free and has_dasks_hash(self.schema))
        return merge.hashed_by if is_true else frozenset()

    def lowered(self, merge: StockMerge, metas: Sequence[Any], meta: Any) -> Table | None:
        schema = self.schema
        try:
            if schema.query.columns != list(meta.columns):
                schema = declared_schema(self.arguments, metas, meta)
        except BadInput as error:
            self.record.choose("dask", str(error))
            return None
        plan = plan_join(_request(schema, merge), SizesInView(self.view, merge.tables))
        if plan.route == "dask":
            self.record.choose("dask", plan.reason)
            return None
        self.record.choose("radix", merge.plan.reason)
        log.debug("%s: %s", self.record.merge, plan)
        placed = merge.plan.is_sorted, self._hashed_by_radix(merge)
        return lowered(schema, plan, merge.tables, meta, *placed, self.arguments)


def _request(schema: Schema, merge: StockMerge) -> JoinRequest:
    is_free = merge.is_free and not schema.query.kept_index
    return replace(request_of(schema), is_free=is_free, stock=merge.plan)


def _cluster_refusal() -> str | None:
    fault = cluster_fault("cpu")
    if fault and any(fault not in acceleration.warned for acceleration in _ON):
        warnings.warn(f"accelerate() leaves merges to Dask, as {fault}.", stacklevel=2)
        for acceleration in _ON:
            acceleration.warned.add(fault)
    return fault


def _offer_for(
    arguments: dict[str, Any], metas: Sequence[Any], meta: Any, merge: StockMerge | None
) -> RadixOffer | None:
    how, left, right = (arguments[name] for name in ("how", "left_on", "right_on"))
    keys = ("the index" if on is None else repr(on) for on in (left, right))
    record = MergeRecord(f"{how} merge on {' = '.join(dict.fromkeys(keys))}")
    for acceleration in _ON:
        acceleration.merges.append(record)
    try:
        if why := (merge and refusal_by_shape(how, merge.plan)) or _cluster_refusal():
            raise BadInput(why)
        schema = declared_schema(arguments, metas, meta)
    except BadInput as error:
        record.choose("dask", str(error))
        return None
    is_lookup = bool(merge and merge.plan.is_single)
    offer = RadixOffer(arguments, schema, ClusterView("cpu"), record, is_lookup)
    if merge:
        # Sizes may yet fall, as the optimiser drops columns, and it may prove to be free.
        refusal = offer.refusal(merge)
        record.choose("dask" if refusal else "radix", refusal or merge.plan.reason)
    return offer
