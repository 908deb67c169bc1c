"""A workload whose answers are known from a formula: sums over the numbers below `length`."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
from distributed import Client, Future

from joinbench import Answer, DaskWorkload, Device, Inputs, Problem


class Sums(DaskWorkload):
    @dataclass
    class Options:
        length: int = 100_000

    operations = ("doubles", "squares")
    unit = "numbers"

    def generate(
        self, client: Client, device: Device, thread_bytes: int | None
    ) -> tuple[list[list[Future]], Inputs]:
        length = self.options["length"]
        halves = client.map(np.arange, [0, length // 2], [length // 2, length], pure=False)
        return [halves], Inputs(input_bytes=8 * length)

    def known_answer(self, client: Client, device: Device, operation: str | None) -> Answer:
        n = self.options["length"]
        total = n * (n - 1) if operation == "doubles" else n * (n - 1) * (2 * n - 1) // 6
        return Answer(rows=n, checksum=total % 2**64)

    def load(self, problem: Problem) -> da.Array:
        halves = [da.from_delayed(half, (np.nan,), "int64") for half in problem.partitions[0]]
        return da.concatenate(halves, allow_unknown_chunksizes=True)

    def build(self, problem: Problem, loaded: da.Array) -> da.Array:
        return 2 * loaded if problem.operation == "doubles" else loaded**2

    def answer_of(self, client: Client, problem: Problem, result: da.Array) -> Answer:
        values = client.compute(result).result()
        return Answer(rows=len(values), checksum=int(values.sum(dtype="uint64")))
