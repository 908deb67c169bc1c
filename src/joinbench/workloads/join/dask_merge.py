"""Dask's own merge: the plan that it makes, and which tables that sends through P2P."""

from collections.abc import Sequence

import dask
import dask.dataframe as dd
import pandas as pd

from joinbench.internals.dask import merge_method
from joinbench.workloads.answer import SIDES, How, Side

_METHOD = "dataframe.shuffle.method"


def shuffling(method: str | None) -> dask.config.set:
    """Around the optimising of Dask code. None is for the method that an ordinary `Client` gets.

    Dask's default is p2p only beside a default client, which a stage's is not. Without one it is
    disk, which loses rows between machines.
    """
    return dask.config.set({_METHOD: method or dask.config.get(_METHOD, None) or "p2p"})


def optimised_merge(
    tables: Sequence[dd.DataFrame],
    keys: Sequence[str],
    how: How,
    shuffle: str | None = None,
    broadcast: bool | None = None,
) -> dd.DataFrame:
    """What is None is left to Dask, as it is for a user with an ordinary `Client`."""
    left, right = tables
    # A left or right broadcast obeys nothing but the setting.
    with shuffling(shuffle):
        joined = left.merge(
            right, on=list(keys), how=how, shuffle_method=shuffle, broadcast=broadcast
        )
        optimised: dd.DataFrame = joined.optimize(fuse=False)
    return optimised


def sides_through_p2p(counts: Sequence[int], how: How) -> Sequence[Side]:
    """In the plan that Dask chooses for tables of so many partitions."""
    empty = pd.DataFrame({"key": range(0)})
    tables = [dd.from_map(empty.head, range(count), meta=empty) for count in counts]
    method = merge_method(optimised_merge(tables, ["key"], how))
    if method == "broadcast" and how != "inner" and dask.config.get(_METHOD, None) in (None, "p2p"):
        # The table that is broadcast is shuffled first.
        return ["right" if how == "left" else "left"]
    return SIDES if method == "p2p shuffle" else ()
