"""A query's operators. Their rows have no order and no partitions.

Where a user can see Dask's order or partitions, terms say what they are, and the last step restores
them. So the planner is free to move rows in any way. No operator lists its columns: each makes
those that are asked of it, from what their `source` says.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from joinbench_accelerator.plan.query import LEFT, RIGHT
from joinbench_accelerator.plan.terms import (
    KnownByName,
    Term,
    call,
    columns_of,
    conjuncts,
    digest,
    most_groups,
    replaced,
)

ROW = ("row",)
"""A source's column: a row's partition in the high bits, and its position there in the low ones."""
KEPT_SHARE = 0.25
"""A guess at what a test keeps. It can make a plan slower, but not larger than memory."""


@dataclass(frozen=True, eq=False, repr=False)
class Operator(KnownByName):
    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return digest(type(self).__name__, *(getattr(self, each.name) for each in fields(self)))

    @property
    def inputs(self) -> tuple["Operator", ...]:
        return tuple(value for value in vars(self).values() if isinstance(value, Operator))

    @cached_property
    def most_rows(self) -> int:
        """If no join repeats the rows of its larger table."""
        return max(table.most_rows for table in self.inputs)

    @cached_property
    def size(self) -> int:
        """The operators that it is made from, each counted as often as it is used."""
        return 1 + sum(table.size for table in self.inputs)

    @cached_property
    def read_rows(self) -> int:
        """Of the largest table that it is made from."""
        return max((table.read_rows for table in self.inputs), default=self.most_rows)

    @cached_property
    def share(self) -> float:
        """A guess at how many of those are left by its filters."""
        return prod(table.share for table in self.inputs)

    def needs(self, columns: Iterable[Term]) -> list[list[Term]]:
        """What it must work out from each of its inputs, to give these columns."""
        return []

    def with_inputs(self, *inputs: "Operator") -> "Operator":
        names = (name for name, value in vars(self).items() if isinstance(value, Operator))
        return replace(self, **dict(zip(names, inputs, strict=True)))


class RowGroups(NamedTuple):
    """Neighbouring rows of a Parquet file."""

    path: str
    offset: int
    rows: int
    partition: int
    position: int
    """Of the first, in that partition."""
    label: int
    """Of the first, in an index that counts rows."""
    checksum: int
    """Of the file's footer, as the query was planned."""


@dataclass(frozen=True, eq=False, repr=False)
class Source(Operator):
    identity: str
    partitions: int
    rows: int
    position_bits: int
    row_groups: tuple[RowGroups, ...] | None = None
    """None for a table whose partitions are Dask's to make."""

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return digest(self.identity, self.partitions)

    @cached_property
    def most_rows(self) -> int:
        return self.rows


@dataclass(frozen=True, eq=False, repr=False)
class Filter(Operator):
    table: Operator
    predicate: Term

    @cached_property
    def share(self) -> float:
        return self.table.share * KEPT_SHARE

    def needs(self, columns: Iterable[Term]) -> list[list[Term]]:
        return [[*columns, self.predicate]]


@dataclass(frozen=True, eq=False, repr=False)
class Join(Operator):
    """A column's source is a side, and a term of that side. Null keys match, as in pandas."""

    left: Operator
    right: Operator
    how: Literal["inner", "left", "semi"]
    keys: tuple[tuple[Term, Term], ...]

    @cached_property
    def most_rows(self) -> int:
        return max(self.left.most_rows, self.right.most_rows * (self.how != "semi"))

    @cached_property
    def share(self) -> float:
        return self.left.share * (1 if self.how == "left" else self.right.share)

    def needs(self, columns: Iterable[Term]) -> list[list[Term]]:
        needed = [[key[side] for key in self.keys] for side in (LEFT, RIGHT)]
        for side, term in (column.source for column in columns):
            needed[side].append(term)
        return needed


@dataclass(frozen=True, eq=False, repr=False)
class Aggregate(Operator):
    """A column's source is a function and its argument. `key` is one, and `first` is by `order`."""

    table: Operator
    keys: tuple[Term, ...]
    order: tuple[Term, ...] = ()
    partitions: int = 1
    """Among which Dask would spread the groups."""

    @cached_property
    def most_rows(self) -> int:
        return int(min(self.table.most_rows, most_groups(self.keys)))

    def needs(self, columns: Iterable[Term]) -> list[list[Term]]:
        sources = [column.source for column in columns]
        is_ordered = any(function == "first" for function, _ in sources)
        return [[*self.keys, *(term for _, term in sources), *self.order * is_ordered]]


class Layout(NamedTuple):
    """Where Dask has each row."""

    partition: Term
    partitions: int
    order: tuple[Term, ...]
    """Of all partitions, one after another. Each term ascends, with its nulls last."""


class LevelOrder(NamedTuple):
    """Of the values in the levels of a MultiIndex, which `unstack` shows."""

    is_sorted: bool = False
    word: str | None = None
    """If Dask would put several partitions together: the column whose high bits number those."""
    shift: int = 0


class Sort(NamedTuple):
    keys: tuple[Term, ...]
    ascending: tuple[bool, ...]
    nulls_last: bool = True
    is_stable: bool = True
    """If not, ties fall as NumPy's quicksort leaves them."""


@dataclass(frozen=True, eq=False, repr=False)
class Rank(Operator):
    """Adds a column, whose source is its name: each row's position in its partition."""

    table: Operator
    layout: Layout
    position: Term
    sort: Sort | None = None
    limit: int | None = None

    @cached_property
    def most_rows(self) -> int:
        rows = self.table.most_rows
        return rows if self.limit is None else min(rows, self.limit * self.layout.partitions)

    def needs(self, columns: Iterable[Term]) -> list[list[Term]]:
        passed = (column for column in columns if column != self.position)
        keys = self.sort.keys if self.sort else ()
        return [[*passed, self.layout.partition, *self.layout.order, *keys]]


def simplified(table: Operator, columns: Iterable[Term]) -> Operator:
    """With no ranks that these columns do not need, and each test as early as it can be."""
    columns = list(columns)
    if isinstance(table, Rank) and table.limit is None and table.position not in columns:
        return simplified(table.table, columns)
    needed = map(columns_of, table.needs(columns))
    inputs = list(map(simplified, table.inputs, needed))
    if not isinstance(table, Filter):
        return table if inputs == list(table.inputs) else table.with_inputs(*inputs)
    (result,) = inputs
    for test in conjuncts(table.predicate):
        result = _filtered(result, test)
    return result


def _filtered(table: Operator, test: Term) -> Operator:
    if isinstance(table, Filter):
        if test == table.predicate:
            return table
        below = table.table
        while isinstance(below, Filter):
            below = below.table
        if isinstance(below, Join):
            return Filter(_filtered(table.table, test), table.predicate)
    if not isinstance(table, Join):
        return Filter(table, test)
    inputs, is_done = list(table.inputs), False
    for side in (LEFT, RIGHT) if table.how == "inner" else (LEFT,):
        if implied := _implied(test, side):
            is_done |= implied == test
            for part in conjuncts(replaced(implied, lambda column: column.source[1], {})):
                inputs[side] = _filtered(inputs[side], part)
    joined = table.with_inputs(*inputs)
    return joined if is_done else Filter(joined, test)


def _implied(test: Term, side: int) -> Term | None:
    """A test of one side of a join, which every row passes that passes this one."""
    if {column.source[0] for column in columns_of([test])} == {side}:
        return test
    if test.function not in ("and", "or"):
        return None
    first, second = (_implied(argument, side) for argument in test.arguments)
    if first and second:
        return call(test.function, "boolean", first, second)
    return (first or second) if test.function == "and" else None
