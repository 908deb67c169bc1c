"""Which merges of a query nothing depends on for the order of their rows, or for their partitions.

Such a merge is *free*: it may take any route. Every step is taken to care unless it is listed here,
and so is whoever gets the query's result.
"""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import dask._expr
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import _expr, _groupby, _reductions
from dask.dataframe.dask_expr._accessor import FunctionMap, PropertyMap
from dask.dataframe.dask_expr._merge import Merge

from joinbench_accelerator.dask.tables import Table, dtypes_in, has_unknown_categories_in

# Steps whose value for a row depends on that row alone. Not all of Dask's `Elemwise` do.
ROW_BY_ROW = (
    *(_expr.Binop, _expr.Unaryop, _expr.IsNa, _expr.NotNull, _expr.Isin, _expr.Between),
    *(_expr.Abs, _expr.Round, PropertyMap, FunctionMap),
)
_KEEP_ROWS_APART = (
    *ROW_BY_ROW,
    *(_expr.Projection, _expr.Filter, _expr.Assign, _expr.Drop, _expr.ToFrame, _expr.Fillna),
    *(_expr.RenameFrame, _expr.Where, _expr.Mask, _expr.Clip, _expr.DropnaFrame),
)
_AGGREGATES = ("sum", "prod", "min", "max", "count", "size", "mean", "var", "std")
_REDUCTIONS = tuple(
    getattr(_reductions, name)
    for name in ("Sum", "Prod", "Min", "Max", "Count", "Size", "Mean", "Var", "Any", "All", "Len")
)
_GROUP_BYS = tuple(getattr(_groupby, name.title()) for name in _AGGREGATES)
_FOUND, _READY = "free merges", "merges to free"
"""Keys under which a pass's findings are kept, among the dependents that Dask makes for it."""


class MayBeFree:
    """A merge of ours."""

    @property
    def may_be_freed(self) -> bool:
        """Not if it is free already, nor if its route would be the same."""
        raise NotImplementedError

    def freed(self) -> Table:
        raise NotImplementedError

    def joins_on_index(self, side: int) -> bool:
        raise NotImplementedError


def free_merges(dependents: Any) -> set[str]:
    """By name, in the query as it stood when this pass of the optimiser began."""
    if _FOUND not in dependents:
        dependents[_FOUND] = _free_merges(_root_of(dependents))
    return set(dependents[_FOUND])


def with_merges_freed(parent: Table, dependents: Any) -> Table | None:
    """For `_simplify_up`: the same step on free merges, once the optimiser has no more to do.

    Until then it may make two merges of one, whose rows must line up.
    """
    if _READY not in dependents:
        root, names = _root_of(dependents), free_merges(dependents)
        if names:
            (trial := dask._expr.collect_dependents(root)).update({_FOUND: names, _READY: set()})
            names = names if root.simplify_once(trial, {})._name == root._name else set()
        dependents[_READY] = names
    ready = {
        id(step): step.freed() for step in parent.dependencies() if step._name in dependents[_READY]
    }
    operands = (ready.get(id(operand), operand) for operand in parent.operands)
    return type(parent)(*operands) if ready else None


def _root_of(dependents: Mapping[str, Any]) -> Table:
    """Dask starts its list of dependents at the root."""
    return next(iter(dependents.values()))[0]()


def _free_merges(root: Table) -> set[str]:
    parents, steps = dask._expr.collect_dependents(root), {step._name: step for step in root.walk()}

    @cache
    def matters(name: str) -> bool:
        users = [parent() for parent in parents[name]]
        # Unknown categories come in the order in which partitions are put together.
        is_seen = not users or has_unknown_categories_in(steps[name])
        return is_seen or any(cares(user, steps[name]) for user in users)

    def cares(step: Table, table: Table) -> bool:
        if type(step) in _REDUCTIONS:
            return _joins_text(step, table)
        if type(step) is _expr.Index:
            return {type(parent()) for parent in parents[step._name]} != {_reductions.Len}
        if _aggregates_groups(step):
            # Unless they are sorted, groups come in the order in which they are met.
            is_seen = not step.sort and matters(step._name)
            return is_seen or _joins_text(step, step) or _reads_labels(step) or not is_aligned(step)
        is_passed_on = _is_row_wise(step) and is_aligned(step)
        return not (is_passed_on or _merges_by_value(step, table)) or matters(step._name)

    @cache
    def origins(name: str) -> frozenset[Hashable]:
        """Tables of one origin have the same rows, with the same labels."""
        step = steps[name]
        if not _is_row_wise(step) or isinstance(step, _expr.DropnaFrame):
            return frozenset([name])
        if isinstance(step, _expr.Filter):
            return frozenset([(inputs_of(step), step.predicate._name)])
        inputs = inputs_of(step)
        return frozenset([inputs]) if isinstance(step, _expr.ResetIndex) else inputs

    def inputs_of(step: Table) -> frozenset[Hashable]:
        tables = (table for table in step.dependencies() if _has_rows(table))
        return frozenset().union(*(origins(table._name) for table in tables))

    def is_aligned(step: Table) -> bool:
        """Whether it pairs each row only with itself, and not with another table's by position."""
        return len(inputs_of(step)) == 1

    ours = (
        name for name, step in steps.items() if isinstance(step, MayBeFree) and step.may_be_freed
    )
    free = {name for name in ours if not matters(name)}
    # These functions form a cycle, which would hold persisted tables until the next collection.
    steps.clear()
    return free


def _has_rows(table: Table) -> bool:
    return not isinstance(table, _expr._DelayedExpr) and bool(table.ndim)


def _joins_text(step: Table, table: Table) -> bool:
    """A sum of strings has them in the order of their rows."""
    may_sum = isinstance(step, _reductions.Sum | _groupby.Sum | _groupby.GroupbyAggregationBase)
    return may_sum and any(dtype.kind in "OSU" for dtype in dtypes_in(table))


def _reads_labels(step: Table) -> bool:
    """Whether pandas matches an argument with a partition's labels, or shows it the partition."""
    if isinstance(step, _expr.Fillna) and step.ndim == 1 and isinstance(step.value, dict):
        return True
    arguments = []
    for operand in step.operands:
        values = operand.values() if isinstance(operand, dict) else operand
        arguments += list(values) if isinstance(operand, dict | tuple) else [operand]
    # To infer a time's zone is to look at its neighbours.
    return any(
        callable(argument)
        or isinstance(argument, pd.Series | pd.DataFrame | np.ndarray)
        or (isinstance(argument, str) and argument == "infer")
        for argument in arguments
    )


def _aggregates_groups(step: Table) -> bool:
    if type(step) is _groupby.GroupbyAggregation:
        return all(isinstance(name, str) and name in _AGGREGATES for _, name, _ in step.spec)
    return type(step) in _GROUP_BYS


def _is_numbered(table: Table) -> bool:
    """An index with no name may be the positions of a merge's rows."""
    return None in (table._meta.index if hasattr(table._meta, "index") else table._meta).names


def _is_row_wise(step: Table) -> bool:
    if type(step) is _expr.ResetIndex:
        return bool(step.drop) or not _is_numbered(step.frame)
    if type(step) is _expr.AsType:
        # Categories, and the text of a number, may depend on the rest of a partition.
        return all(dtype.kind in "biufmM" for dtype in dtypes_in(step))
    return isinstance(step, _KEEP_ROWS_APART) and _has_rows(step) and not _reads_labels(step)


def _merges_by_value(step: Table, table: Table) -> bool:
    # Dask may give a row of a semi-join once for each of the right table's partitions.
    if isinstance(step, Merge) and step.how == "leftsemi" and step.right._name == table._name:
        return False
    if isinstance(step, MayBeFree):
        on_index = list(map(step.joins_on_index, (0, 1)))
    elif type(step) is Merge:
        on_index = [step.left_index, step.right_index]
    else:
        return False
    sides = zip(vars(step)["operands"], on_index, strict=False)
    return not any(is_used and side is table and _is_numbered(table) for side, is_used in sides)
