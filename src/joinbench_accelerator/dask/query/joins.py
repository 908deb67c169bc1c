"""A merge within a query, with the order and the partitions that Dask's own plan would give."""

from dataclasses import replace
from typing import Any

from joinbench_accelerator.dask.query.grouping import KEY_TYPES
from joinbench_accelerator.dask.query.translated import (
    Translate,
    Translated,
    known,
    labelled,
    require,
)
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.plan.operators import Join, Layout
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES
from joinbench_accelerator.plan.terms import (
    INTEGERS,
    UNSURE,
    ZERO,
    Term,
    Unsupported,
    cast,
    column,
    dask_hash,
    packed,
    passed,
    replaced,
    unavailable,
)


def merged(step: Table, translate: Translate) -> Translated:
    require(step, how=["inner", "left", "right", "leftsemi"], indicator=[False])
    require(step, left_index=[False], right_index=[False], _npartitions=[None])
    steps = step.left, step.right
    tables = list(map(translate, steps))
    on = [_labels(step.left_on, step.left), _labels(step.right_on, step.right)]
    keys = [[labelled(tables[side], steps[side], label) for label in on[side]] for side in SIDES]
    pairs = [_comparable(*pair) for pair in zip(*keys, strict=True)]
    if step.how == "leftsemi" and set(step.right.columns) != set(on[RIGHT]):
        raise Unsupported("it is a semi-join with columns that are not keys")
    # pandas gives the rows of a right join as it would those of a left one, the other way round.
    main = RIGHT if step.how == "right" else LEFT
    how: Any = {"right": "left", "leftsemi": "semi"}.get(step.how, step.how)
    ordered = tuple((pair[main], pair[1 - main]) for pair in pairs)
    join = Join(tables[main].table, tables[1 - main].table, how, ordered)
    sides = _Sides(join, main)
    shared = {left: n for n, (left, right) in enumerate(zip(*on, strict=True)) if left == right}
    if any(keys[LEFT][n].type != keys[RIGHT][n].type for n in shared.values()):
        raise Unsupported("it makes one column of keys of two types")
    columns = [
        sides.carried(main, keys[main][shared[label]])
        if label in shared
        else sides.carried(side, term)
        for side in SIDES
        for label, term in zip(steps[side].columns, tables[side].columns, strict=True)
        if side == LEFT or label not in shared
    ]
    layout, is_numbered = _layout(step, tables, keys, sides)
    rows = Translated(join, tuple(columns), (), layout)
    if not is_numbered:
        return replace(rows, index=(unavailable("Dask numbers a broadcast's rows piece by piece"),))
    return rows.renumbered()


def _labels(on: Any, table: Table) -> list[Any]:
    labels = list(on) if isinstance(on, list) else [on]
    columns = table._meta.columns
    if columns.nlevels > 1 or columns.has_duplicates:
        raise Unsupported("the columns' names repeat or have several levels")
    if not labels or not all(isinstance(label, str) and label in columns for label in labels):
        raise Unsupported("a key is not a column")
    return labels


def _comparable(left: Term, right: Term) -> tuple[Term, Term]:
    for key in (left, right):
        known(key, "joins on", KEY_TYPES)
    if left.type == right.type:
        return left, right
    if left.type in INTEGERS and right.type in INTEGERS:
        return cast(left, "int64"), cast(right, "int64")
    raise Unsupported(f"it joins {left.type} with {right.type}")


class _Sides:
    """Carries terms of the merge's tables through the join, whose left table is the `main` one."""

    def __init__(self, join: Join, main: int) -> None:
        self.join, self.main = join, main
        self._done: list[dict[Term, Term]] = [{}, {}]
        if join.how != "left":
            # With one name for a key, a later step can be seen to find its rows placed by it.
            for left, right in join.keys:
                if left.type != "float64" or join.how == "semi":
                    self._done[1 - main][right] = self.carried(main, left)

    def carried(self, side: int, term: Term) -> Term:
        if side == self.main or self.join.how != "left":
            place = LEFT if side == self.main else RIGHT
            if self.join.how == "semi" and place == RIGHT and term not in self._done[side]:
                return unavailable("it is a semi-join with keys of two types")
            return replaced(term, lambda each: _passed(place, each), self._done[side])
        if term.function == "unavailable":
            return term
        if term.type == "bool":
            return unavailable("a left merge makes objects of flags")
        return replace(
            passed((RIGHT, term), term, True),
            type=UNSURE if term.type in INTEGERS else term.type,
            bits=None,
        )

    def order(self, side: int, rows: Translated) -> list[Term]:
        if side == self.main or self.join.how == "inner":
            return [self.carried(side, term) for term in rows.layout.order]
        if self.join.how == "semi":
            return []
        # A row with no match has no other row to come before or after.
        terms = (column((RIGHT, word), word.type, True) for word in packed(rows.layout.order))
        words = zip(terms, packed(rows.layout.order), strict=True)
        return [
            Term("fill", (term, ZERO), "int64", False, bits=word.bits) if word.bits else term
            for term, word in words
        ]


def _passed(side: int, term: Term) -> Term:
    return passed((side, term), term)


def _layout(
    step: Table, tables: list[Translated], keys: list[list[Term]], sides: _Sides
) -> tuple[Layout, bool]:
    """As `Merge._lower` chooses. Also whether the index counts each partition's rows."""
    main, counts = sides.main, [rows.layout.partitions for rows in tables]
    if counts != [step.left.npartitions, step.right.npartitions]:
        raise Unsupported("Dask plans it for other partitions than its tables will have")
    order = [*sides.order(main, tables[main]), *sides.order(1 - main, tables[1 - main])]
    partitions = [sides.carried(side, tables[side].layout.partition) for side in SIDES]
    large = RIGHT if counts[RIGHT] > counts[LEFT] else LEFT if counts[LEFT] > 1 else main
    if step._is_single_partition_broadcast:
        leading = [] if large == main else [partitions[large]]
        return Layout(partitions[large], counts[large], (*leading, *order)), True
    if step.is_broadcast_join:
        if step.how == "leftsemi" and large == RIGHT:
            raise Unsupported("Dask may repeat the rows of a semi-join that it broadcasts")
        piece = partitions[1 - large]
        if step.how != "inner":
            piece = unavailable("Dask orders a broadcast's rows by another hash")
        return Layout(partitions[large], counts[large], (partitions[large], piece, *order)), False
    count = max(counts)
    for side, (table, on) in enumerate(((step.left, step.left_on), (step.right, step.right_on))):
        is_skipped = step._on_condition_already_partitioned(table, on) and counts[side] == count
        if is_skipped and tables[side].layout.partition != dask_hash(keys[side], count):
            raise Unsupported("Dask takes its rows to be placed by their keys already")
    partition = dask_hash([sides.carried(main, key) for key in keys[main]], count)
    return Layout(partition, count, (partition, *order)), True
