"""NVIDIA's distributed Polars engine, on the cluster's own workers.

It moves rows over UCX connections of its own, so Dask's task stream and counters see none of it.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any
from uuid import uuid4

import polars as pl
import pyarrow as pa
import rmm
from cudf_polars.engine.dask import DaskEngine
from cudf_polars.engine.hardware_binding import HardwareBindingPolicy
from cudf_polars.utils.config import MemoryResourceConfig
from dask.typing import Key
from distributed import Client, Worker
from polars.io.plugins import register_io_source

from joinbench.devices import Device, Frame
from joinbench.engines.base import Engine
from joinbench.internals.cudf_polars import LocalFrames, WorkerSource, left_on_workers
from joinbench.workloads.answer import SIDES, Column, answer_of
from joinbench.workloads.base import Answer, Problem
from joinbench.workloads.join.dataset import Join
from joinbench.workloads.tpch import in_polars
from joinbench_accelerator.harness import arrow_type, to_cudf

_WARM_UP_ROWS = 2**12
_tables: dict[str, list[Frame]] = {}
"""On a worker: its partitions of each loaded table, as cuDF frames."""
_resources: list[Any] = []


class CudfPolars(Engine):
    runs_tasks = False

    def __init__(self, client: Client, problem: Any) -> None:
        super().__init__(client, problem)
        self._cleanup = ExitStack()

    def load(self) -> None:
        self._cleanup.callback(self.client.run, _restore_resource, on_error="ignore")
        self.client.run(_save_resource)
        self._engine = DaskEngine(
            dask_client=self.client,
            # Left to itself it would quietly run what it cannot distribute on one GPU, or a CPU.
            executor_options={"fallback_mode": "raise"},
            engine_options={
                "raise_on_fail": True,
                # The workers have been given their GPUs, cores and pools already.
                "hardware_binding": HardwareBindingPolicy(enabled=False),
                "memory_resource_config": MemoryResourceConfig(
                    qualname="rmm.mr.get_current_device_resource", options={}
                ),
            },
        )
        self._cleanup.callback(self._engine.shutdown)

    def plan(self) -> str:
        return "rapidsmpf"

    def release(self) -> None:
        self._cleanup.close()


class CudfPolarsQuery(CudfPolars):
    problem: Problem

    def load(self) -> None:
        super().load()
        self._data = self.problem.workload.load(self.problem)
        # Its connections and threads are new in each sample.
        nations = in_polars.PolarsTables(self._data).nations_in("ASIA")
        self._engine.execute(nations).release()

    def run(self) -> None:
        query = in_polars.query(str(self.problem.operation), self._data)
        self._result = query.collect(engine=self._engine)

    def answer(self) -> Answer:
        rows = self._result.to_arrow().to_pandas()
        answer: Answer = self.problem.workload.answer_of_rows(self.problem, rows)
        return answer


class CudfPolarsJoin(CudfPolars):
    problem: Join

    def load(self) -> None:
        client, join = self.client, self.problem
        self._names = [f"{side}-{uuid4().hex}" for side in SIDES]
        keys = [[future.key for future in table] for table in join.partitions]
        self._cleanup.callback(client.run, _drop, self._names, on_error="ignore")
        client.run(_keep, dict(zip(self._names, keys, strict=True)), join.device)
        super().load()
        # Its connections and threads are new in each sample.
        self._engine.execute(self._query(_WARM_UP_ROWS)).release()

    def run(self) -> None:
        query = self._query(None)
        self._result = self._engine.execute(query)
        self._cleanup.callback(self._result.release)

    def answer(self) -> Answer:
        names, frames = left_on_workers(self._result)
        columns = self.problem.columns_if_named(names)
        found = self.client.run(_answer, frames, columns, self.problem.device)
        return sum(found.values(), Answer())

    def _query(self, most_rows: int | None) -> pl.LazyFrame:
        join, sides = self.problem, []
        columns = join.dataset.columns()
        for side, name, meta in zip(SIDES, self._names, join.metas, strict=True):
            fields = [(column, arrow_type(dtype)) for column, dtype in meta.dtypes.items()]
            schema = pl.DataFrame(pa.schema(fields).empty_table()).schema
            source = WorkerSource(partial(_kept, name, most_rows), schema)
            table = register_io_source(source, schema=schema)
            sides.append(table.rename({c.source: c.name for c in columns if c.origin == side}))
        how: Any = "full" if join.how == "outer" else join.how
        # Null keys match each other, as in pandas.
        return sides[0].join(sides[1], join.dataset.keys, how, nulls_equal=True, coalesce=True)


def _save_resource() -> None:
    """The engine puts a resource of its own in this one's place, and leaves it there."""
    _resources.append(rmm.mr.get_current_device_resource())


def _restore_resource() -> None:
    if _resources:
        rmm.mr.set_current_device_resource(_resources.pop())


def _keep(keys: dict[str, list[Key]], device: Device, dask_worker: Worker) -> None:
    data: Any = dask_worker.data
    for name, of_side in keys.items():
        _tables[name] = [to_cudf(data[key]) for key in of_side if key in data]
    # The engine reads them on other streams.
    device.synchronize()


def _kept(name: str, most_rows: int | None) -> list[Frame]:
    return [frame.iloc[:most_rows] for frame in _tables[name]]


def _drop(names: list[str]) -> None:
    for name in names:
        _tables.pop(name, None)


def _answer(frames: LocalFrames, columns: list[Column], device: Device) -> Answer:
    """Of this worker's part of the result. Collecting it would bring all of it to one host."""
    return sum((answer_of(frame, columns, device) for frame in frames()), Answer())
