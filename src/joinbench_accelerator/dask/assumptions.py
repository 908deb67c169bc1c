"""Quick checks that Dask and pandas still behave as `accelerate` assumes. They need no kernel.

Each fault ends the sentence "It leaves every merge to Dask, as ...".
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe import shuffle
from dask.dataframe.dask_expr import _collection, new_collection
from dask.dataframe.dask_expr._merge import Merge

from joinbench_accelerator.dask.merge import OfferedMerge, StockMerge, stock_merge

_PARAMETERS = (
    "left right how left_on right_on left_index right_index suffixes indicator shuffle_method "
    "_npartitions broadcast"
)
HASHED = {"number": [1.0, 2.5, None], "text": ["a", None, "a longer text, é"]}
HASHED_TO = [9146, 1766, 6648]
"""The partitions of those rows, among 10,007."""


def hash_fault() -> str | None:
    return _fault(
        "it places rows by another hash", lambda: _hashes_as_assumed(shuffle.partitioning_index)
    )


def planner_fault() -> str | None:
    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "tasks"}):
        return (
            _fault("its merge takes other arguments", _is_made_as_assumed)
            or _fault("it plans merges in another way", _plans_as_assumed)
            or _fault("its merge gives other partitions", _shuffles_as_assumed)
            or _fault("its optimiser works in another way", _optimises_as_assumed)
        )


def _fault(fault: str, holds: Callable[[], bool]) -> str | None:
    try:
        return None if holds() else fault
    except Exception as error:
        return f"{fault} ({error!r})"


@cache
def _hashes_as_assumed(partitions_of: Callable[..., Any]) -> bool:
    return bool(partitions_of(pd.DataFrame(HASHED), 10_007).tolist() == HASHED_TO)


def _table(name: str, partitions: int) -> Any:
    return dd.from_pandas(pd.DataFrame({"k": [5, 3, 8, 3, 1, 5, 2, 0], name: range(8)}), partitions)


def _merge(partitions: int, **options: Any) -> Any:
    """Dask's own, whether or not merges are being offered."""
    tables = _table("a", 4).expr, _table("b", partitions).expr
    return Merge(*tables, left_on="k", right_on="k", **options)


def _is_made_as_assumed() -> bool:
    names = vars(_collection)["merge"].__code__.co_names
    return "Merge" in names and " ".join(Merge._parameters) == _PARAMETERS


def _plans_as_assumed() -> bool:
    on_indexes = Merge(_table("a", 4).expr, _table("b", 2).expr, left_index=True, right_index=True)
    merges = (_merge(3), _merge(1), _merge(2, broadcast=True), on_indexes)
    plans = (stock_merge(merge).plan for merge in merges)
    return [(plan.kind, plan.is_single, plan.partitions) for plan in plans] == [
        ("shuffle", False, 4),
        ("broadcast", True, 4),
        ("broadcast", False, 4),
        ("aligned", False, 4),
    ]


def _shuffles_as_assumed() -> bool:
    left, right = (_table(name, 1).compute() for name in "ab")
    numbers = shuffle.partitioning_index(left[["k"]].astype(float), 4)
    parts = dask.compute(*new_collection(_merge(3)).to_delayed())
    expected = (left[numbers == number].merge(right) for number in range(4))
    return all(map(_has_same_rows, parts, expected)) and stock_merge(_merge(3)).hashed_by == {"k"}


def _has_same_rows(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    return bool(one.to_dict("list") == other.to_dict("list"))


class _Onlooker:
    """An offer that takes nothing."""

    is_lookup = False
    metas = None
    accelerations = ()

    def __init__(self) -> None:
        self.seen: set[tuple[bool, tuple[str, ...]]] = set()

    def __dask_tokenize__(self) -> int:
        return id(self)

    def hashed_by(self, merge: StockMerge) -> frozenset[Any]:
        return merge.hashed_by

    def lowered(self, merge: StockMerge, _: Any, meta: pd.DataFrame) -> None:
        self.seen.add((merge.is_free, tuple(meta.columns)))


def _optimises_as_assumed() -> bool:
    """It drops columns before it lowers a merge, and shows which later steps use it."""
    merged = new_collection(OfferedMerge(*_merge(3).operands, offer := _Onlooker(), False))
    merged["a"].sum().optimize()
    merged[["b"]].optimize()
    return offer.seen == {(True, ("k", "a")), (False, ("k", "b"))}
