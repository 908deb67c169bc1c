"""joinbench's own join."""

import asyncio

import dask.dataframe as dd

from joinbench.engines.on_dask import DaskJoin
from joinbench.radix.api import join_tables, plan_of
from joinbench.radix.backend import kernels_of
from joinbench.radix.cpu.frames import PandasFrames
from joinbench.radix.gpu.codecs import CupyFrames


class Radix(DaskJoin):
    def load(self) -> None:
        super().load()
        # A small join may give a worker its first task only in a later, timed repeat.
        self.client.run(_load_kernels, self.problem.device.name)

    def build(self) -> dd.DataFrame:
        frames = PandasFrames() if self.problem.device.name == "cpu" else CupyFrames()
        keys = list(self.problem.dataset.keys)
        return join_tables(frames, self.tables, keys, self.problem.how)

    def plan(self) -> str:
        return plan_of(self.built)


async def _load_kernels(device: str) -> None:
    # In a thread, so that the worker goes on answering while it compiles.
    await asyncio.to_thread(kernels_of, device)
