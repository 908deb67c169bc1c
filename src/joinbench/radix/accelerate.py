"""`accelerate`: which of Dask's merges the radix join takes over, and the record of that."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dask
import pandas as pd

from joinbench.common.errors import BadInput
from joinbench.internals.dask import Table, local_bytes
from joinbench.internals.dask.merge import StockPlan, offer_merges
from joinbench.radix.cpu.codecs import holds_no_nulls
from joinbench.radix.cpu.conversion import is_same
from joinbench.radix.cpu.frames import PandasFrames
from joinbench.radix.layout import Site
from joinbench.radix.plan import exchanged, streamed
from joinbench.radix.query import LEFT, RIGHT, SIDE_NAMES, Query, query_of
from joinbench.radix.schema import Schema, dtypes_of, schema_of

TESTED_DASK = ("2026.7.1", "2026.11.0")
_TINY_BYTES = 2**20

log = logging.getLogger("joinbench.accelerate")


@dataclass
class MergeRecord:
    """One merge. The optimiser may change how its tables are partitioned, and so the choice."""

    merge: str
    engine: str = "dask"
    reason: str = ""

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
    if dask.__version__ not in TESTED_DASK:
        warnings.warn(
            f"joinbench.accelerate() was tested on Dask {' and '.join(TESTED_DASK)}, and this is "
            f"{dask.__version__}. Compare a result with and without it before you rely on it.",
            stacklevel=2,
        )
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

    def takes(self, plan: StockPlan) -> bool:
        return _choice(self.arguments["how"], plan)[0] == "radix"

    def lowered(self, plan: StockPlan, metas: Sequence[Any], meta: pd.DataFrame) -> Table | None:
        how = self.arguments["how"]
        is_whole = self.schema.query.columns == list(meta.columns)
        schema = _taken(
            self.record, self.arguments, metas, meta, plan, self.schema if is_whole else None
        )
        if schema is None:
            return None
        if _is_streamed(how, plan):
            # In the order of pandas, which Dask keeps here.
            leading = RIGHT if how == "right" else LEFT
            return streamed(schema, meta, plan.tables, plan.small, leading, plan.is_sorted)
        return exchanged(schema, meta, self.site, plan.tables, plan.partitions)


def _offer_for(
    arguments: dict[str, Any], metas: Sequence[Any], meta: Any, plan: StockPlan
) -> Offer | None:
    left, right = (arguments[f"{side}_on"] for side in SIDE_NAMES)
    keys = ("the index" if own is None else repr(own) for own in (left, right))
    record = MergeRecord(f"{arguments['how']} merge on {' = '.join(dict.fromkeys(keys))}")
    for acceleration in _ON:
        acceleration.merges.append(record)
    schema = _taken(record, arguments, metas, meta, plan, None)
    return None if schema is None else Offer(arguments, schema, Site("cpu"), record)


def _taken(
    record: MergeRecord,
    arguments: dict[str, Any],
    metas: Sequence[Any],
    meta: Any,
    plan: StockPlan,
    known: Schema | None,
) -> Schema | None:
    """The join's schema, or None if the merge stays with Dask. Either goes on the record."""
    engine, reason = _choice(arguments["how"], plan)
    try:
        schema = (known or _schema(arguments, metas, meta)) if engine == "radix" else None
    except BadInput as error:
        schema, engine, reason = None, "dask", str(error)
    record.choose(engine, reason)
    return schema


def _is_streamed(how: str, plan: StockPlan) -> bool:
    """Dask broadcasts the left table of a semi-join, whose rows it then gives more than once."""
    return plan.kind == "broadcast" and not (how == "leftsemi" and plan.small == LEFT)


def _choice(how: str, plan: StockPlan) -> tuple[str, str]:
    """The engine, and why."""
    if plan.kind == "aligned":
        return "dask", "the tables are already aligned"
    if not _is_streamed(how, plan):
        if plan.is_sorted:
            return "dask", "it keeps the index in order"
        return "radix", "Dask would shuffle the tables"
    sizes = list(map(local_bytes, plan.tables))
    if None not in sizes and sum(own or 0 for own in sizes) < _TINY_BYTES:
        return "dask", "the tables are tiny, and need no shuffle"
    if how == "outer":
        return "dask", "it sorts an outer merge of single partitions"
    if plan.is_hashed:
        return "dask", "it keeps the rows where an earlier shuffle put them"
    return "radix", "Dask would merge each partition with the whole of the other table"


def _schema(arguments: dict[str, Any], metas: Sequence[Any], meta: Any) -> Schema:
    """Raises `BadInput` unless the result is the one that Dask has declared."""
    if not all(type(own) is pd.DataFrame for own in metas):
        raise BadInput("the tables are not held by pandas")
    if any(own.columns.nlevels > 1 or own.columns.has_duplicates for own in (*metas, meta)):
        raise BadInput("the columns' names repeat or have several levels")
    query = _query(arguments, metas)
    try:
        schema = schema_of(PandasFrames(), dtypes_of(metas), query)
    except BadInput:
        raise BadInput("radix does not compare keys of these types") from None
    declared = [
        *meta.dtypes,
        *(meta.index.get_level_values(n).dtype for n in range(meta.index.nlevels)),
    ]
    if query.columns != list(meta.columns) or len(query.index_names) not in (0, meta.index.nlevels):
        raise BadInput("radix would give other columns")
    for output, dtype in zip(schema.outputs, declared, strict=False):
        own = output.codec.dtype
        # Whether Dask declares integers to have gained nulls is chance.
        gained_nulls = holds_no_nulls(own) and dtype == output.codec.dtype_with_nulls(True)
        if not is_same(own, dtype) and not gained_nulls:
            raise BadInput(f"radix would give {output.name} as {own}, and Dask as {dtype}")
    names = tuple(meta.index.names[: len(query.index_names)])
    return replace(schema, query=replace(query, index_names=names))


def _query(arguments: dict[str, Any], metas: Sequence[Any]) -> Query:
    given = (arguments[f"{side}_on"] for side in SIDE_NAMES)
    on = [own if own is None or isinstance(own, list) else [own] for own in given]
    for meta, names in zip(metas, on, strict=True):
        known = (*meta.columns, *meta.index.names)
        if not all(pd.api.types.is_hashable(name) and name in known for name in names or ()):
            raise BadInput("a key is not given by its name")
    levels = [list(meta.index.names) for meta in metas]
    if on == [None, None] and max(map(len, levels)) > 1 and levels[LEFT] != levels[RIGHT]:
        raise BadInput("the indexes have different levels")
    query = query_of(metas, arguments["how"], on, arguments["suffixes"], arguments["indicator"])
    return replace(query, replaces_dask=True)
