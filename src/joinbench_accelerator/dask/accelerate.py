"""`accelerate` and `explain`, and their record of who does each step."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

import dask
from dask.dataframe.dask_expr._collection import FrameBase

from joinbench_accelerator.dask.assumptions import hash_fault, planner_fault
from joinbench_accelerator.dask.cluster_view import ClusterView, SizesInView
from joinbench_accelerator.dask.declared import declared_schema
from joinbench_accelerator.dask.expressions import lowered, request_of
from joinbench_accelerator.dask.installation import cluster_fault
from joinbench_accelerator.dask.merge import (
    OfferedMerge,
    StockMerge,
    offer_arguments,
    offer_merges,
)
from joinbench_accelerator.dask.merge_metas import NarrowedMetas
from joinbench_accelerator.dask.query import hooks
from joinbench_accelerator.dask.query.steps import IN_A_QUERY, StepRecord, Steps, steps_of
from joinbench_accelerator.dask.query.takeover import Takeover
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.errors import BadInput, JoinbenchError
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
    is_strict: bool = False
    warned: set[str] = field(default_factory=set, repr=False)
    planned: dict[str, StepRecord] = field(default_factory=dict, repr=False)
    """By the name of Dask's expression."""

    @property
    def steps(self) -> Steps:
        """Of the queries that have been computed or optimised, each after its inputs."""
        return Steps(self.planned.values())

    def __str__(self) -> str:
        return "\n".join(map(str, self.merges))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Queries written from now on are Dask's, unless another `accelerate` is still on."""
        if self in _ON:
            _ON.remove(self)
        offer_merges(_offer_for if _ON else None)


_ON: list[Acceleration] = []


def accelerate(strict: bool = False) -> Acceleration:
    """Run Dask DataFrame queries faster, with Dask's answers, from now on or in a ``with`` block.

    It holds for queries written or computed meanwhile, in any thread. The `steps` of its result
    say which it took, and why it left any to Dask. With `strict`, such a step raises.
    """
    is_tested = dask.__version__ in TESTED_DASK
    releases = f"It was tested on Dask {', '.join(TESTED_DASK)}, and this is {dask.__version__}."
    if fault := hash_fault() or (None if is_tested else planner_fault()):
        message = f"accelerate() leaves every merge to Dask, as {fault}. {releases}"
        if strict:
            raise JoinbenchError(message)
        warnings.warn(message, stacklevel=2)
        return Acceleration()
    if not is_tested:
        message = f"accelerate() is on, as Dask has passed a quick check. {releases}"
        warnings.warn(message, stacklevel=2)
    _install_hooks()
    _ON.append(acceleration := Acceleration(is_strict=strict))
    offer_merges(_offer_for)
    return acceleration


def explain(collection: Any) -> Steps:
    """Who would do each step of a Dask frame, series or scalar under `accelerate`, and why.

    Nothing is computed, and nothing is changed.
    """
    if not isinstance(collection, FrameBase):
        raise BadInput(
            f"explain() takes a Dask frame, series or scalar, not a {type(collection).__name__}."
        )
    query = hooks.tuned(collection.expr.finalize_compute())
    refusal = cache(_engine_fault)
    return Steps(steps_of(query, Takeover(query, refusal, False), _merge_choice).values())


@cache
def _install_hooks() -> None:
    hooks.install(lambda: _ON, _concerned, _taken_over)


def _concerned(query: Table, marked: Sequence[Acceleration]) -> list[Acceleration]:
    merges = (step for step in query.walk() if isinstance(step, OfferedMerge))
    offering = (each for merge in merges for each in merge.offer.accelerations)
    return list(dict.fromkeys([*_ON, *marked, *offering]))


def _engine_fault() -> str | None:
    return hash_fault() or cluster_fault("engine")


def _taken_over(query: Table, accelerations: Sequence[Acceleration]) -> Table:
    is_strict = any(acceleration.is_strict for acceleration in accelerations)
    refusal = cache(partial(_warned, "steps", _engine_fault, accelerations))
    takeover = Takeover(query, refusal, is_strict)
    steps = steps_of(query, takeover, _merge_choice)
    for acceleration in accelerations:
        acceleration.planned |= steps
    for merge in query.walk():
        if isinstance(merge, OfferedMerge) and merge._name in takeover.taken:
            merge.offer.record.choose("radix", IN_A_QUERY)
    for step in steps.values():
        log.debug("%s", step)
    if is_strict and (left := [str(step) for step in steps.values() if step.engine == "dask"]):
        lines = "\n".join(dict.fromkeys(left))
        raise JoinbenchError(f"accelerate(strict=True) would leave steps to Dask:\n{lines}")
    return takeover.rewritten()


def _merge_choice(merge: Table) -> tuple[str, str]:
    """For one that is not part of a larger subtree: the engine, and why."""
    if isinstance(merge, OfferedMerge):
        record = merge.offer.record
        return ("dask" if record.engine == "dask" else "radix"), record.reason
    record = MergeRecord("")
    _offer(record, [], *offer_arguments(merge), lambda: cluster_fault("cpu"))
    return ("dask" if record.engine == "dask" else "radix"), record.reason


@dataclass(frozen=True, eq=False)
class RadixOffer:
    """A merge that the radix join is able to do."""

    arguments: dict[str, Any]
    schema: Schema
    """Before the optimiser has dropped any column."""
    view: ClusterView
    record: MergeRecord
    is_lookup: bool
    accelerations: Sequence[Acceleration]

    metas: NarrowedMetas

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"accelerations": ()}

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


def _warned(
    what: str, find_fault: Callable[[], str | None], accelerations: Sequence[Acceleration]
) -> str | None:
    fault = find_fault()
    if fault and any(fault not in acceleration.warned for acceleration in accelerations):
        warnings.warn(f"accelerate() leaves {what} to Dask, as {fault}.", stacklevel=2)
        for acceleration in accelerations:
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
    refusal = partial(_warned, "merges", partial(cluster_fault, "cpu"), _ON)
    return _offer(record, tuple(_ON), arguments, metas, meta, merge, refusal)


def _offer(
    record: MergeRecord,
    accelerations: Sequence[Acceleration],
    arguments: dict[str, Any],
    metas: Sequence[Any],
    meta: Any,
    merge: StockMerge | None,
    cluster_refusal: Callable[[], str | None],
) -> RadixOffer | None:
    try:
        if why := (merge and refusal_by_shape(arguments["how"], merge.plan)) or cluster_refusal():
            raise BadInput(why)
        schema = declared_schema(arguments, metas, meta)
    except BadInput as error:
        record.choose("dask", str(error))
        return None
    is_lookup = bool(merge and merge.plan.is_single)
    offer = RadixOffer(
        arguments,
        schema,
        ClusterView("cpu"),
        record,
        is_lookup,
        accelerations,
        NarrowedMetas(arguments, metas, meta),
    )
    if merge:
        # Sizes may yet fall, as the optimiser drops columns, and it may prove to be free.
        refusal = offer.refusal(merge)
        record.choose("dask" if refusal else "radix", refusal or merge.plan.reason)
    return offer
