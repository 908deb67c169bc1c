"""A merge in the join's own terms: its keys, and where each column of its result comes from.

The rules for names, order and the index are those of ``pandas.merge``. Types are left to `schema`.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

How = Literal["inner", "left", "right", "outer", "left_anti", "right_anti", "leftsemi", "cross"]
LEFT, RIGHT = SIDES = (0, 1)
SIDE_NAMES = ("left", "right")


@dataclass(frozen=True)
class Level:
    """One of an index, where a column's name could be."""

    position: int

    def __repr__(self) -> str:
        return f"<level {self.position} of the index>"


@dataclass(frozen=True)
class Constant:
    """The key of a cross join, which is the same in every row."""


@dataclass(frozen=True)
class Selected:
    """A column of the result, or a `Level` of its index."""

    name: Hashable
    sources: tuple[tuple[int, Hashable], ...]
    """Sides and their columns. A second serves rows that lack the first. The indicator has none."""


@dataclass(frozen=True)
class Query:
    how: str
    keys: tuple[tuple[Hashable, Hashable], ...]
    selected: tuple[Selected, ...]
    index_names: tuple[Hashable, ...] = ()
    """Empty if the result's rows are only numbered."""
    title: Hashable = None
    """The name of the columns' own index."""
    unique: tuple[bool, bool] = (False, False)
    """Whether each side is refused if it repeats a key."""
    joins_indexes: bool = False
    """Both whole, and not by the names of their levels."""
    replaces_dask: bool = False
    """Then it refuses nothing that Dask's merge would carry out."""
    kept_index: tuple[int, Hashable] | None = None
    """Where one of Dask's merges keeps all rows of an index that meets a column: its side and name.

    They keep their labels too, in a partition that has no rows of the other table.
    """

    @property
    def keeps(self) -> tuple[bool, bool]:
        """Whether each side's unmatched rows have to be found."""
        return self.how.startswith(("left", "outer")), self.how.startswith(("right", "outer"))

    @property
    def is_semi(self) -> bool:
        return self.how == "leftsemi"

    @property
    def gives_pairs(self) -> bool:
        """If not, it gives some of the rows of one side."""
        return not self.is_semi and not self.how.endswith("anti")

    @property
    def columns(self) -> list[Hashable]:
        return [column.name for column in self.selected if not isinstance(column.name, Level)]

    def narrowed(self, columns: Collection[Hashable]) -> Self:
        """With the index, and as few other columns as it takes."""
        # A frame with no columns could not carry its length through `concat`.
        wanted = set(columns) or set(self.columns[:1])
        kept = (
            column
            for column in self.selected
            if column.name in wanted or isinstance(column.name, Level)
        )
        return replace(self, selected=tuple(kept))


def query_of(
    metas: Sequence[Any],
    how: str,
    on: Sequence[Sequence[Hashable] | None],
    suffixes: Sequence[str | None] = ("_x", "_y"),
    indicator: bool | str = False,
) -> Query:
    """Of arguments that pandas accepts. `on` names each side's keys, or is None for its index."""
    titles = [meta.columns.name for meta in metas]
    title = titles[LEFT] if titles[LEFT] == titles[RIGHT] else None
    joins_indexes = on[LEFT] is None and on[RIGHT] is None
    query = Query(how, tuple(_keys(metas, on)), (), title=title, joins_indexes=joins_indexes)
    # As pandas pairs them: None stands for a level, and two whole indexes have no pairs.
    count = 0 if joins_indexes else len(query.keys)
    names = list(zip(*(given or [None] * count for given in on), strict=True))
    if query.is_semi:
        columns = [Selected(name, ((LEFT, name),)) for name in metas[LEFT].columns]
        is_indexed = on[RIGHT] is None or any(isinstance(key, Level) for key, _ in query.keys)
        index = _levels(metas[LEFT], LEFT) if is_indexed else []
    else:
        columns, index = _columns(metas, names, suffixes), _index(metas, query, on)
    if indicator:
        columns.append(Selected("_merge" if indicator is True else indicator, ()))
    if not query.is_semi and how != "cross":
        _fill_keys(query, names, columns, index)
    selected = (*columns, *(replace(level, name=Level(at)) for at, level in enumerate(index)))
    return replace(query, selected=selected, index_names=tuple(level.name for level in index))


def _keys(
    metas: Sequence[Any], on: Sequence[Sequence[Hashable] | None]
) -> Iterator[tuple[Hashable, Hashable]]:
    levels = [list(meta.index.names) for meta in metas]
    if on[LEFT] is None and on[RIGHT] is None and levels[LEFT] != levels[RIGHT]:
        shared = [name for name in levels[LEFT] if name is not None and name in levels[RIGHT]]
        if max(map(len, levels)) > 1:
            for name in shared:
                yield Level(levels[LEFT].index(name)), Level(levels[RIGHT].index(name))
            return

    def sources(side: int) -> list[Hashable]:
        if (names := on[side]) is None:
            return list(map(Level, range(len(levels[side]))))
        is_level = [name not in metas[side].columns and name in levels[side] for name in names]
        return [
            Level(levels[side].index(name)) if names_level else name
            for name, names_level in zip(names, is_level, strict=True)
        ]

    yield from zip(sources(LEFT), sources(RIGHT), strict=True)


def _columns(
    metas: Sequence[Any], names: list[tuple[Hashable, ...]], suffixes: Sequence[str | None]
) -> list[Selected]:
    dropped = {right for left, right in names if left == right}
    kept = list(metas[LEFT].columns), [name for name in metas[RIGHT].columns if name not in dropped]
    shared = set(kept[LEFT]) & set(kept[RIGHT])
    return [
        Selected(
            f"{name}{suffixes[side]}" if name in shared and suffixes[side] is not None else name,
            ((side, name),),
        )
        for side in SIDES
        for name in kept[side]
    ]


def _levels(meta: Any, side: int) -> list[Selected]:
    return [Selected(name, ((side, Level(at)),)) for at, name in enumerate(meta.index.names)]


def _index(
    metas: Sequence[Any], query: Query, on: Sequence[Sequence[Hashable] | None]
) -> list[Selected]:
    """By the names of its levels. A join of columns to an index keeps the columns' own index."""
    named = [side for side in SIDES if on[side] is not None]
    if named:
        return [] if named[1:] else _levels(metas[named[0]], named[0])
    levels = [_levels(meta, side) for side, meta in enumerate(metas)]
    first = RIGHT if query.keeps == (False, True) else LEFT
    if len(levels[first]) == 1 < len(levels[1 - first]):
        first = 1 - first
    partners = {key[first]: key[1 - first] for key in query.keys}
    index = [
        replace(selected, sources=(*selected.sources, (1 - first, partners[level])))
        if (level := Level(at)) in partners
        else selected
        for at, selected in enumerate(levels[first])
    ]
    others = enumerate(levels[1 - first])
    return index + [selected for at, selected in others if Level(at) not in partners.values()]


def _fill_keys(
    query: Query, names: list[tuple[Hashable, ...]], columns: list[Selected], index: list[Selected]
) -> None:
    """Let each key that the result shows once take its values from either side."""
    restored = []
    for number, ((left, right), key) in enumerate(zip(names, query.keys, strict=False)):
        if isinstance(left, str) and isinstance(right, str) and left != right:
            continue
        name, both = right if left is None else left, tuple(enumerate(key))
        if places := [at for at, column in enumerate(columns) if column.name == name]:
            side, source = columns[places[0]].sources[0]
            columns[places[0]] = Selected(name, ((side, source), both[1 - side]))
        elif places := [at for at, level in enumerate(index) if level.name == name]:
            index[places[0]] = Selected(name, both)
        else:
            columns.insert(number, Selected(name or f"key_{number}", both))
            if left == right and all(isinstance(source, Level) for source in key):
                restored.append(columns[number])
    for key_column in restored:
        columns.remove(key_column)
        index.append(key_column)
