"""Dask's own merge, as it comes and with each plan forced. On GPUs that is dask-cudf's."""

from collections.abc import Sequence
from importlib import import_module
from typing import ClassVar
from uuid import uuid4

import dask.dataframe as dd
import numpy as np
from distributed import Future

from joinbench.devices import CUDF_VIEW, Frame
from joinbench.engines import FORCED_PLANS
from joinbench.engines.on_dask import DaskJoin, table_of
from joinbench.internals.dask import merge_method
from joinbench.workloads.answer import gains_nulls
from joinbench.workloads.join.dask_merge import optimised_merge


class Stock(DaskJoin):
    """Dask chooses the plan."""

    shuffle: ClassVar[str | None] = None
    broadcast: ClassVar[bool | None] = None

    def load(self) -> None:
        if self.problem.device.name == "cpu":
            super().load()
        else:
            self.tables = list(map(self._in_cudf, self.problem.partitions, self.problem.metas))

    def _in_cudf(self, partitions: Sequence[Future[Frame]], meta: Frame) -> dd.DataFrame:
        empty = _as_cudf(self.problem.device.from_host(meta))
        homes = self.client.who_has(partitions)
        views = [
            self.client.submit(
                _as_cudf, future, key=f"{CUDF_VIEW}-{uuid4().hex}", workers=homes[future.key]
            )
            for future in partitions
        ]
        self.hold(views)
        return table_of(views, empty)

    def build(self) -> dd.DataFrame:
        keys, how = self.problem.dataset.keys, self.problem.how
        return optimised_merge(self.tables, keys, how, self.shuffle, self.broadcast)

    def suspicion(self) -> str | None:
        join = self.problem
        names = [
            column.name
            for column in join.dataset.columns()
            if column.origin != "key" and gains_nulls(join.how, column.origin)
            if isinstance(dtype := join.dataset.meta(column.origin)[column.source].dtype, np.dtype)
            if dtype in (np.int64, np.uint64)
        ]
        if not names:
            return None
        return (
            "Dask's merge makes floats of integers that gain nulls, which rounds those past "
            f"2**53, as may be in {', '.join(names)}. The engine radix keeps them"
        )

    def plan(self) -> str:
        """Dask changes the plan without a word: it never broadcasts an outer join, for one."""
        return merge_method(self.built)


class TaskShuffle(Stock):
    shuffle, broadcast = FORCED_PLANS["dask-tasks"]


class P2PShuffle(Stock):
    shuffle, broadcast = FORCED_PLANS["dask-p2p"]


class Broadcast(Stock):
    shuffle, broadcast = FORCED_PLANS["dask-broadcast"]


def _as_cudf(frame: Frame) -> Frame:
    # It teaches Dask the size of a cuDF frame, which Dask would never ask it for.
    import_module("dask_cudf")
    from joinbench_accelerator.harness import to_cudf

    return to_cudf(frame)
