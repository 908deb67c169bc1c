"""Dask's optimiser, spared from working out the same empty frames again and again.

It rebuilds every step above one that it changes, and has pandas run each on empty inputs.
That takes most of its time, which is more than a small query takes to run.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any

from dask.dataframe.dask_expr import _expr

from joinbench_accelerator.dask.query.grouping import GROUPING
from joinbench_accelerator.dask.query.row_wise import ROW_WISE
from joinbench_accelerator.dask.tables import Table

_KINDS = frozenset([*ROW_WISE, *GROUPING])
"""Their `_meta` follows from their inputs' and from their other operands."""
_KNOWN: ContextVar[dict[Hashable, tuple[Any, Table]] | None] = ContextVar("metas", default=None)


@contextmanager
def remembering_metas() -> Iterator[None]:
    token = _KNOWN.set({})
    try:
        yield
    finally:
        _KNOWN.reset(token)


def install() -> None:
    for found in {vars(base).get("_meta") for kind in _KINDS for base in kind.__mro__}:
        if isinstance(found, cached_property):
            found.func = _remembering(found.func)


def _remembering(work_out: Callable[[Table], Any]) -> Callable[[Table], Any]:
    @wraps(work_out)
    def meta(step: Table) -> Any:
        known = _KNOWN.get()
        if known is None or type(step) not in _KINDS:
            return work_out(step)
        # A rebuilt step has the very operands that it had. Keeping it keeps their ids unique.
        key: Any = work_out, type(step), *map(_identity, step.operands)
        if key not in known:
            known[key] = work_out(step), step
        return known[key][0]

    return meta


def _identity(operand: Any) -> Hashable:
    if isinstance(operand, _expr.Expr):
        is_kept = not isinstance(operand, _expr._DelayedExpr) and operand._meta is operand._meta
        return ("meta", id(operand._meta)) if is_kept else ("step", operand._name)
    if type(operand) is list and all(type(each) is str for each in operand):
        return tuple(operand)
    return operand if type(operand) is str else id(operand)
