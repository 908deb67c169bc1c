"""The arguments of `join`, refused as ``pandas.merge`` refuses them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from joinbench_accelerator.errors import BadInput
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDE_NAMES, Constant, How, Query, query_of

_UNIQUE = {
    ("1:1", "one_to_one"): (True, True),
    ("1:m", "one_to_many"): (True, False),
    ("m:1", "many_to_one"): (False, True),
}


class MissingKey(BadInput, KeyError):
    pass


class WrongKind(BadInput, TypeError):
    pass


class BadMerge(BadInput, pd.errors.MergeError):  # type: ignore[misc]
    pass


def checked_query(metas: Sequence[Any], how: str, **options: Any) -> Query:
    """Given both tables with no rows, and the other arguments of ``pandas.merge``."""
    for name in ("on", "left_on", "right_on"):
        options[name] = _listed(name, options[name])
    if options["on"]:
        options["on"] = list(dict.fromkeys(options["on"]))
    faults = list(_faults(metas, how))
    if faults:
        raise BadInput(*faults)
    on: list[Any] = [options["on"] or options[f"{side}_on"] for side in SIDE_NAMES]
    _ask_pandas(metas, how, on, options)
    if how == "cross":
        on = [[Constant()]] * 2
    elif on == [None, None] and not options["left_index"]:
        on = [[name for name in metas[LEFT].columns if name in metas[RIGHT].columns]] * 2
    query = query_of(metas, how, on, list(options["suffixes"]), options["indicator"])
    unique = (unique for names, unique in _UNIQUE.items() if options["validate"] in names)
    return replace(query, unique=next(unique, (False, False)))


def _listed(argument: str, keys: Any) -> list[Hashable] | None:
    if keys is None:
        return None
    are_values = isinstance(keys, pd.Series | np.ndarray) and argument != "on"
    is_list = pd.api.types.is_list_like(keys) and not are_values and not is_dask_collection(keys)
    listed = list(keys) if is_list else [keys]
    are_names = (pd.api.types.is_hashable(key) and not is_dask_collection(key) for key in listed)
    if not listed or not all(are_names) or any(key is None for key in listed):
        raise BadInput(f"{argument} must name the column, or the list of columns, to join on.")
    return listed


def _faults(metas: Sequence[Any], how: str) -> Iterator[str]:
    if how not in get_args(How):
        yield f"how is {how!r}. Use one of {', '.join(get_args(How))}."
    for side, meta in zip(SIDE_NAMES, metas, strict=True):
        for name, uses in Counter(meta.columns).items():
            if uses > 1:
                yield f"The {side} table has {uses} columns named {name!r}. Rename or drop some."


def _ask_pandas(metas: Sequence[Any], how: str, on: list[Any], options: dict[str, Any]) -> None:
    """Merge two empty tables with the same names, whose types cannot be at fault."""
    tables = []
    for side, meta in zip(SIDE_NAMES, metas, strict=True):
        if meta.columns.nlevels > 1:
            raise BadMerge(f"The {side} table's columns have several levels. Flatten their names.")
        names, nothing = list(meta.index.names), np.empty(0, np.int64)
        index = (
            pd.MultiIndex.from_arrays([nothing] * len(names)) if names[1:] else pd.Index(nothing)
        )
        values = np.empty((0, len(meta.columns)), np.int64)
        tables.append(pd.DataFrame(values, index.set_names(names), meta.columns))
    if how == "leftsemi":
        how, options = "left", options | {"suffixes": (None, " of the right table")}
    try:
        pd.merge(*tables, how, **options)
    except KeyError as error:
        raise MissingKey(*list(_missing(metas, on)) or [f"There is no column {error}."]) from None
    except TypeError as error:
        raise WrongKind(str(error)) from None
    except ValueError as error:
        raise (BadMerge if isinstance(error, pd.errors.MergeError) else BadInput)(
            str(error)
        ) from None


def _missing(metas: Sequence[Any], on: list[Any]) -> Iterator[str]:
    for side, meta, keys in zip(SIDE_NAMES, metas, on, strict=True):
        for key in keys or ():
            if key not in meta.columns and key not in meta.index.names:
                remedy = f"Its columns are {', '.join(map(repr, meta.columns))}."
                yield f"The {side} table has no column {key!r} to join on. {remedy}"
