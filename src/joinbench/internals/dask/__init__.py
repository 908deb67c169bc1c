"""Dask's query planner: what its own expressions hold.

`join` adds ours, and `merge` puts them in the place of Dask's.
"""

import dask.dataframe as dd
from dask.dataframe.dask_expr import _repartition, _shuffle

# The first of these that an optimised merge holds names it.
_MERGE_METHODS = {
    "BroadcastJoin": "broadcast",
    "HashJoinP2P": "p2p shuffle",
    "P2PShuffle": "p2p shuffle",
    "TaskShuffle": "task shuffle",
    "DiskShuffle": "disk shuffle",
    "BlockwiseMerge": "blockwise",
}


def merge_method(optimised: dd.DataFrame) -> str:
    steps = {type(step).__name__ for step in optimised.expr.walk()}
    return next((method for step, method in _MERGE_METHODS.items() if step in steps), "unknown")


def forget_results() -> None:
    """Dask remembers the divisions and sizes that it has computed, and would spare a repeat."""
    _shuffle.divisions_lru.clear()
    _repartition.mem_usages_lru.clear()
