"""Seeded pairs of tables, with every way to ask for their merge."""

import warnings

import numpy as np
import pandas as pd

from tests.accelerator.support import rows_of

KEY_TYPES = ("int64", "int32", "float64", "str", "Int64", "datetime64[s]", "category")
PAIRING_HOWS = ("inner", "left", "right", "outer")
LABELS = ["a", "b", "c"]


def _keys(random, dtype, rows):
    numbers = pd.Series(random.integers(0, 6, rows))
    if dtype == "category":
        return numbers.astype(str).astype(pd.CategoricalDtype(list("543210")))
    keys = numbers.astype(dtype)
    return keys if dtype.startswith("int") else keys.mask(numbers == 0)


def drawn(seed, hows):
    """Two tables, and the arguments to merge them by."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    how, types = pick(*hows), [pick(*KEY_TYPES) for _ in range(pick(1, 1, 2))]
    shared_names, tables, options = pick(True, False), [], {"how": how}
    for side in ("left", "right"):
        rows = int(random.integers(1, 14))
        names = [("k" if shared_names else side[0]) + str(n) for n in range(len(types))]
        keys = {name: _keys(random, dtype, rows) for name, dtype in zip(names, types, strict=True)}
        payloads = {
            name: pd.Series(random.integers(0, 99, rows)).astype(pick("int64", "float64", "str"))
            for name in random.permutation(LABELS)[: pick(1, 2)].tolist()
        }
        columns = keys | payloads
        table = pd.DataFrame(
            {name: columns[name] for name in random.permutation(list(columns)).tolist()}
        )
        table.index = pd.Index(random.integers(0, 50, rows), name=pick(None, f"{side}_row"))
        form = "columns" if how == "cross" else pick("columns", "columns", "index", "levels")
        if form != "columns":
            # pandas takes a null in an index of several levels for the level's last value.
            table = table.dropna(subset=names) if names[1:] else table
            table = table.set_index(names if form == "index" else names[:1])
        if form == "index":
            options[f"{side}_index"] = True
        elif how != "cross":
            options[f"{side}_on"] = names if names[1:] else pick(names, names[0])
        tables.append(table)
    if "left_index" in options and "right_index" in options and types[1:]:
        tables[1].index.names = tables[0].index.names
    if shared_names and "left_on" in options and "right_on" in options and pick(True, False):
        options["on"] = options.pop("left_on")
        del options["right_on"]
    options |= pick({}, {}, {"suffixes": ("", "_r")}, {"suffixes": ["_l", None]})
    options |= pick({}, {}, {"indicator": True}, {"indicator": "origin"})
    if not all(map(len, tables)) or _trips_pandas(tables, options):
        return drawn(seed + 10**6, hows)
    return *tables, options


def _trips_pandas(tables, options):
    """Where keys meet an index, and a row of that index has no partner, pandas has two faults.

    It gives the row another's label if the index has several levels. And if a key is a level, that
    becomes a column, so that the result's columns depend on its rows.
    """
    for named, side, other in ((0, "left", "right"), (1, "right", "left")):
        keys = options.get(f"{side}_on")
        if keys and f"{other}_index" in options and options["how"].startswith((other, "outer")):
            names = keys if isinstance(keys, list) else [keys]
            return len(names) > 1 or names[0] not in tables[named].columns
    return False


def in_pandas(left, right, **options):
    with warnings.catch_warnings(action="ignore"):
        return pd.merge(left, right, **options)


def has_index(options, expected):
    """Whether the result's index means anything."""
    return "left_index" in options or "right_index" in options or expected.index.name is not None


def with_index(frame):
    levels = {f"level {n}": frame.index.get_level_values(n) for n in range(frame.index.nlevels)}
    return frame.reset_index(drop=True).assign(**levels)


def rows_in(frames, is_indexed):
    return rows_of(*(map(with_index, frames) if is_indexed else frames))
