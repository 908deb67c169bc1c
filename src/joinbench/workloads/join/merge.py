"""Two tables of equal length: unique keys on the left, of which part of the right rows match one.

The shape is that of dask-cuda's ``local_cudf_merge``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from joinbench.devices import Array, Device, Frame
from joinbench.workloads.answer import How, Side, gains_nulls, keeps_unmatched
from joinbench.workloads.hashing import permute, random_fractions, random_words
from joinbench.workloads.join.dataset import Generated, Pairs, numbers_in

KeyType = Literal["dense", "sparse", "string"]
_MILLION = 10**6


@dataclass(frozen=True, kw_only=True)
class Merge(Generated):
    """Left record n has key n. Right record n has key n too, or the hot key 0, or `rows` + n."""

    match_fraction: float = 0.3
    skew: float = 0.0
    """The share of right rows that hold the hot key. `match_fraction` applies to the others."""
    key_type: KeyType = "dense"
    payload_columns: int = 1
    how: How = "inner"
    """Payloads that it can leave empty are nullable, as pandas would round plain ones to floats."""

    keys = ("key",)

    def table_rows(self, side: Side) -> int:
        return self.rows

    def order(self, side: Side, positions: Array, device: Device) -> Array:
        return permute(self.rows, positions, device, self.seed, side)

    def records(self, side: Side, numbers: Array, device: Device) -> Frame:
        keys = numbers if side == "left" else self._right_keys(numbers, device)
        columns = {"key": self._spell(keys, device)}
        for column in range(self.payload_columns):
            name = f"payload{column + 1}" if column else "payload"
            values = random_words(numbers, self.seed, side, name).view(np.int64)
            columns[name] = device.nullable(values) if gains_nulls(self.how, side) else values
        return device.frame(columns)

    def pairs(self, index: int, count: int, device: Device) -> Iterator[Pairs]:
        for numbers in numbers_in(self.rows, index, count, device):
            keys = self._right_keys(numbers, device)
            matched = keys < self.rows
            yield Pairs(keys[matched], numbers[matched])
            yield Pairs(None, numbers[~matched])
            yield Pairs(numbers[keys != numbers], None)

    def result_rows(self, how: How) -> int:
        one_to_one = (1 - self.skew) * self.match_fraction
        matched = self.skew + one_to_one
        lone_left = (1 - one_to_one) * keeps_unmatched(how, "left")
        lone_right = (1 - matched) * keeps_unmatched(how, "right")
        return round(self.rows * (matched + lone_left + lone_right))

    def _right_keys(self, numbers: Array, device: Device) -> Array:
        xp = device.arrays
        # Evenly spaced records match, so that their count is exact.
        step = round(self.match_fraction * _MILLION)
        keys = xp.where(numbers * step % _MILLION < step, numbers, numbers + self.rows)
        if not self.skew:
            return keys
        # Record 0 is always hot, so a left record has a partner just when its namesake matches it.
        hot = (random_fractions(numbers, self.seed, "hot") < self.skew) | (numbers == 0)
        return xp.where(hot, 0, keys)

    def _spell(self, keys: Array, device: Device) -> Array:
        if self.key_type == "sparse":
            return random_words(keys, self.seed, "key").view(np.int64)
        return device.to_text("key-", keys) if self.key_type == "string" else keys
