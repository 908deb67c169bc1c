"""A sketch of a table's floats, and whether two sketches differ by more than rounding explains.

A sketch is made of sums over the rows, so it ignores their order and their partitions. The sums
have random weights of either sign. Two sketches then tell roughly how many rows differ at all, and
how large those rows' values are. Only those rows earn any tolerance, so that one wrong value is
not lost among millions of right ones.

`sketching` makes them. This module needs no NumPy, since stored runs are compared by it too.

Among 3,000,000 values from 0 to 1, at the default tolerance, the sketch sees one float64 that is
out by 1e-5, and one float32 that is out by 1e-4. If all the other float32s are out by their last
bit, it takes 1e-2, and is not seen at all in rows with no key.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from math import dist, exp, hypot, sqrt
from operator import add
from typing import NamedTuple, TypeAlias

WEIGHTS = 16
"""With so many sums, an estimate is under a quarter of the truth once in ten million times."""
DROPPED_BITS = 26
"""Of each float, so that most rows that differ only by rounding do not differ at all."""
HUGE, HUGE_SCALE = " huge", 2.0**-500
"""A table's huge values have a sketch of their own: its name's ending, and their factor in it."""
_STEP = 2.0 ** (DROPPED_BITS - 52)
_MARGIN = 4
_ROUNDING = 1e-13
"""Of the sketch's own sums, as a share of the magnitudes that went into them."""

Sums: TypeAlias = tuple[float, ...]


class ColumnSketch(NamedTuple):
    """A row's key is all of it but its floats. The mean square of any weights is about 1."""

    totals: Sums
    """How many values are not zero, and the sums of their magnitudes, squares and logarithms."""
    slack: Sums
    """The sum, over the values that are not zero, of the tolerance's factor for their type."""
    by_row: Sums
    """The magnitudes, with weights from the hash of the whole row."""
    by_key: Sums
    """The values, with weights from the hash of the key."""
    magnitudes_by_key: Sums
    products: Sums
    """With itself and the columns before it, nearest first. They tie a row's floats together."""

    @classmethod
    def checked(cls, parts: Sequence[Sequence[float]], position: int) -> "ColumnSketch":
        """Raises `ValueError` for what no table gives."""
        column = tuple(tuple(map(float, part)) for part in parts)
        if list(map(len, column)) != [4, 1, WEIGHTS, WEIGHTS, WEIGHTS, min(position + 1, WEIGHTS)]:
            raise ValueError("a sketch of another shape")
        count, magnitude, squares, logarithms = column[0]
        is_finite = all(abs(total) < 1e300 for part in column for total in part)
        if not is_finite or min(count, magnitude, squares) < 0 or logarithms > 700 * count:
            raise ValueError("a sketch of impossible totals")
        return cls(*column)

    @property
    def factor(self) -> float:
        return max(self.slack[0] / max(self.totals[0], 1), 1)


Sketch: TypeAlias = tuple[ColumnSketch, ...]
"""Of one table. Its first column is all ones, and so counts rows."""
_EMPTY = ColumnSketch((0.0,) * 4, (0.0,), *[(0.0,) * WEIGHTS] * 4)


def added(one: Sketch, other: Sketch) -> Sketch:
    return tuple(
        ColumnSketch(*(tuple(map(add, *parts)) for parts in zip(*pair, strict=True)))
        for pair in zip_longest(one, other, fillvalue=_EMPTY)
    )


def sketches_differ(pairs: Mapping[str, tuple[Sketch, Sketch]], tolerance: float) -> bool:
    """Given each table's two, by its name."""
    tables = {
        name: [_Pair(*columns) for columns in zip_longest(*pair, fillvalue=_EMPTY)]
        for name, pair in pairs.items()
    }
    for name, columns in tables.items():
        for column, huge in zip(columns, tables.get(name + HUGE, ()), strict=False):
            # Huge values that vary are no fill values, and the rest may be what their sums leave.
            if huge.count and huge.length * sqrt(huge.count) > 1.001 * huge.magnitude:
                column.least_usual = huge.usual(0) / HUGE_SCALE
    gaps = (gap for columns in tables.values() for gap in _gaps(columns, tolerance + _STEP))
    return any(gap > allowed for gap, allowed in gaps)


def _gaps(columns: Sequence["_Pair"], tolerance: float) -> Iterator[tuple[float, float]]:
    """Each with the most that it could be, if every value were within the tolerance."""
    ones, changed_rows = columns[0], columns[0].changed * columns[0].changed
    sizes = [column.size(changed_rows) for column in columns]
    for at, column in enumerate(columns):
        # Under different keys errors cancel, which matters when many rows differ.
        by_key = max(column.keyed, column.usual(changed_rows) * ones.keyed)
        size = min(_MARGIN * column.factor * sizes[0] * sizes[at], column.margin * by_key)
        gap = _distance(column.one.by_key, column.other.by_key)
        yield gap, tolerance * size + _ROUNDING * column.magnitude
        products = zip(column.one.products, column.other.products, range(at, -1, -1), strict=False)
        for product, wanted, before in products:
            # By Cauchy and Schwarz. The rows' weights are up to 2.
            share = 2 * _MARGIN * tolerance * (column.factor + columns[before].factor)
            rounding = 10 * _ROUNDING * column.length * columns[before].length
            yield abs(product - wanted), share * sizes[at] * sizes[before] + rounding


class _Pair:
    """One column of both tables."""

    def __init__(self, one: ColumnSketch, other: ColumnSketch) -> None:
        self.one, self.other = one, other
        totals = map(sum, zip(one.totals, other.totals, strict=True))
        self.count, self.magnitude, squares, self.logarithms = totals
        # The squares of tiny values are lost.
        self.length = sqrt(squares + self.count * 1e-300)
        self.least_usual = 0.0
        self.factor = max(one.factor, other.factor)
        self.margin = max(self.factor, _MARGIN)
        self.changed = _distance(one.by_row, other.by_row)
        """The root of the sum of its squares, in the rows that only one of the tables has."""
        self.keyed = max(hypot(*side.magnitudes_by_key) for side in (one, other)) / sqrt(WEIGHTS)

    def usual(self, changed_rows: float) -> float:
        """A sum whose terms cancel is out by a share of their size, which is taken to be this.

        It is the geometric mean, so that a few huge values hide no error in the others. But a
        column may be mostly such sums, so the plain mean counts as far as many rows differ.
        """
        if not self.count:
            return 0
        mean = self.magnitude / self.count
        share = min(changed_rows / self.count, 1)
        return max(exp(self.logarithms / self.count), mean * share, self.least_usual)

    def size(self, changed_rows: float) -> float:
        """As `changed`, with no value taken to be smaller than is usual."""
        size = max(self.changed, sqrt(changed_rows) * self.usual(changed_rows))
        return min(size, max(self.length, sqrt(self.count) * self.least_usual))


def _distance(one: Sums, other: Sums) -> float:
    return dist(one, other) / sqrt(WEIGHTS)
