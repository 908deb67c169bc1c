"""The little that differs between pandas with NumPy and `DeviceFrame` with CuPy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, TypeAlias

import pyarrow as pa

from joinbench_accelerator.harness import Array, Text

Frame: TypeAlias = Any
Series: TypeAlias = Any


@dataclass(frozen=True)
class Device(ABC):
    """Holds no state, so it travels in task graphs and tokenises the same everywhere."""

    name: ClassVar[str]
    partition_bytes: ClassVar[int]
    """The largest input partition, when the user does not choose their number."""
    batch_rows: ClassVar[int]
    """How many rows to generate or hash at a time: a cache's worth, or enough to fill a GPU."""

    @property
    @abstractmethod
    def arrays(self) -> ModuleType:
        """NumPy or CuPy."""

    def synchronize(self) -> None:  # noqa: B027 (nothing is ever queued on a CPU)
        """Return once the work queued on this device is done."""

    @abstractmethod
    def from_host(self, frame: Any) -> Frame:
        """Move a pandas frame here."""

    @abstractmethod
    def frame(self, columns: Mapping[str, Array | Series]) -> Frame: ...

    @abstractmethod
    def concat(self, frames: Sequence[Frame]) -> Frame: ...

    @abstractmethod
    def rows(self, frame: Frame, rows: range) -> Frame:
        """Of this device's own frame, or of one that an engine made here."""

    @abstractmethod
    def size_bytes(self, frame: Frame) -> int: ...

    @abstractmethod
    def nullable(self, integers: Array) -> Series:
        """A column of a type that stays one of integers when it gains nulls."""

    @abstractmethod
    def nulls(self, column: Series) -> Array:
        """Whether each row is null."""

    @abstractmethod
    def numbers(self, column: Series) -> Array:
        """A column of numbers, booleans or times as an array, in which a null is any number."""

    @abstractmethod
    def to_arrow(self, column: Series) -> pa.Array | pa.ChunkedArray:
        """Copy a column to the host, for the rare types that cannot be hashed in place."""

    @abstractmethod
    def to_text(self, prefix: str, numbers: Array) -> Series:
        """A string column of `prefix` followed by each integer."""

    @abstractmethod
    def text(self, column: Series) -> Text:
        """The buffers of a column of strings."""
