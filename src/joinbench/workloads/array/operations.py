"""Pangeo's operations, in stock `dask.array`."""

from collections.abc import Callable

import dask.array as da

from joinbench.devices import Array, Device
from joinbench.workloads.array.field import Field, season_of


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
    meta = device.arrays.zeros((0, 0, 0))
    departures: da.Array = da.blockwise(
        _depart, "tyx", values, "tyx", seasons, "t", normals, "syx", meta=meta
    )
    return departures


def _depart(block: Array, seasons: Array, normals: list[Array]) -> Array:
    return block - normals[0][seasons]


OPERATIONS: dict[str, Callable[[da.Array, Field, Device], da.Array]] = {
    each.__name__: each for each in (rechunk, spatial_mean, temporal_mean, climatology, anomaly)
}
