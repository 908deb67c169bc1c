"""Check the user's files before anything starts, and describe them for the workers."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from joinbench.common.errors import BadInput
from joinbench.workloads.answer import SIDES, Side, result_columns
from joinbench.workloads.join.files.casts import KEEPS_NAN, TEXT
from joinbench.workloads.join.files.columns import MOST_LISTED, quoted
from joinbench.workloads.join.files.dataset import Files, Table
from joinbench.workloads.join.files.inference.ambiguity import Ambiguity, resolve_by_other_table
from joinbench.workloads.join.files.inference.keys import common_type
from joinbench.workloads.join.files.inference.profile import Profile
from joinbench.workloads.join.files.notes import notes_on
from joinbench.workloads.join.files.options import FormatOptions
from joinbench.workloads.join.files.oracle import with_counts
from joinbench.workloads.join.files.scanner import Scanner
from joinbench.workloads.join.files.table_file import UNNAMED

QUICK_SCAN_BYTES = 16 * 2**20
"""Tables up to this size are scanned even after a fault, so that all faults come at once."""
_OTHER: dict[Side, Side] = {"left": "right", "right": "left"}
_Tables = dict[Side, Scanner]


class _Key(NamedTuple):
    """Its name in each table."""

    left: str
    right: str

    def name_in(self, side: Side) -> str:
        return self.left if side == "left" else self.right

    def profiles(self, tables: _Tables) -> list[Profile]:
        """From those of the tables that have it."""
        found = (table.profiles.get(self.name_in(side)) for side, table in tables.items())
        return list(filter(None, found))

    def __str__(self) -> str:
        return repr(self.left) if self.left == self.right else f"{self.left!r} = {self.right!r}"


class _Faults(list[str]):
    def __init__(self, *, are_keys_paired: bool) -> None:
        self._are_keys_paired = are_keys_paired

    def add_of_keys(self, *faults: str, side: Side = "left") -> None:
        self.add(f"{side}_keys" if self._are_keys_paired else "keys", *faults)

    def add(self, key: str, *faults: str) -> None:
        self.extend(f"workload.files.{key}: {fault}" for fault in faults)

    @contextmanager
    def under(self, key: str) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.add(key, *error.args)


def survey(
    left: str,
    right: str,
    keys: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    right_keys: Sequence[str] = (),
) -> Files:
    """Raises `BadInput` with every fault found. `settings` are the spec's `workload.files`.

    With `right_keys`, `keys` are the left table's. Each table keeps its own names until the end,
    so that messages have them.
    """
    faults = _Faults(are_keys_paired=bool(right_keys))
    pairs = list(map(_Key, keys, right_keys or keys))
    tables: _Tables = {}
    chosen = (settings or {}).get("columns")
    for side, location in zip(SIDES, (left, right), strict=True):
        given = (settings or {}).get(f"{side}_format", {})
        options = FormatOptions(f"workload.files.{side}_format", **given)
        with faults.under(side):
            tables[side] = Scanner(location, [key.name_in(side) for key in pairs], options, chosen)
    for side, table in tables.items():
        faults.add_of_keys(*_missing_keys(side, table), side=side)
    if chosen is not None and len(tables) == 2:
        faults.add("columns", *_missing_columns(chosen, tables))
    faults.add_of_keys(*_name_faults(tables, pairs))
    fields = _infer_types(tables, pairs, faults)
    if faults:
        raise BadInput(*faults)
    key_fields = {
        side: {key.name_in(side): field for key, field in fields.items()} for side in SIDES
    }
    files = Files(
        left=_table(tables["left"], key_fields["left"]),
        right=_table(tables["right"], key_fields["right"]),
        on=tuple(keys),
        notes=tuple(
            f"workload.files.{side}: {note}"
            for side in SIDES
            for note in notes_on(tables[side], _other_keys(tables, side, pairs), key_fields[side])
        ),
    )
    try:
        return with_counts(files)
    except pa.ArrowInvalid as error:
        types = ", ".join(f"{key} as {field.type}" for key, field in fields.items())
        faults.add_of_keys(
            f"a value does not fit the type that both tables must share ({types}): {error}. "
            "Store the key with one type in both."
        )
        raise BadInput(*faults) from error


def _infer_types(tables: _Tables, keys: Sequence[_Key], faults: _Faults) -> dict[_Key, pa.Field]:
    """Scan the tables, and give each key the field that it has in both."""
    present = [key for key in keys if len(key.profiles(tables)) == 2]
    # Parquet's footers are enough to refuse most pairs of types.
    declared = [k for k in present if all(p.declared is not None for p in k.profiles(tables))]
    early = _key_fields(tables, declared, faults)
    shared = [key for key in present if key in early or key not in declared]

    had_faults = bool(faults)
    ambiguities: dict[Side, list[Ambiguity]] = {}
    for side, table in tables.items():
        if not had_faults or sum(table.listing.sizes_bytes.values()) <= QUICK_SCAN_BYTES:
            with faults.under(side):
                table.scan()
                ambiguities[side] = table.ambiguities

    fields, refused = {}, []
    if len(ambiguities) == 2:
        for side, table in tables.items():
            others = _other_keys(tables, side, present)
            ambiguities[side] = [
                *resolve_by_other_table(table.ambiguities, table.profiles, others, table.options)
            ]
        unread = {
            (s, a.column) for s, doubts in ambiguities.items() for a in doubts if a.is_of_notation
        }
        read = [key for key in shared if unread.isdisjoint(zip(SIDES, key, strict=True))]
        fields = _key_fields(tables, read, faults)
        refused = [key for key in read if key not in fields]
    for side, found in ambiguities.items():
        for each in found[:MOST_LISTED]:
            if each.column not in tables[side].keys:
                faults.add(side, _question(each, tables[side]))
            elif each.column not in (key.name_in(side) for key in refused):
                faults.add_of_keys(_question(each, tables[side]), side=side)
    return fields


def _other_keys(tables: _Tables, side: Side, keys: Sequence[_Key]) -> dict[str, Profile]:
    """The other table's profile of each key, by the key's name on this side."""
    other = _OTHER[side]
    return {key.name_in(side): tables[other].profiles[key.name_in(other)] for key in keys}


def _question(ambiguity: Ambiguity, table: Scanner) -> str:
    name, value = ambiguity.column, ambiguity.value
    or_text = f", or keep the column as written by adding it to {table.options.section}.text"
    return (
        f"{table.place_of(name, value)}: {value[:60]!r} in {name!r} {ambiguity.question}"
        f"{or_text * (value == value.strip())}."
    )


def _missing_keys(side: Side, table: Scanner) -> Iterator[str]:
    for key in table.keys:
        if key not in table.profiles:
            yield f"the {side} table has no column {key!r}.{''.join(_hints(key, table))}"


def _missing_columns(chosen: Sequence[str], tables: _Tables) -> Iterator[str]:
    known = {name.casefold(): name for table in tables.values() for name in table.names}
    for name in chosen:
        if not any(name in table.profiles for table in tables.values()):
            (nearest,) = get_close_matches(name.casefold(), known, n=1, cutoff=0)
            yield f"neither table has a column {name!r}. The nearest is {known[nearest][:80]!r}."


def _name_faults(tables: _Tables, keys: Sequence[_Key]) -> Iterator[str]:
    if len(tables) < 2:
        return
    joined = {key.right: key.left for key in keys}
    names = _loaded_names(tables["right"].profiles, joined)
    loaded = Counter(names.values())
    for name in sorted(names.keys() - joined.keys()):
        if names[name] != name and (
            loaded[names[name]] > 1 or names[name] in tables["left"].profiles
        ):
            yield (
                f"the right table's {name!r} is named as a left key is, and so would become "
                f"{names[name]!r}, which is another column's name. Rename one."
            )
    on = list(joined.values())
    left, right = (
        pd.DataFrame(columns=[*{*names, *on}]) for names in (tables["left"].profiles, loaded)
    )
    result = Counter(column.name for column in result_columns(left, right, on))
    if twice := sorted(name for name, count in result.items() if count > 1):
        yield (
            f"the result would have two columns named {quoted(twice)}, because a column that "
            "both tables have and that is no key gains _x and _y. Rename one, or join on it."
        )


def _loaded_names(columns: Collection[str], keys: Mapping[str, str]) -> dict[str, str]:
    """Keys take the left table's names, which `keys` gives, so that engines see one set of them."""
    taken = {name: f"{name}_y" for name in keys.values()}
    return {name: keys.get(name, taken.get(name, name)) for name in columns}


def _hints(missing_key: str, table: Scanner) -> Iterator[str]:
    columns = [name for name in table.names if not name.startswith(UNNAMED)]
    by_case, section = {name.casefold(): name for name in columns}, table.options.section
    for nearest in get_close_matches(missing_key.casefold(), by_case, n=1, cutoff=0):
        yield f" The nearest is {by_case[nearest][:80]!r}, of {quoted(columns)}."
    if table.csv_files and not table.options.names:
        yield f" If the files have no header, name their columns in {section}.names."
        if len(columns) == 1 and " " in columns[0]:
            yield f" If spaces separate their cells, set {section}.separator to space."


def _key_fields(tables: _Tables, keys: Collection[_Key], faults: _Faults) -> dict[_Key, pa.Field]:
    """Those of the keys that can be compared. Each of the others is a fault."""
    fields = {}
    for key in keys:
        profiles = key.profiles(tables)
        try:
            fields[key] = _field(key.left, common_type(str(key), *profiles), profiles)
        except BadInput as error:
            places = (
                f" See {table.place_of(name, profile.odd_value)}."
                for table, name, profile in zip(tables.values(), key, profiles, strict=True)
                if profile.odd_value
            )
            faults.add_of_keys(f"{error}{''.join(places)}")
    return fields


def _field(name: str, kind: pa.DataType, profiles: Sequence[Profile]) -> pa.Field:
    holds_nulls = any(profile.holds_nulls(kind) for profile in profiles)
    keeps_nan = pa.types.is_floating(kind) and holds_nulls and any(p.has_nans for p in profiles)
    return pa.field(name, kind, holds_nulls, {KEEPS_NAN: ""} if keeps_nan else None)


def _table(table: Scanner, keys: dict[str, pa.Field]) -> Table:
    files, fields, memory_bytes = tuple(table.files.values()), [], 0
    rows = sum(file.rows for file in files)
    names = _loaded_names(table.profiles, {name: field.name for name, field in keys.items()})
    for name, profile in table.profiles.items():
        kind = TEXT if profile.type == pa.null() else profile.type
        field = keys.get(name, _field(names[name], kind, [profile]))
        field = field.with_metadata((field.metadata or {}) | profile.parse_hints)
        kind, is_masked = field.type, pa.types.is_integer(field.type) or field.type == pa.bool_()
        if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
            memory_bytes += rows * (max(kind.bit_width // 8, 1) + (is_masked and field.nullable))
        else:
            memory_bytes += profile.size_bytes
        fields.append(field if is_masked else field.with_nullable(True))
    sources = {loaded: name for name, loaded in names.items()}
    return Table(table.listing.location, files, pa.schema(fields), memory_bytes, sources)
