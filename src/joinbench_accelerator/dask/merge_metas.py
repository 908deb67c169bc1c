"""The empty frames by which Dask knows a merge, as its optimiser drops columns."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from joinbench_accelerator.dask.tables import Table


class NarrowedMetas:
    """They are cut from the first, since to have pandas merge again takes ten times as long."""

    def __init__(self, arguments: dict[str, Any], metas: Sequence[Any], meta: Any) -> None:
        keys = (arguments[name] for name in ("left_on", "right_on"))
        self._keys = [on if isinstance(on, list) else [on] for on in keys]
        self._suffixes, self._meta = arguments["suffixes"], meta
        self._known: dict[Any, Any] = {}
        self._positions: dict[tuple[int, str], int] = {}
        labels = [table.columns.tolist() for table in metas]
        is_plain = all(type(label) is str for side in labels for label in side) and all(
            isinstance(key, str) and key in side
            for keys, side in zip(self._keys, labels, strict=True)
            for key in keys
        )
        if is_plain and not arguments["indicator"]:
            labelled = self._labelled(*labels)
            if list(labelled.values()) == meta.columns.tolist():
                self._positions = {source: position for position, source in enumerate(labelled)}

    def _labelled(self, left: Sequence[str], right: Sequence[str]) -> dict[tuple[int, str], str]:
        shared = {one for one, other in zip(*self._keys, strict=True) if one == other}
        sides = left, [label for label in right if label not in shared]
        repeated = set(sides[0]) & set(sides[1])
        return {
            (side, label): label + (self._suffixes[side] or "") if label in repeated else label
            for side, labels in enumerate(sides)
            for label in labels
        }

    def of(self, left: Table, right: Table) -> Any:
        """None where pandas must be asked."""
        if not self._positions:
            return None
        if (key := tuple(tuple(table._meta.columns) for table in (left, right))) not in self._known:
            labelled = self._labelled(*key)
            has_keys = all(set(on) <= set(side) for on, side in zip(self._keys, key, strict=True))
            is_unique = len(set(labelled.values())) == len(labelled)
            if not has_keys or not is_unique or not labelled.keys() <= self._positions.keys():
                return None
            narrowed = self._meta.take([self._positions[source] for source in labelled], axis=1)
            narrowed.columns = pd.Index(
                list(labelled.values()), self._meta.columns.dtype, name=self._meta.columns.name
            )
            self._known[key] = narrowed
        return self._known[key]
