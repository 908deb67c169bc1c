"""`accelerate`, and its record of who did each merge."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import dask
import pandas as pd

from joinbench_accelerator.dask.assumptions import hash_fault, planner_fault
from joinbench_accelerator.dask.installation import cluster_fault
from joinbench_accelerator.dask.lowering import Route, exchanged, streamed
from joinbench_accelerator.dask.merge import StockPlan, offer_merges
from joinbench_accelerator.dask.site import Site
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.dask.takeover import (
    declared_schema,
    is_streamed,
    order_refusal,
    shape_refusal,
    size_refusal,
)
from joinbench_accelerator.errors import BadInput
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import layout_of
from joinbench_accelerator.plan.query import LEFT, RIGHT
from joinbench_accelerator.radix.as_dask import has_dasks_hash

TESTED_DASK = ("2026.7.1", "2026.11.0")

log = logging.getLogger("joinbench.accelerate")


@dataclass
class MergeRecord:
    """One merge. The optimiser may change how its tables are partitioned, and so the choice."""

    merge: str
    engine: str = "undecided"
    reason: str = "Dask has divisions to compute first"

    def __str__(self) -> str:
        return f"{self.merge}: {self.engine}, as {self.reason}"

    def choose(self, plan: StockPlan | None, refusal: str | None) -> None:
        engine, reason = self.engine, self.reason
        if refusal:
            engine, reason = "dask", refusal
        elif plan:
            engine, reason = "radix", f"Dask would {plan.kind}"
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
    releases = f"It was tested on Dask {' and '.join(TESTED_DASK)}, and this is {dask.__version__}."
    if fault := hash_fault() or (None if is_tested else planner_fault()):
        message = f"joinbench.accelerate() leaves every merge to Dask, as {fault}. {releases}"
        warnings.warn(message, stacklevel=2)
        return Acceleration()
    if not is_tested:
        message = f"joinbench.accelerate() is on, as Dask has passed a quick check. {releases}"
        warnings.warn(message, stacklevel=2)
    _ON.append(acceleration := Acceleration())
    offer_merges(_offer_for)
    return acceleration


@dataclass(frozen=True, eq=False)
class Offer:
    """A merge that the radix join is able to do."""

    arguments: dict[str, Any]
    schema: Schema
    """Before the optimiser has dropped any column."""
    site: Site
    record: MergeRecord

    def __dask_tokenize__(self) -> str:
        return self.site.name

    def __repr__(self) -> str:
        return "radix"

    def refusal(self, plan: StockPlan) -> str | None:
        how = self.arguments["how"]
        return (
            shape_refusal(how, plan)
            or size_refusal(how, plan, self.site)
            or order_refusal(self.schema, plan)
        )

    def hashed_by(self, plan: StockPlan) -> frozenset[Any]:
        """A later merge or group-by on these keys skips its shuffle, so it must be true."""
        if self.refusal(plan) or plan.is_single:
            return plan.hashed_by
        return plan.hashed_by if not plan.is_free and has_dasks_hash(self.schema) else frozenset()

    def lowered(self, plan: StockPlan, metas: Sequence[Any], meta: pd.DataFrame) -> Table | None:
        how, schema = self.arguments["how"], self.schema
        why, hashed_by = self.refusal(plan), self.hashed_by(plan)
        try:
            if not why and schema.query.columns != list(meta.columns):
                schema = declared_schema(self.arguments, metas, meta)
        except BadInput as error:
            why = str(error)
        self.record.choose(plan, why)
        if why:
            return None
        if is_streamed(how, plan):
            # In the order of pandas, which Dask keeps here.
            leading = RIGHT if how == "right" else LEFT
            rest = plan.small, leading, plan.is_sorted, hashed_by
            return streamed(schema, meta, plan.tables, *rest)
        layout = layout_of(self.site, plan.tables, plan.partitions)
        route = Route.of(
            schema, self.site, plan.tables, layout if plan.is_free else layout.as_dask()
        )
        return exchanged(schema, meta, plan.tables, route, hashed_by)


def _cluster_refusal() -> str | None:
    fault = cluster_fault("cpu")
    if fault and any(fault not in acceleration.warned for acceleration in _ON):
        warnings.warn(f"joinbench.accelerate() leaves merges to Dask, as {fault}.", stacklevel=2)
        for acceleration in _ON:
            acceleration.warned.add(fault)
    return fault


def _offer_for(
    arguments: dict[str, Any], metas: Sequence[Any], meta: Any, plan: StockPlan | None
) -> Offer | None:
    how, left, right = (arguments[name] for name in ("how", "left_on", "right_on"))
    keys = ("the index" if own is None else repr(own) for own in (left, right))
    record = MergeRecord(f"{how} merge on {' = '.join(dict.fromkeys(keys))}")
    for acceleration in _ON:
        acceleration.merges.append(record)
    try:
        if not (why := (shape_refusal(how, plan) if plan else None) or _cluster_refusal()):
            offer = Offer(arguments, declared_schema(arguments, metas, meta), Site("cpu"), record)
            # Sizes may yet fall, as the optimiser drops columns, and it may prove to be free.
            record.choose(plan, offer.refusal(plan) if plan else None)
            return offer
    except BadInput as error:
        why = str(error)
    record.choose(plan, why)
    return None
