"""NVIDIA's distributed Polars engine, on the cluster's own workers.

It moves rows over UCX connections of its own, so Dask's task stream and counters see none of it.
All that joinbench uses of its private interface is here.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from uuid import UUID, uuid4

import cudf
import polars as pl
import pyarrow as pa
import pylibcudf as plc
import rmm
from cudf_polars.containers import DataFrame, DataType
from cudf_polars.engine.dask import DaskEngine
from cudf_polars.engine.hardware_binding import HardwareBindingPolicy
from cudf_polars.engine.rank_local_store import require_store
from cudf_polars.streaming.rank_aware_source import RankAwareSource, SizedChunks
from cudf_polars.utils.config import MemoryResourceConfig
from cudf_polars.utils.cuda_stream import get_cuda_stream
from dask.typing import Key
from distributed import Client, Worker
from polars.io.plugins import register_io_source

from joinbench.devices import Device, Frame
from joinbench.engines.base import Engine
from joinbench.radix.gpu.cudf_frames import to_cudf
from joinbench.radix.gpu.frame import arrow_type
from joinbench.workloads.answer import SIDES, Answer, Column, answer_of
from joinbench.workloads.join.dataset import Join

_WARM_UP_ROWS = 2**12
_tables: dict[str, list[Frame]] = {}
"""On a worker: its partitions of each loaded table, as cuDF frames."""
_resources: list[Any] = []


class _Partitions(RankAwareSource):  # type: ignore[misc]
    """Each rank reads the partitions that its worker holds."""

    def __init__(self, table: str, schema: pl.Schema, most_rows: int | None) -> None:
        self._table, self._schema, self._most_rows = table, schema, most_rows

    def __call__(
        self,
        with_columns: list[str] | None,
        predicate: pl.Expr | None,
        n_rows: int | None,
        batch_size: int | None,
        rank: int = 0,
        nranks: int = 1,
    ) -> SizedChunks:
        # The engine applies any predicate itself, and never asks for a number of rows.
        names, frames = with_columns or self._schema.names(), _tables[self._table]
        if not frames:
            return SizedChunks(1, [pl.DataFrame(schema=self._schema).select(names)])
        return SizedChunks(len(frames), self._chunks(frames, names))

    def _chunks(self, frames: list[Frame], names: list[str]) -> Iterator[DataFrame]:
        dtypes = [DataType(self._schema[name]) for name in names]
        for frame in frames:
            rows = frame.iloc[: self._most_rows]
            table = plc.Table([rows[name].to_pylibcudf()[0] for name in names])
            yield DataFrame.from_table(table, names, dtypes, get_cuda_stream())


class CudfPolars(Engine):
    runs_tasks = False
    problem: Join

    def __init__(self, client: Client, join: Join) -> None:
        super().__init__(client, join)
        self._cleanup = ExitStack()
        self._names = [f"{side}-{uuid4().hex}" for side in SIDES]

    def load(self) -> None:
        client, join = self.client, self.problem
        keys = [[future.key for future in own] for own in join.partitions]
        self._cleanup.callback(client.run, _drop, self._names, on_error="ignore")
        client.run(_keep, dict(zip(self._names, keys, strict=True)), join.device)
        self._engine = DaskEngine(
            dask_client=client,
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
        # Its connections and threads are new in each sample.
        self._engine.execute(self._query(_WARM_UP_ROWS)).release()

    def run(self) -> None:
        query = self._query(None)
        self._result = self._engine.execute(query)
        self._cleanup.callback(self._result.release)

    def answer(self) -> Answer:
        result, device = self._result, self.problem.device
        columns = self.problem.columns_if_named(list(result._schema))
        found = self.client.run(
            _answer, result._uid, result._query_id, result._ranks, columns, device
        )
        return sum(found.values(), Answer())

    def plan(self) -> str:
        return "rapidsmpf"

    def release(self) -> None:
        self._cleanup.close()

    def _query(self, most_rows: int | None) -> pl.LazyFrame:
        join, sides = self.problem, []
        columns = join.dataset.columns()
        for side, name, meta in zip(SIDES, self._names, join.metas, strict=True):
            fields = [(column, arrow_type(dtype)) for column, dtype in meta.dtypes.items()]
            schema = pl.DataFrame(pa.schema(fields).empty_table()).schema
            table = register_io_source(_Partitions(name, schema, most_rows), schema=schema)
            sides.append(table.rename({c.source: c.name for c in columns if c.origin == side}))
        how: Any = "full" if join.how == "outer" else join.how
        # Null keys match each other, as in pandas.
        return sides[0].join(sides[1], join.dataset.keys, how, nulls_equal=True, coalesce=True)


def _keep(keys: dict[str, list[Key]], device: Device, dask_worker: Worker) -> None:
    # The engine puts a resource of its own in this one's place, and leaves it there.
    _resources.append(rmm.mr.get_current_device_resource())
    data: Any = dask_worker.data
    for name, own in keys.items():
        _tables[name] = [to_cudf(data[key]) for key in own if key in data]
    # The engine reads them on other streams.
    device.synchronize()


def _drop(names: list[str]) -> None:
    for name in names:
        _tables.pop(name, None)
    if _resources:
        rmm.mr.set_current_device_resource(_resources.pop())


def _answer(
    engine: str, query: UUID, ranks: Sequence[int], columns: list[Column], device: Device
) -> Answer:
    """Of this worker's part of the result. Collecting it would bring all of it to one host."""
    parts = []
    for rank in ranks:
        with suppress(RuntimeError):  # Another worker has that rank.
            parts.append(require_store(engine).pop(query, rank))
    total = Answer()
    for part in parts:
        series = map(cudf.Series.from_pylibcudf, part.table.columns())
        frame = cudf.DataFrame(dict(zip(part.column_names, series, strict=True)))
        total += answer_of(frame, columns, device)
    return total
