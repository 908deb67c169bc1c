"""joinbench's own join."""

import asyncio

import dask.dataframe as dd
from distributed import Client

from joinbench.devices import Device
from joinbench.engines.on_dask import DaskJoin
from joinbench_accelerator.harness import CupyFrames, PandasFrames, join_tables, kernels_of, plan_of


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
