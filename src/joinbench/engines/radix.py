"""joinbench's own join."""

import asyncio

import dask.dataframe as dd
from distributed import Client

from joinbench.devices import Device
from joinbench.engines.on_dask import DaskJoin
from joinbench_accelerator.dask.api import join_tables, plan_of
from joinbench_accelerator.frames.cpu.pandas_frames import PandasFrames
from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
from joinbench_accelerator.kernels.base import kernels_of


class Radix(DaskJoin):
    def load(self) -> None:
        super().load()
        load_kernels(self.client, self.problem.device)

    def build(self) -> dd.DataFrame:
        frames = PandasFrames() if self.problem.device.name == "cpu" else CupyFrames()
        keys = list(self.problem.dataset.keys)
        return join_tables(frames, self.tables, keys, self.problem.how)

    def plan(self) -> str:
        return plan_of(self.built)


def load_kernels(client: Client, device: Device) -> None:
    """A small join may give a worker its first task only in a later, timed repeat."""
    client.run(_load_kernels, device.name)


async def _load_kernels(device: str) -> None:
    # In a thread, so that the worker goes on answering while it compiles.
    await asyncio.to_thread(kernels_of, device)
