"""Engines that run a `DaskWorkload`'s own code."""

import gc
from contextlib import ExitStack
from typing import Any, ClassVar

from distributed import Client, futures_of

from joinbench.common.words import count
from joinbench.engines import FORCED_PLANS
from joinbench.engines.on_dask import OnDask
from joinbench.engines.radix import load_kernels
from joinbench.internals.dask import forget_results
from joinbench.workloads.base import Answer
from joinbench.workloads.join.dask_merge import shuffling
from joinbench_accelerator import accelerate


class AsWritten(OnDask):
    shuffle: ClassVar[str | None] = None

    def __init__(self, client: Client, problem: Any) -> None:
        super().__init__(client, problem)
        self._watch = ExitStack()

    def load(self) -> None:
        self._watch.enter_context(self.problem.workload.watching(self.client, self.problem))
        forget_results()
        # Dask reuses a live expression of the same name, with all that it has worked out.
        gc.collect()
        self._loaded = self.problem.workload.load(self.problem)

    def build(self) -> Any:
        return self.problem.workload.build(self.problem, self._loaded)

    def run(self) -> None:
        with shuffling(self.shuffle):
            super().run()

    def answer(self) -> Answer:
        answer: Answer = self.problem.workload.answer_of(self.client, self.problem, self.result)
        return answer

    def plan(self) -> str:
        parts = self.problem.workload.parts
        return f"{count(len(futures_of(self.result)), parts.removesuffix('s'))} out"

    def release(self) -> None:
        with self._watch:
            super().release()


class AsWrittenByTasks(AsWritten):
    shuffle = FORCED_PLANS["dask-tasks"][0]


class AsWrittenByP2P(AsWritten):
    shuffle = FORCED_PLANS["dask-p2p"][0]


class Accelerated(AsWritten):
    def load(self) -> None:
        super().load()
        load_kernels(self.client, self.problem.device)

    def build(self) -> Any:
        with accelerate() as self._acceleration:
            return super().build()

    def plan(self) -> str:
        merges = self._acceleration.merges
        taken = sum(merge.engine == "radix" for merge in merges)
        return f"{taken} of {count(len(merges), 'merge')}"
