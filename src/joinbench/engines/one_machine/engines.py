"""The side of the worker that hosts the sample."""

import os
import socket
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
from dask.system import CPU_COUNT
from distributed import Client, Worker

from joinbench.common.process import Process
from joinbench.common.words import count
from joinbench.devices import Device, Frame, get_device
from joinbench.engines.base import Engine
from joinbench.internals.distributed import machine_bytes, threads_of
from joinbench.workloads.answer import SIDES
from joinbench.workloads.base import Answer, Problem
from joinbench.workloads.join.dataset import Join


class _Share(NamedTuple):
    node: str
    threads: int
    memory_bytes: int
    scratch: str | None
    """Only of the worker in the asking process."""


class OneMachine(Engine):
    runs_tasks = False
    library: ClassVar[str]

    def __init__(self, client: Client, problem: Any) -> None:
        super().__init__(client, problem)
        self._cleanup = ExitStack()

    def load(self) -> None:
        shares = self.client.run(_share, os.getpid()).values()
        here = [share for share in shares if share.node == socket.gethostname()]
        # A batch job or a pod may be kept from the rest of its node.
        self._threads = min(sum(share.threads for share in here) or CPU_COUNT, CPU_COUNT)
        memory_bytes = min(sum(share.memory_bytes for share in here) or 2**63, machine_bytes())
        scratch = next(filter(None, (share.scratch for share in here)), None)
        folder = self._cleanup.enter_context(TemporaryDirectory(dir=scratch))
        # The nanny's settings are for Dask's memory manager, and would slow these.
        env = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
        env |= {"POLARS_MAX_THREADS": str(self._threads), "POLARS_TEMP_DIR": folder}
        self.process = Process(self.library, env, lambda: self.client.status == "running")
        self._cleanup.callback(self.process.stop)
        path = f"joinbench.engines.one_machine.{self.library.lower()}:{self.library}"
        self.process.call(path, self._threads, memory_bytes, folder)

    def plan(self) -> str:
        return f"one machine, {count(self._threads, 'thread')}"

    def release(self) -> None:
        self._cleanup.close()


class _Join(OneMachine):
    problem: Join

    def load(self) -> None:
        super().load()
        join = self.problem
        for side, meta, partitions in zip(SIDES, join.metas, join.partitions, strict=True):
            self.process.call("add", side, _in_arrow(meta, get_device("cpu")))
            for futures in partitions:
                rows = self.client.submit(_in_arrow, futures, join.device, pure=False).result()
                self.process.call("add", side, rows)
        self.process.call("load_join", join.dataset.columns(), join.how)

    def run(self) -> None:
        self.process.call("join")

    def answer(self) -> Answer:
        answer: Answer = self.process.call("answer_of_join")
        return answer


class _Query(OneMachine):
    problem: Problem

    def load(self) -> None:
        super().load()
        self.process.call("load_queries", self.problem.workload.load(self.problem))

    def run(self) -> None:
        self.process.call("query", self.problem.operation)

    def answer(self) -> Answer:
        rows = self.process.call("result_of_query").to_pandas()
        answer: Answer = self.problem.workload.answer_of_rows(self.problem, rows)
        return answer


class DuckDBJoin(_Join):
    library = "DuckDB"


class PolarsJoin(_Join):
    library = "Polars"


class DuckDBQuery(_Query):
    library = "DuckDB"


class PolarsQuery(_Query):
    library = "Polars"


def _share(asking: int, dask_worker: Worker) -> _Share:
    memory_bytes = dask_worker.memory_manager.memory_limit or machine_bytes()
    scratch = dask_worker.local_directory if os.getpid() == asking else None
    return _Share(socket.gethostname(), threads_of(dask_worker), memory_bytes, scratch)


def _in_arrow(frame: Frame, device: Device) -> pa.Table:
    return pa.table({name: device.to_arrow(frame[name]) for name in frame.columns})
