"""Steps that keep rows apart: they choose columns, work out new ones, or drop rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import _accessor, _expr, _reductions, _repartition
from dask.typing import no_default

from joinbench_accelerator.dask.query import values
from joinbench_accelerator.dask.query.translated import (
    Translate,
    Translated,
    known,
    labelled,
    require,
)
from joinbench_accelerator.dask.tables import Table, dtypes_in
from joinbench_accelerator.frames.cpu.arrow_tables import type_of
from joinbench_accelerator.plan.operators import Filter
from joinbench_accelerator.plan.terms import (
    FLAGS,
    TIMES,
    UNSURE,
    Term,
    Unsupported,
    call,
    may_be_infinite,
)

Operand = Term | Any
_COMPARISONS = {"EQ": "eq", "NE": "ne", "LT": "lt", "LE": "le", "GT": "gt", "GE": "ge"}
_BINARY = {
    "Add": (values.arithmetic, "add"),
    "Sub": (values.arithmetic, "sub"),
    "Mul": (values.arithmetic, "mul"),
    "Div": (values.arithmetic, "divide"),
    "FloorDiv": (values.arithmetic, "floordiv"),
    "Mod": (values.arithmetic, "mod"),
    "And": (values.logical, "and"),
    "Or": (values.logical, "or"),
    "XOr": (values.logical, "xor"),
} | {name: (values.compared, function) for name, function in _COMPARISONS.items()}


def _types(step: Table) -> list[str | None]:
    """That Dask declares for its columns."""
    if step.ndim:
        return list(map(type_of, dtypes_in(step)))
    return [type_of(step._meta.dtype) if isinstance(step._meta, np.generic) else None]


def _rows(step: Table, translate: Translate) -> Translated:
    rows = translate(step)
    if step.ndim and not rows.index:
        raise Unsupported("it works on a frame's totals")
    return rows


def _lined_up(
    operands: Sequence[Any], translate: Translate
) -> tuple[Translated, list[Sequence[Operand] | None]]:
    """The rows that the operands share, and each one's columns. A constant has None."""
    steps = [operand for operand in operands if isinstance(operand, _expr.Expr)]
    main = max(steps, key=lambda step: step.ndim)
    rows = _rows(main, translate)
    columns: list[Sequence[Operand] | None] = []
    for operand in operands:
        if not isinstance(operand, _expr.Expr):
            columns.append(None)
            continue
        if isinstance(operand, _reductions.Len) and not main.ndim:
            raise Unsupported("Python does the arithmetic of a length")
        other = _rows(operand, translate)
        if other.lines_up_with(rows):
            columns.append(other.columns)
        elif not operand.ndim:
            (term,) = other.columns
            known(term, "uses", (term.type,))
            if term.has_nulls and term.type not in ("float64", UNSURE, *TIMES):
                raise Unsupported(f"it uses a {term.type} that may be missing")
            scalar = Term("scalar", (), term.type, term.has_nulls, source=(other.table, term))
            columns.append([replace(scalar, is_unbounded=may_be_infinite(term))])
        else:
            raise Unsupported("it pairs the rows of two tables")
    return rows, columns


def _terms(operands: Sequence[Any], translate: Translate) -> tuple[Translated, list[list[Term]]]:
    """For each of the first table's columns, a term for each operand."""
    rows, columns = _lined_up(operands, translate)
    steps = [operand for operand in operands if isinstance(operand, _expr.Expr) and operand.ndim]
    if any(step.ndim == 2 for step in steps) and len(steps) > 1:
        raise Unsupported("it pairs the columns of a frame with others")
    result = []
    for number, like in enumerate(rows.columns):
        known(like, "works on", (like.type,))
        result.append(
            [
                values.constant(operand, like.type) if terms is None else terms[number % len(terms)]
                for operand, terms in zip(operands, columns, strict=True)
            ]
        )
    return rows, result


def _binary(step: Table, translate: Translate) -> Translated:
    name = type(step).__name__
    if isinstance(step, _expr.BinOpSeries):
        require(step, level=[None], fill_value=[None])
        name = name.removesuffix("Series")
    build, function = _BINARY[name]
    rows, pairs = _terms([step.left, step.right], translate)
    if not step.ndim and build is not values.arithmetic:
        raise Unsupported("it compares scalars")
    has_scalar = step.ndim and not all(table.ndim for table in step.dependencies())
    is_wide = {term.type for pair in pairs for term in pair} <= {"int64", "float64"}
    if build is values.arithmetic and has_scalar and not is_wide:
        # Dask declares the result's type from a scalar that may be of another.
        raise Unsupported("it does arithmetic on a scalar and a narrow type")
    typed = zip(_types(step), pairs, strict=True)
    return rows.having([build(function, type_name, *pair) for type_name, pair in typed])


def _each(
    build: Callable[[Table, Term, str | None], Term], step: Table, translate: Translate
) -> Translated:
    if len(step.dependencies()) > 1:
        raise Unsupported("one of its arguments is a Dask collection")
    rows = _rows(step.frame, translate)
    if not step.ndim and not isinstance(step, _expr.Round | _expr.Neg | _expr.Abs):
        raise Unsupported("it works on a scalar")
    typed = zip(rows.columns, _types(step), strict=True)
    return rows.having([build(step, term, type_name) for term, type_name in typed])


def _between(step: Table, translate: Translate) -> Translated:
    rows, ((term, low, high),) = _terms([step.frame, step.left, step.right], translate)
    require(step, inclusive=["both", "neither", "left", "right"])
    (type_name,) = _types(step)
    above = "ge" if step.inclusive in ("both", "left") else "gt"
    below = "le" if step.inclusive in ("both", "right") else "lt"
    tests = (
        values.compared(above, type_name, term, low),
        values.compared(below, type_name, term, high),
    )
    return rows.having([values.logical("and", type_name, *tests)])


def _where(step: Table, translate: Translate) -> Translated:
    if step.ndim != 1 or not isinstance(step.cond, _expr.Expr) or step.cond.ndim != 1:
        raise Unsupported("it does not choose within one series by another")
    rows, ((term, test, other),) = _terms([step.frame, step.cond, step.other], translate)
    return rows.having([values.chosen(test, term, other, isinstance(step, _expr.Mask))])


def _is_in(step: Table, translate: Translate) -> Translated:
    given = step.operand("values")
    if not isinstance(given, _expr._DelayedExpr) or len(graph := dict(given.obj.dask)) != 1:
        raise Unsupported("its values are yet to be computed")
    (listed,) = graph.values()
    listed = listed.value if type(listed).__name__ == "DataNode" else listed
    rows = _rows(step.frame, translate)
    if step.ndim == 2 and not isinstance(listed, np.ndarray):
        raise Unsupported("it looks up values that are not a list")
    typed = zip(rows.columns, _types(step), strict=True)
    return rows.having([values.is_in(term, type_name, listed) for term, type_name in typed])


def _fillna(step: Table, translate: Translate) -> Translated:
    if not isinstance(step.value, dict) or step.ndim != 2:
        return _each(lambda step, term, _: values.fillna(term, step.value), step, translate)
    rows, given = _rows(step.frame, translate), step.value
    labelled = zip(step.columns, rows.columns, strict=True)
    return rows.having(
        [values.fillna(term, given[label]) if label in given else term for label, term in labelled]
    )


def _as_type(step: Table, translate: Translate) -> Translated:
    rows, given = _rows(step.frame, translate), step.operand("dtypes")
    if not step.ndim:
        raise Unsupported("it works on a scalar")
    is_kept = [hasattr(given, "items") and label not in given for label in step.columns]
    typed = zip(rows.columns, _types(step), is_kept, strict=True)
    return rows.having(
        [term if kept else values.converted(term, name) for term, name, kept in typed]
    )


def _projection(step: Table, translate: Translate) -> Translated:
    if step.frame.ndim != 2:
        raise Unsupported("it picks rows by their labels")
    rows, labels, key = translate(step.frame), step.frame._meta.columns, step.operand("columns")
    if labels.nlevels == 1 and labels.is_unique and isinstance(key, str | list):
        positions = (
            labels.get_indexer_for(key)
            if isinstance(key, list) and key and not isinstance(key[0], str)
            else [labels.get_loc(each) for each in step.columns]
        )
    else:
        positions = np.ravel(pd.DataFrame([range(len(labels))], columns=labels)[key])
    return rows.having([rows.columns[position] for position in positions])


def _assign(step: Table, translate: Translate) -> Translated:
    if step._meta.columns.has_duplicates or step._meta.columns.nlevels > 1:
        raise Unsupported("the columns' names repeat or have several levels")
    if any(isinstance(value, _expr.Expr) and value.ndim == 2 for value in step.vals):
        raise Unsupported("it assigns a frame")
    rows, (before, *given) = _lined_up([step.frame, *step.vals], translate)
    columns = dict(zip(step.frame.columns, before or (), strict=True))
    types = dict(zip(step.columns, _types(step), strict=True))
    for label, value, terms in zip(step.keys, step.vals, given, strict=True):
        columns[label] = terms[0] if terms else values.assigned(value, types[label])
    return rows.having([columns[label] for label in step.columns])


def filtered(rows: Translated, test: Term) -> Translated:
    return replace(rows, table=Filter(rows.table, test))


def _filter(step: Table, translate: Translate) -> Translated:
    if step.predicate.ndim != 1 or not step.frame.ndim:
        raise Unsupported("its test is not a series")
    rows, test = _rows(step.frame, translate), _rows(step.predicate, translate)
    if not test.lines_up_with(rows):
        raise Unsupported("it pairs the rows of two tables")
    return filtered(rows, known(test.columns[0], "filters by", FLAGS))


def _dropna(step: Table, translate: Translate) -> Translated:
    rows, function = _rows(step.frame, translate), "and"
    terms = list(rows.columns)
    if step.ndim == 2:
        require(step, thresh=[no_default], how=[no_default, "any", "all"])
        function = "or" if step.how == "all" else function
        if step.subset is not None:
            terms = [labelled(rows, step.frame, label) for label in step.subset]
    if not terms:
        raise Unsupported("it looks at no column")
    return filtered(rows, reduce(partial(call, function, "bool"), map(values.not_null, terms)))


def _reset_index(step: Table, translate: Translate) -> Translated:
    rows = _rows(step.frame, translate)
    return (rows if step.drop else rows.having([*rows.index, *rows.columns])).renumbered()


def _index(step: Table, translate: Translate) -> Translated:
    rows = _rows(step.frame, translate)
    if len(rows.index) > 1 or isinstance(step.frame._meta, pd.Index):
        raise Unsupported("its index has several levels")
    return rows.having(rows.index)


def _relabelled(step: Table, translate: Translate) -> Translated:
    if isinstance(step, _expr.RenameSeries):
        name = step.operand("index")
        if callable(name) or not (name is None or pd.api.types.is_scalar(name)):
            raise Unsupported("it renames rows")
    return _rows(step.frame, translate)


def _repartitioned(step: Table, translate: Translate) -> Translated:
    if step.operand("new_partitions") is None:
        raise Unsupported("it is not given a number of partitions")
    return translate(step.frame).repartitioned(step.new_partitions)


def _accessed(step: Table, term: Term, type_name: str | None) -> Term:
    if type(step) is _accessor.FunctionMap:
        given = step.accessor, step.attr, step.args, step.kwargs
        return values.by_accessor(term, type_name, *given)
    if step.accessor != "dt":
        raise Unsupported("it is not on the list of those that are tested")
    return values.time_part(term, step.attr)


_FOR_EACH_COLUMN: dict[type, Callable[[Table, Term, str | None], Term]] = {
    _expr.Invert: lambda step, term, _: values.unary("invert", term),
    _expr.Neg: lambda step, term, _: values.unary("neg", term),
    _expr.Abs: lambda step, term, _: values.unary("abs", term),
    _expr.Round: lambda step, term, _: values.rounded(term, step.decimals),
    _expr.IsNa: lambda step, term, _: values.is_null(term),
    _expr.NotNull: lambda step, term, _: values.not_null(term),
    _accessor.FunctionMap: _accessed,
    _accessor.PropertyMap: _accessed,
}
_RELABELLING = (
    *(_expr.RenameFrame, _expr.ColumnsSetter, _expr.RenameSeries, _expr.ToFrame),
    _expr.ClearDivisions,
)
ROW_WISE: dict[type, Callable[[Table, Translate], Translated]] = {
    **{getattr(_expr, name): _binary for name in _BINARY},
    **{getattr(_expr, f"{name}Series"): _binary for name in _COMPARISONS},
    **{kind: partial(_each, build) for kind, build in _FOR_EACH_COLUMN.items()},
    **dict.fromkeys(_RELABELLING, _relabelled),
    _expr.Between: _between,
    _expr.Where: _where,
    _expr.Mask: _where,
    _expr.Isin: _is_in,
    _expr.Fillna: _fillna,
    _expr.AsType: _as_type,
    _expr.Projection: _projection,
    _expr.Assign: _assign,
    _expr.Filter: _filter,
    _expr.DropnaFrame: _dropna,
    _expr.DropnaSeries: _dropna,
    _expr.ResetIndex: _reset_index,
    _expr.Index: _index,
    _repartition.Repartition: _repartitioned,
}
