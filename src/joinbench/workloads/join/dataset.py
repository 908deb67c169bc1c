"""What every dataset offers: two tables, in partitions, and the answer to joining them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from joinbench.common.errors import WrongAnswer
from joinbench.devices import Array, Device, Frame, get_device
from joinbench.workloads.answer import (
    SIDES,
    Column,
    How,
    Side,
    answer_of,
    answer_of_shares,
    batches,
    input_share,
    keeps_unmatched,
    null_share,
    result_columns,
)
from joinbench.workloads.base import Answer, Partitions


class Dataset(ABC):
    """A description made of plain values, which travels to workers. It holds no data."""

    notes: tuple[str, ...] = ()
    """Warnings for the user about how the data was read."""
    heaviest_keys: tuple[str, ...] = ()
    """The repeated keys that give the most result rows, described for a message."""

    def nested_columns(self, sides: Sequence[Side] = SIDES) -> tuple[str, ...]:
        return ()

    @property
    @abstractmethod
    def keys(self) -> tuple[str, ...]:
        """The columns to join on. Each has the same type in both tables."""

    @abstractmethod
    def table_rows(self, side: Side) -> int: ...

    @abstractmethod
    def table_bytes(self, side: Side) -> int:
        """About how much memory the table will take."""

    @abstractmethod
    def meta(self, side: Side) -> pd.DataFrame:
        """The table's columns and types, as an empty pandas frame."""

    @abstractmethod
    def partition(self, side: Side, index: int, count: int, device: Device) -> Frame:
        """Make or read one of `count` partitions of about equal size. Runs on a worker."""

    @abstractmethod
    def result_rows(self, how: How) -> int:
        """About how many rows the join gives, found without building them."""

    def columns(self) -> list[Column]:
        return result_columns(self.meta("left"), self.meta("right"), self.keys)


@dataclass(frozen=True)
class Join:
    """What a join engine is given."""

    dataset: Dataset
    how: How
    device: Device
    partitions: Partitions
    """Of each table, in the device's own frames."""

    @property
    def metas(self) -> list[Frame]:
        return list(map(self.dataset.meta, SIDES))

    def columns_if_named(self, names: Collection[str]) -> list[Column]:
        """The result's columns. Raises `WrongAnswer` if they are not these."""
        columns = self.dataset.columns()
        if sorted(names) != (wanted := sorted(column.name for column in columns)):
            raise WrongAnswer(f"its columns are {sorted(names)}, not {wanted}")
        return columns

    def answer_of(self, result: Frame) -> Answer:
        """Of a result, or of a part of one: answers add up."""
        return answer_of(result, self.columns_if_named(list(result.columns)), self.device)


class Pairs(NamedTuple):
    """Rows of the outer join, as the record that each takes from each table, or None."""

    left: Array | None
    right: Array | None


@dataclass(frozen=True, kw_only=True)
class Generated(Dataset):
    """Tables computed from record numbers, so that the matches are known without any join."""

    rows: int
    seed: int = 0

    @abstractmethod
    def records(self, side: Side, numbers: Array, device: Device) -> Frame:
        """The records with these int64 numbers, each below the table's row count."""

    @abstractmethod
    def pairs(self, index: int, count: int, device: Device) -> Iterator[Pairs]:
        """One of `count` shares of the outer join's rows."""

    def order(self, side: Side, positions: Array, device: Device) -> Array:
        """The number of the record that the table holds at each position."""
        return positions

    def meta(self, side: Side) -> pd.DataFrame:
        cpu = get_device("cpu")
        return self.records(side, cpu.arrays.arange(0), cpu)

    def table_bytes(self, side: Side) -> int:
        cpu, rows = get_device("cpu"), self.table_rows(side)
        sample = self.records(side, cpu.arrays.arange(0, rows, rows // 1000 + 1), cpu)
        return cpu.size_bytes(sample) * rows // len(sample)

    def partition(self, side: Side, index: int, count: int, device: Device) -> Frame:
        pieces = [
            self.records(side, self.order(side, positions, device), device)
            for positions in numbers_in(self.table_rows(side), index, count, device)
        ]
        if not pieces:
            return device.from_host(self.meta(side))
        return device.concat(pieces)

    def known_answer(self, how: How, index: int, count: int, device: Device) -> Answer:
        """One of `count` shares of the answer. Runs on a worker."""
        columns, total = self.columns(), Answer()
        for left, right in self.pairs(index, count, device):
            if left is None and not keeps_unmatched(how, "right"):
                continue
            if right is None and not keeps_unmatched(how, "left"):
                continue
            total += answer_of_shares(
                self._share("left", left, columns, True, device)
                + self._share("right", right, columns, left is None, device)
            )
        return total

    def _share(
        self,
        side: Side,
        numbers: Array | None,
        columns: Sequence[Column],
        with_keys: bool,
        device: Device,
    ) -> Array:
        of_side = [column for column in columns if column.origin == side]
        if numbers is None:
            return null_share(of_side)
        keys = [column for column in columns if column.origin == "key" and with_keys]
        return input_share(self.records(side, numbers, device), of_side + keys, device)


def share_of(total: int, index: int, count: int) -> range:
    """One of `count` even shares of ``range(total)``."""
    return range(total * index // count, total * (index + 1) // count)


def numbers_in(total: int, index: int, count: int, device: Device) -> Iterator[Array]:
    """That share as int64 arrays on the device, a batch at a time."""
    for batch in batches(share_of(total, index, count), device):
        yield device.arrays.arange(batch.start, batch.stop, dtype="int64")
