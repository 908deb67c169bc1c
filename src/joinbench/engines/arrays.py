"""Pangeo's operations, in stock `dask.array`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, product
from typing import Any

import dask.array as da
from dask.core import flatten
from distributed import Client, Future, futures_of

from joinbench.common.errors import WrongAnswer
from joinbench.devices import Array, Device
from joinbench.engines.base import OnDask
from joinbench.workloads.answer import Answer
from joinbench.workloads.array.field import Field, Shape, answer_of_block, season_of


def rechunk(values: da.Array, field: Field, device: Device) -> da.Array:
    # Left to itself Dask may choose P2P, which goes through the disk and the host.
    moved: da.Array = values.rechunk(field.chunks(field.other_layout), method="tasks")
    return moved


def temporal_mean(values: da.Array, field: Field, device: Device) -> da.Array:
    mean: da.Array = values.mean(axis=0)
    return mean


def spatial_mean(values: da.Array, field: Field, device: Device) -> da.Array:
    weights = device.arrays.asarray(field.weights)[:, None]
    chunked = da.from_array(weights, chunks=(values.chunks[1], 1), name=False, asarray=False)
    mean: da.Array = (values * chunked).sum(axis=(1, 2)) / (sum(field.weights) * field.shape[2])
    return mean


def climatology(values: da.Array, field: Field, device: Device) -> da.Array:
    means = [
        da.concatenate([values[days.start : days.stop] for days in season]).mean(axis=0)
        for season in field.seasons
    ]
    stacked: da.Array = da.stack(means)
    return stacked


def anomaly(values: da.Array, field: Field, device: Device) -> da.Array:
    normals = climatology(values, field, device).rechunk({0: -1}, method="tasks")
    days = season_of(range(field.shape[0]), device)
    seasons = da.from_array(days, chunks=values.chunks[:1], name=False, asarray=False)
    departures: da.Array = da.blockwise(
        _depart, "tyx", values, "tyx", seasons, "t", normals, "syx", meta=values._meta
    )
    return departures


def _depart(block: Array, seasons: Array, normals: list[Array]) -> Array:
    return block - normals[0][seasons]


def spans_of(chunks: tuple[tuple[int, ...], ...]) -> list[list[range]]:
    """For each axis, what each of its chunks covers."""
    return [
        [range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
        for sizes in chunks
    ]


OPERATIONS: dict[str, Callable[[da.Array, Field, Device], da.Array]] = {
    each.__name__: each for each in (rechunk, spatial_mean, temporal_mean, climatology, anomaly)
}


class Operation(OnDask):
    def __init__(
        self, client: Client, name: str, field: Field, device: Device, blocks: list[Future[Array]]
    ) -> None:
        super().__init__(client, blocks)
        self._name, self._field, self._device = name, field, device

    def load(self) -> None:
        graph, meta = {own.key: own for own in self.inputs}, self._device.arrays.zeros((0, 0, 0))
        first: Any = self.inputs[0].key
        self._values = da.Array(graph, first[0], self._field.chunks(), meta=meta)

    def build(self) -> da.Array:
        return OPERATIONS[self._name](self._values, self._field, self._device)

    def plan(self) -> str:
        return f"{self.built.npartitions:,} chunks out"

    def answer(self) -> Answer:
        field, result, shape = self._field, self.result, self._field.result_shape(self._name)
        if result.shape != shape:
            raise WrongAnswer(f"its shape is {result.shape}, not {shape}")
        if self._name == "rechunk" and result.chunks != field.chunks(field.other_layout):
            raise WrongAnswer(f"its chunks are not {field.other_layout}")
        by_key = {future.key: future for future in futures_of(result)}
        blocks = [by_key[key] for key in flatten(result.__dask_keys__())]
        work = partial(_answer, shape=shape, device=self._device)
        return self.checksum(work, blocks, list(product(*spans_of(result.chunks))))


def _answer(block: Array, spans: Sequence[range], shape: Shape, device: Device) -> Answer:
    if block.shape != tuple(map(len, spans)) or block.dtype != "float64":
        raise WrongAnswer(f"a chunk is {block.dtype} {block.shape}, and not as it was declared")
    return answer_of_block(block, spans, shape, device)
