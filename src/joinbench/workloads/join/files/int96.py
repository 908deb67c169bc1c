"""The unit for each column of INT96 timestamps, which hold more than any of Arrow's types does.

Spark's may be beyond the reach of nanoseconds, in which 9999-12-31 silently becomes 1816-03-29.
Hive's may need them.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.columns import Opened
from joinbench.workloads.join.files.parquet import ParquetFile


@dataclass
class _Reach:
    is_far: bool = False
    """Whether a time is outside 1677 to 2262."""
    has_near_nanoseconds: bool = False
    has_nanoseconds: bool = False


class Int96Units:
    """Each column has one unit in all the table's files."""

    def __init__(self, fs: AbstractFileSystem) -> None:
        self._fs = fs
        self._reaches: dict[str, _Reach] = {}

    def add(self, file: ParquetFile, wanted: Collection[str]) -> None:
        """Read those of the wanted columns that are INT96."""
        for stored in file.int96_types:
            if (name := file.renamed.get(stored, stored)) not in wanted:
                continue
            reach = self._reaches.setdefault(name, _Reach())
            readings = (file.int96_batches(self._fs, stored, unit) for unit in ("ms", "us", "ns"))
            for batches in zip(*readings, strict=True):
                for ms, us, ns in _times([batch[stored] for batch in batches]):
                    if pc.greater(pc.abs(pc.subtract(pc.divide(us, 1000), ms)), 1).true_count:
                        raise BadInput(
                            f"{file.path} has a time in {name!r} that is too far off to be read. "
                            "Leave that column out with workload.files.columns."
                        )
                    # Where nanoseconds overflow, this product wraps round just as they do.
                    is_fine = pc.not_equal(pc.multiply(us, 1000), ns)
                    is_far = pc.greater_equal(pc.abs(us), 2**63 // 1000)
                    reach.is_far |= is_far.true_count > 0
                    reach.has_nanoseconds |= is_fine.true_count > 0
                    reach.has_near_nanoseconds |= pc.and_not(is_fine, is_far).true_count > 0

    @property
    def rounded(self) -> list[str]:
        """The columns that lose their nanoseconds."""
        return [name for name, r in self._reaches.items() if r.is_far and r.has_nanoseconds]

    def refuse_rounded_keys(self, keys: Sequence[str]) -> None:
        for key in self.rounded:
            if key in keys and self._reaches[key].has_near_nanoseconds:
                raise BadInput(
                    f"the key {key!r} has nanoseconds, and also times outside 1677 to 2262. No "
                    "type holds both, and rounded keys could match wrongly. Round them yourself."
                )

    def applied(self, opened: Opened) -> Opened:
        file, columns = opened
        if not isinstance(file, ParquetFile):
            return opened
        fine = {
            name: file.own_name(name)
            for name, reach in self._reaches.items()
            if reach.has_nanoseconds and not reach.is_far
            if file.own_name(name) in file.int96_types
        }
        types = {name: file.int96_types[stored] for name, stored in fine.items()}
        return replace(file, in_nanoseconds=tuple(fine.values())), columns | types


def _times(readings: Sequence[pa.Array]) -> Iterator[list[pa.Array]]:
    """The INT96 values in a column of any nesting, as integers in the unit of each reading."""
    kind = readings[0].type
    if kind == readings[1].type:
        return
    if pa.types.is_struct(kind):
        for fields in zip(*(reading.flatten() for reading in readings), strict=True):
            yield from _times(fields)
    elif pa.types.is_nested(kind):
        yield from _times([reading.values for reading in readings])
    else:
        yield [reading.cast(pa.int64()) for reading in readings]
