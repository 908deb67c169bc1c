"""Check the user's files before anything starts, and describe them for the workers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import pandas as pd
import pyarrow as pa

from joinbench.common.errors import BadInput
from joinbench.workloads.answer import SIDES, Side, result_columns
from joinbench.workloads.join.files.columns import MOST_LISTED, listed
from joinbench.workloads.join.files.dataset import Files, Table, encode_schema
from joinbench.workloads.join.files.keys import common_type
from joinbench.workloads.join.files.oracle import with_counts
from joinbench.workloads.join.files.outline import Outline, outline
from joinbench.workloads.join.files.parts import UNNAMED, CsvPart
from joinbench.workloads.join.files.profile import Profile
from joinbench.workloads.join.files.remarks import asked, open_doubts, warnings_for
from joinbench.workloads.join.files.scratch import Scratch, scratch
from joinbench.workloads.join.files.stated import Stated
from joinbench.workloads.join.files.values import KEEPS_NAN, TEXT

QUICK_SCAN_BYTES = 16 * 2**20
"""Tables up to this size are scanned even after a fault, so that all faults come at once."""


class _Faults(list[str]):
    @contextmanager
    def under(self, key: str) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.extend(f"workload.files.{key}: {fault}" for fault in error.args)


def survey(
    left: str, right: str, keys: Sequence[str], settings: Mapping[str, Any] | None = None
) -> Files:
    """Raises `BadInput` with every fault found. `settings` are the spec's `workload.files`."""
    with scratch() as work:
        return _survey((left, right), keys, settings or {}, work)


def _survey(
    locations: Sequence[str], keys: Sequence[str], settings: Mapping[str, Any], work: Scratch
) -> Files:
    faults = _Faults()
    tables: dict[Side, Outline] = {}
    for side, location in zip(SIDES, locations, strict=True):
        stated = Stated(f"workload.files.{side}_format", **settings.get(f"{side}_format", {}))
        with faults.under(side):
            tables[side] = outline(location, keys, stated, work)
    with faults.under("keys"):
        _check_names(tables, keys)
    shared = [k for k in dict.fromkeys(keys) if sum(k in t.profiles for t in tables.values()) == 2]
    declared = [k for k in shared if all(t.profiles[k].stored is not None for t in tables.values())]
    # Parquet's footers are enough to refuse most pairs of types.
    early = _key_fields(tables, declared, faults)
    shared = [key for key in shared if key in early or key not in declared]

    had_faults, scanned = bool(faults), 0
    for side, table in tables.items():
        if not had_faults or sum(table.found.sizes_bytes.values()) <= QUICK_SCAN_BYTES:
            with faults.under(side):
                table.scan()
                scanned += 1
    doubts = {
        side: list(open_doubts(table, tables, scanned == 2)) for side, table in tables.items()
    }
    open_keys = {d.column for each in doubts.values() for d in each if d.is_of_spelling}
    shared = [key for key in shared if key not in open_keys]
    fields = _key_fields(tables, shared, faults) if scanned == 2 else {}
    refused = set(shared) - fields.keys() if scanned == 2 else set()
    for side, table in tables.items():
        faults += (
            f"workload.files.{'keys' if doubt.column in keys else side}: {asked(doubt, table)}"
            for doubt in doubts[side][:MOST_LISTED]
            if doubt.column not in refused
        )
    if faults:
        raise BadInput(*faults)

    files = Files(
        left=_table(tables["left"], fields),
        right=_table(tables["right"], fields),
        on=tuple(keys),
        notes=tuple(
            f"workload.files.{side}: {note}"
            for side, other in zip(SIDES, SIDES[::-1], strict=True)
            for note in warnings_for(tables[side], tables[other], fields)
        ),
    )
    try:
        return with_counts(files, work)
    except pa.ArrowInvalid as error:
        types = ", ".join(f"{key!r} as {field.type}" for key, field in fields.items())
        raise BadInput(
            f"workload.files.keys: a value does not fit the type that both tables must share "
            f"({types}): {error}. Store the key with one type in both."
        ) from error


def _check_names(tables: dict[Side, Outline], keys: Sequence[str]) -> None:
    faults = [f"{key!r} is named twice." for key, count in Counter(keys).items() if count > 1]
    if not keys:
        faults.append("name at least one column to join on.")
    missing = [
        _missing(key, side, table)
        for side, table in tables.items()
        for key in dict.fromkeys(keys)
        if key not in table.profiles
    ]
    if len(tables) == 2:
        left, right = (pd.DataFrame(columns=[*{*t.profiles, *keys}]) for t in tables.values())
        names = Counter(c.name for c in result_columns(left, right, [*{*keys}]))
        if twice := sorted(name for name, count in names.items() if count > 1):
            faults.append(
                f"the result would have two columns named {listed(twice)}, because a column that "
                "both tables have and that is no key gains _x and _y. Rename one, or join on it."
            )
    if missing or faults:
        raise BadInput(*missing, *faults)


def _missing(key: str, side: Side, table: Outline) -> str:
    columns = [name for name in table.profiles if not name.startswith(UNNAMED)]
    by_case = {name.casefold(): name for name in columns}
    nearest = get_close_matches(key.casefold(), by_case, n=1, cutoff=0)
    hint = f" The nearest is {by_case[nearest[0]][:80]!r}, of {listed(columns)}." if nearest else ""
    if isinstance(table.parts[0], CsvPart) and not table.stated.names:
        section = table.stated.section
        hint += f" If the files have no header, name their columns in {section}.names."
        if len(columns) == 1 and " " in columns[0]:
            hint += f" If spaces separate their cells, set {section}.separator to space."
    return f"the {side} table has no column {key!r}.{hint}"


def _key_fields(
    tables: dict[Side, Outline], keys: Sequence[str], faults: _Faults
) -> dict[str, pa.Field]:
    fields = {}
    for key in keys:
        profiles = [tables[side].profiles[key] for side in SIDES]
        try:
            fields[key] = _field(key, common_type(key, *profiles), profiles)
        except BadInput as error:
            odd = ((table, table.profiles[key].oddity) for table in tables.values())
            places = "".join(f" See {table.place_of(key, value)}." for table, value in odd if value)
            faults.append(f"workload.files.keys: {error.args[0]}{places}")
    return fields


def _field(name: str, kind: pa.DataType, profiles: Sequence[Profile]) -> pa.Field:
    holds_nulls = any(profile.holds_nulls(kind) for profile in profiles)
    keeps_nan = pa.types.is_floating(kind) and holds_nulls and any(p.has_nans for p in profiles)
    return pa.field(name, kind, holds_nulls, {KEEPS_NAN: ""} if keeps_nan else None)


def _table(table: Outline, keys: dict[str, pa.Field]) -> Table:
    rows, fields, memory_bytes = sum(part.rows for part in table.parts), [], 0
    for name, profile in table.profiles.items():
        kind = TEXT if profile.type == pa.null() else profile.type
        field = keys.get(name, _field(name, kind, [profile]))
        field = field.with_metadata((field.metadata or {}) | profile.spelling)
        kind, is_masked = field.type, pa.types.is_integer(field.type) or field.type == pa.bool_()
        if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
            memory_bytes += rows * (max(kind.bit_width // 8, 1) + (is_masked and field.nullable))
        else:
            memory_bytes += profile.size_bytes
        fields.append(field if is_masked else field.with_nullable(True))
    return Table(
        location=table.found.location,
        parts=tuple(table.parts),
        encoded_schema=encode_schema(pa.schema(fields)),
        memory_bytes=memory_bytes,
    )
