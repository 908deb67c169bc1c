"""One set of columns from files that differ in their names' spelling, order, width or number."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from joinbench.common.delimited import folded
from joinbench.common.errors import BadInput
from joinbench.common.words import listed
from joinbench.workloads.join.files.table_file import UNNAMED, TableFile

MOST_LISTED = 10
_REMEDY = "The files of a table must agree: choose those that do with a glob."

Columns = dict[str, pa.DataType | None]
"""Each with the type that Parquet declares, or None if it comes as text."""
Opened = tuple[TableFile, Columns]


def quoted(names: Iterable[str]) -> str:
    # A long path is told by its end.
    short = (name if len(name) <= 80 else f"{name[:27]}...{name[-50:]}" for name in names)
    return listed(map(repr, short), MOST_LISTED)


def match_names(files: Sequence[Opened], keys: Sequence[str]) -> list[Opened]:
    """Spell each name as the key or the first file does, where only one column can be meant."""
    known, result = dict.fromkeys(keys), []
    for file, in_file in files:
        absent = [name for name in known if name not in in_file]
        wanted, given = (Counter(map(folded, names)) for names in (absent, in_file))
        meant = {folded(n): n for n in absent if wanted[folded(n)] == given[folded(n)] == 1}
        renamed = {n: meant[folded(n)] for n in in_file if n not in known and folded(n) in meant}
        columns = {renamed.get(name, name): kind for name, kind in in_file.items()}
        result.append((replace(file, renamed=renamed), columns))
        known |= dict.fromkeys(columns)
    return result


def unify(files: Sequence[Opened], keys: Sequence[str]) -> Columns:
    """Files may lack columns that the widest has, and hold types of which one holds the other."""
    widest, every = max(files, key=lambda file: len(named(file[1])))
    columns: Columns = {}
    first: dict[str, TableFile] = {}
    for file, in_file in files:
        if type(file) is not type(widest):
            raise BadInput(
                f"one of {widest.path} and {file.path} is Parquet, and one is not. {_REMEDY}"
            )
        # Columns are added to a table as it ages. One in place of another may be one renamed.
        odd = named(in_file) ^ named(every)
        if odd & named(in_file) or odd.intersection(keys):
            raise BadInput(
                f"only one of {widest.path} and {file.path} has {quoted(sorted(odd))}. {_REMEDY}"
            )
        for name, kind in in_file.items():
            so_far, since = columns.setdefault(name, kind), first.setdefault(name, file)
            if kind != so_far:
                columns[name] = _widest(so_far, kind)
                if columns[name] is None:
                    raise BadInput(
                        f"{name!r} is {_described(kind)} in {file.path}, but {_described(so_far)} "
                        f"in the files from {since.path} on. {_REMEDY}"
                    )
    return columns


def named(columns: Columns) -> set[str]:
    return {name for name in columns if not name.startswith(UNNAMED)}


def _widest(one: pa.DataType | None, other: pa.DataType | None) -> pa.DataType | None:
    if one is None or other is None:
        return None
    schemas = [pa.schema([("column", kind)]) for kind in (one, other)]
    try:
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None
    # Arrow checks every other cast that it proposes, but rounds a decimal to a float unasked.
    decimals = [str(each).count("decimal") for each in (one, other, kind)]
    return None if max(decimals) > decimals[-1] else kind


def _described(kind: pa.DataType | None) -> str:
    return "a folder's name" if kind is None else str(kind).replace("large_", "")
