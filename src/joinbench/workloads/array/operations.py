"""Pangeo's operations, in stock `dask.array`."""

from collections.abc import Callable

import dask.array as da
import numpy as np

from joinbench.devices import Array, Device, get_device
from joinbench.workloads.array.field import DailyField, Shape, season_of


def rechunk(values: da.Array, field: DailyField, device: Device) -> da.Array:
    # Left to itself Dask may choose P2P, which goes through the disk and the host.
    moved: da.Array = values.rechunk(field.chunks(field.other_layout), method="tasks")
    return moved


def temporal_mean(values: da.Array, field: DailyField, device: Device) -> da.Array:
    mean: da.Array = values.mean(axis=0)
    return mean


def spatial_mean(values: da.Array, field: DailyField, device: Device) -> da.Array:
    weights = _on_device(field.weights, values.chunks[1], device)[:, None]
    mean: da.Array = (values * weights).sum(axis=(1, 2)) / (sum(field.weights) * field.shape[2])
    return mean


def climatology(values: da.Array, field: DailyField, device: Device) -> da.Array:
    means = [
        da.concatenate([values[days.start : days.stop] for days in season]).mean(axis=0)
        for season in field.seasons
    ]
    stacked: da.Array = da.stack(means)
    return stacked


def anomaly(values: da.Array, field: DailyField, device: Device) -> da.Array:
    normals = climatology(values, field, device).rechunk({0: -1}, method="tasks")
    days = season_of(range(field.shape[0]), get_device("cpu"))
    seasons = _on_device(days, values.chunks[0], device)
    meta = device.arrays.zeros((0, 0, 0))
    departures: da.Array = da.blockwise(
        _depart, "tyx", values, "tyx", seasons, "t", normals, "syx", meta=meta
    )
    return departures


def _on_device(numbers: Array, chunks: Shape, device: Device) -> da.Array:
    """Tasks move them. A scheduler that has no GPU cannot unpickle a graph that holds CuPy's."""
    on_host: da.Array = da.from_array(np.asarray(numbers), chunks=(chunks,), name=False)
    if device.name == "cpu":
        return on_host
    moved: da.Array = on_host.map_blocks(_move, device, meta=device.arrays.zeros(0, on_host.dtype))
    return moved


def _move(block: Array, device: Device) -> Array:
    return device.arrays.asarray(block)


def _depart(block: Array, seasons: Array, normals: list[Array]) -> Array:
    return block - normals[0][seasons]


OPERATIONS: dict[str, Callable[[da.Array, DailyField, Device], da.Array]] = {
    each.__name__: each for each in (rechunk, spatial_mean, temporal_mean, climatology, anomaly)
}
