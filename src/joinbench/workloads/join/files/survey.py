"""Check the user's files before anything starts, and describe them for the workers."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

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


class _Faults(list[str]):
    def add(self, key: str, *faults: str) -> None:
        self.extend(f"workload.files.{key}: {fault}" for fault in faults)

    @contextmanager
    def under(self, key: str) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.add(key, *error.args)


def survey(
    left: str, right: str, keys: Sequence[str], settings: Mapping[str, Any] | None = None
) -> Files:
    """Raises `BadInput` with every fault found. `settings` are the spec's `workload.files`."""
    faults = _Faults()
    tables: _Tables = {}
    for side, location in zip(SIDES, (left, right), strict=True):
        given = (settings or {}).get(f"{side}_format", {})
        options = FormatOptions(f"workload.files.{side}_format", **given)
        with faults.under(side):
            tables[side] = Scanner(location, keys, options)
    faults.add("keys", *_name_faults(tables, keys))
    fields = _infer_types(tables, keys, faults)
    if faults:
        raise BadInput(*faults)
    files = Files(
        left=_table(tables["left"], fields),
        right=_table(tables["right"], fields),
        on=tuple(keys),
        notes=tuple(
            f"workload.files.{side}: {note}"
            for side in SIDES
            for note in notes_on(tables[side], tables[_OTHER[side]], fields)
        ),
    )
    try:
        return with_counts(files)
    except pa.ArrowInvalid as error:
        types = ", ".join(f"{key!r} as {field.type}" for key, field in fields.items())
        raise BadInput(
            f"workload.files.keys: a value does not fit the type that both tables must share "
            f"({types}): {error}. Store the key with one type in both."
        ) from error


def _infer_types(tables: _Tables, keys: Sequence[str], faults: _Faults) -> dict[str, pa.Field]:
    """Scan the tables, and give each key the field that it has in both."""
    shared = [k for k in dict.fromkeys(keys) if sum(k in t.profiles for t in tables.values()) == 2]
    # Parquet's footers are enough to refuse most pairs of types.
    declared = [
        k for k in shared if all(t.profiles[k].declared is not None for t in tables.values())
    ]
    early = _key_fields(tables, declared, faults)
    shared = [key for key in shared if key in early or key not in declared]

    had_faults = bool(faults)
    ambiguities: dict[Side, list[Ambiguity]] = {}
    for side, table in tables.items():
        if not had_faults or sum(table.listing.sizes_bytes.values()) <= QUICK_SCAN_BYTES:
            with faults.under(side):
                table.scan()
                ambiguities[side] = table.ambiguities

    fields, refused = {}, set()
    if len(ambiguities) == 2:
        for side, table in tables.items():
            own, other = table.profiles, tables[_OTHER[side]].profiles
            ambiguities[side] = [
                *resolve_by_other_table(table.ambiguities, own, other, table.options)
            ]
        unread = {a.column for each in ambiguities.values() for a in each if a.is_of_notation}
        fields = _key_fields(tables, [key for key in shared if key not in unread], faults)
        refused = {*shared} - unread - fields.keys()
    for side, found in ambiguities.items():
        for each in found[:MOST_LISTED]:
            if each.column not in refused:
                faults.add("keys" if each.column in keys else side, _question(each, tables[side]))
    return fields


def _question(ambiguity: Ambiguity, table: Scanner) -> str:
    name, value = ambiguity.column, ambiguity.value
    or_text = f", or keep the column as written by adding it to {table.options.section}.text"
    return (
        f"{table.place_of(name, value)}: {value[:60]!r} in {name!r} {ambiguity.question}"
        f"{or_text * (value == value.strip())}."
    )


def _name_faults(tables: _Tables, keys: Sequence[str]) -> Iterator[str]:
    for side, table in tables.items():
        for key in dict.fromkeys(keys):
            if key not in table.profiles:
                yield f"the {side} table has no column {key!r}.{''.join(_hints(key, table))}"
    yield from (f"{key!r} is named twice." for key, count in Counter(keys).items() if count > 1)
    if not keys:
        yield "name at least one column to join on."
    if len(tables) == 2:
        left, right = (pd.DataFrame(columns=[*{*t.profiles, *keys}]) for t in tables.values())
        names = Counter(c.name for c in result_columns(left, right, [*{*keys}]))
        if twice := sorted(name for name, count in names.items() if count > 1):
            yield (
                f"the result would have two columns named {quoted(twice)}, because a column that "
                "both tables have and that is no key gains _x and _y. Rename one, or join on it."
            )


def _hints(missing_key: str, table: Scanner) -> Iterator[str]:
    columns = [name for name in table.profiles if not name.startswith(UNNAMED)]
    by_case, section = {name.casefold(): name for name in columns}, table.options.section
    for nearest in get_close_matches(missing_key.casefold(), by_case, n=1, cutoff=0):
        yield f" The nearest is {by_case[nearest][:80]!r}, of {quoted(columns)}."
    if table.csv_files and not table.options.names:
        yield f" If the files have no header, name their columns in {section}.names."
        if len(columns) == 1 and " " in columns[0]:
            yield f" If spaces separate their cells, set {section}.separator to space."


def _key_fields(tables: _Tables, keys: Collection[str], faults: _Faults) -> dict[str, pa.Field]:
    """Those of the keys that can be compared. Each of the others is a fault."""
    fields = {}
    for key in keys:
        profiles = [tables[side].profiles[key] for side in SIDES]
        try:
            fields[key] = _field(key, common_type(key, *profiles), profiles)
        except BadInput as error:
            odd = ((table, table.profiles[key].odd_value) for table in tables.values())
            places = "".join(f" See {table.place_of(key, value)}." for table, value in odd if value)
            faults.add("keys", f"{error}{places}")
    return fields


def _field(name: str, kind: pa.DataType, profiles: Sequence[Profile]) -> pa.Field:
    holds_nulls = any(profile.holds_nulls(kind) for profile in profiles)
    keeps_nan = pa.types.is_floating(kind) and holds_nulls and any(p.has_nans for p in profiles)
    return pa.field(name, kind, holds_nulls, {KEEPS_NAN: ""} if keeps_nan else None)


def _table(table: Scanner, keys: dict[str, pa.Field]) -> Table:
    files, fields, memory_bytes = tuple(table.files.values()), [], 0
    rows = sum(file.rows for file in files)
    for name, profile in table.profiles.items():
        kind = TEXT if profile.type == pa.null() else profile.type
        field = keys.get(name, _field(name, kind, [profile]))
        field = field.with_metadata((field.metadata or {}) | profile.parse_hints)
        kind, is_masked = field.type, pa.types.is_integer(field.type) or field.type == pa.bool_()
        if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
            memory_bytes += rows * (max(kind.bit_width // 8, 1) + (is_masked and field.nullable))
        else:
            memory_bytes += profile.size_bytes
        fields.append(field if is_masked else field.with_nullable(True))
    return Table(table.listing.location, files, pa.schema(fields), memory_bytes)
