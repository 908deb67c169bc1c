"""A gridded time series as in Pangeo's benchmark, whose means are known without computing them.

The value at time t and place p is ``a[t] + b[p] + c[t] * d[p]``, of small hashed whole numbers. So
each sum has a closed form, and is exact in float64 in whatever order it is taken.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, cos, isqrt, pi, prod

from joinbench.devices import Array, Device
from joinbench.workloads.answer import answer_of_shares
from joinbench.workloads.base import Answer
from joinbench.workloads.hashing import U64, random_below, random_words

Shape = tuple[int, ...]
GRIDS = [(320 >> halvings, 384 >> halvings) for halvings in range(7)]
SEASON_DAYS, SEASONS = 90, 4
_ITEM_BYTES = 8


@dataclass(frozen=True)
class DailyField:
    """Of daily values, by time, latitude and longitude."""

    shape: tuple[int, int, int]
    chunk_bytes: int
    chunking: str

    @classmethod
    def of_size(cls, size_bytes: int, chunk_bytes: int, chunking: str) -> "DailyField":
        """On the finest grid that gives a year, and of which a day fits a chunk."""
        most = min(chunk_bytes, size_bytes // (SEASONS * SEASON_DAYS)) // _ITEM_BYTES
        grid = next((grid for grid in GRIDS if prod(grid) <= most), GRIDS[-1])
        # Rounded down, so that there is no sliver of a chunk at the end.
        days = max(min(chunk_bytes, size_bytes) // (prod(grid) * _ITEM_BYTES), 1)
        return cls((days * max(round(size_bytes / chunk_bytes), 1), *grid), chunk_bytes, chunking)

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * _ITEM_BYTES

    def chunks(self, chunking: str | None = None) -> tuple[Shape, ...]:
        count = ceil(self.size_bytes / self.chunk_bytes)
        match chunking or self.chunking:
            case "temporal":
                cuts = count, 1, 1
            case "spatial":
                cuts = 1, *_two_factors(count)
            case _:
                across = ceil(count ** (1 / 3) - 1e-9)
                cuts = across, *_two_factors(ceil(count / across))
        return tuple(_split(length, parts) for length, parts in zip(self.shape, cuts, strict=True))

    @property
    def other_layout(self) -> str:
        return "spatial" if self.chunking == "temporal" else "temporal"

    @property
    def seasons(self) -> list[list[range]]:
        """The days of each season that has any."""
        days = range(self.shape[0])
        spells = [days[start : start + SEASON_DAYS] for start in days[::SEASON_DAYS]]
        return [spells[season::SEASONS] for season in range(min(SEASONS, len(spells)))]

    @property
    def weights(self) -> list[int]:
        """Of each latitude, by its cosine."""
        count = self.shape[1]
        return [round(1024 * cos(pi * ((at + 0.5) / count - 0.5))) for at in range(count)]

    def result_shape(self, operation: str) -> Shape:
        return {
            "spatial_mean": self.shape[:1],
            "temporal_mean": self.shape[1:],
            "climatology": (min(SEASONS, ceil(self.shape[0] / SEASON_DAYS)), *self.shape[1:]),
        }.get(operation, self.shape)

    def block(self, spans: Sequence[range], device: Device) -> Array:
        a, c = self._of_days(spans[0], device)
        b, d = self._of_places(spans[1], spans[2], device)
        return a[:, None, None] + b + c[:, None, None] * d

    def known_answer(self, operation: str, index: int, count: int, device: Device) -> Answer:
        """One of `count` shares of it, from the closed forms."""
        shape = self.result_shape(operation)
        step = max(16 * device.batch_rows // prod(shape[1:]), 1)
        total = Answer()
        for start in range(shape[0])[index * step :: count * step]:
            spans = [range(shape[0])[start : start + step], *map(range, shape[1:])]
            total += answer_of_block(self._known(operation, spans, device), spans, shape, device)
        return total

    def _known(self, operation: str, spans: Sequence[range], device: Device) -> Array:
        xp, (days, lats, lons) = device.arrays, map(range, self.shape)
        match operation:
            case "rechunk":
                return self.block(spans, device)
            case "temporal_mean":
                return self._mean_over([days], spans[0], lons, device)
            case "spatial_mean":
                a, c = self._of_days(spans[0], device)
                b, d = self._of_places(lats, lons, device)
                weights = xp.asarray(self.weights)[:, None]
                whole = sum(self.weights) * len(lons)
                return (a * whole + (b * weights).sum() + c * (d * weights).sum()) / whole
        normals = xp.concatenate(
            [self._mean_over(season, lats, lons, device)[None] for season in self.seasons]
        )
        if operation == "climatology":
            return normals[spans[0].start : spans[0].stop]
        return self.block(spans, device) - normals[season_of(spans[0], device)]

    def _mean_over(self, spells: list[range], lats: range, lons: range, device: Device) -> Array:
        a, c = self._of_days(range(self.shape[0]), device)
        sum_a, sum_c = (sum(int(of[s.start : s.stop].sum()) for s in spells) for of in (a, c))
        b, d = self._of_places(lats, lons, device)
        count = sum(map(len, spells))
        return (sum_a + count * b + sum_c * d) / count

    def _of_days(self, days: range, device: Device) -> tuple[Array, Array]:
        return _terms(_numbers(days, device), "day")

    def _of_places(self, lats: range, lons: range, device: Device) -> tuple[Array, Array]:
        places = _numbers(lats, device)[:, None] * self.shape[2] + _numbers(lons, device)
        return _terms(places, "place")


def season_of(days: range, device: Device) -> Array:
    return _numbers(days, device) // SEASON_DAYS % SEASONS


def answer_of_block(block: Array, spans: Sequence[range], shape: Shape, device: Device) -> Answer:
    """Each value is hashed with its place in the whole, so that one in the wrong place shows."""
    inner = _numbers(range(1), device)[0]
    for span, length in zip(spans[1:], shape[1:], strict=True):
        inner = inner[..., None] * length + _numbers(span, device)
    total, step = Answer(), max(device.batch_rows // prod(block.shape[1:]), 1)
    for start in range(0, len(block), step):
        outer = _numbers(spans[0][start : start + step], device) * prod(shape[1:])
        places = outer[(slice(None), *[None] * (len(shape) - 1))] + inner
        # Adding zero turns -0.0 into 0.0.
        words = (block[start : start + step] + 0.0).view(U64) + random_words(places, "place")
        total += answer_of_shares(words.ravel())
    return total


def _terms(numbers: Array, label: str) -> tuple[Array, Array]:
    added, factor = (random_below(limit, numbers, label, limit) for limit in (2**16, 2**8))
    return added.astype("float64"), factor.astype("float64")


def _numbers(span: range, device: Device) -> Array:
    return device.arrays.arange(span.start, span.stop, dtype="int64")


def _two_factors(count: int) -> tuple[int, int]:
    """As square as can be, with a product of at least `count` and not much more."""
    low = min(range(isqrt(count), isqrt(count) // 2, -1), key=lambda low: -count % low)
    return low, ceil(count / low)


def _split(length: int, parts: int) -> Shape:
    parts = min(parts, length)
    return tuple((at + 1) * length // parts - at * length // parts for at in range(parts))
