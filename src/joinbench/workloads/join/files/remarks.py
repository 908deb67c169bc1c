"""What the survey asks the user about a table, and what it warns of, given the other table."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from joinbench.workloads.answer import Side
from joinbench.workloads.join.files.columns import listed
from joinbench.workloads.join.files.doubts import Doubt
from joinbench.workloads.join.files.outline import Outline
from joinbench.workloads.join.files.values import TEXT


def open_doubts(table: Outline, tables: dict[Side, Outline], are_scanned: bool) -> Iterator[Doubt]:
    """Those that remain once the other table's keys have had their say."""
    other = next((t.profiles for t in tables.values() if t is not table and are_scanned), {})
    for doubt in table.doubts:
        own, theirs = table.profiles[doubt.column], other.get(doubt.column)
        is_text = own.is_key and theirs and theirs.stored == TEXT and own.forms <= theirs.forms
        if not (is_text and doubt.is_of_spelling):
            yield doubt
    section = table.stated.section
    for name, own in table.profiles.items():
        if not own.is_key or not (theirs := other.get(name)):
            continue
        if own.trimmed and theirs.spaced and own.type == TEXT and not table.stated.spaces:
            question = f"has spaces around it, as {theirs.spaced[:60]!r} has in the other table"
            yield Doubt(name, own.trimmed, f"{question}. Set {section}.spaces to keep or trim")
        if own.is_mark_assumed and pa.types.is_integer(theirs.type):
            value = own.examples["1.234"]
            question = f"is joined to integers. The point in {value} may separate thousands"
            yield Doubt(name, value, f"{question}. Set {section}.decimal to point or comma")


def asked(doubt: Doubt, table: Outline) -> str:
    name, value = doubt.column, doubt.value
    or_text = f", or keep the column as written by adding it to {table.stated.section}.text"
    return (
        f"{table.place_of(name, value)}: {value[:60]!r} in {name!r} {doubt.question}"
        f"{or_text * (value == value.strip())}."
    )


def warnings_for(table: Outline, other: Outline, keys: Mapping[str, pa.Field]) -> Iterator[str]:
    if table.found.left_out:
        yield f"left out {listed(table.found.left_out)}: not named as Parquet or CSV."
    if table.partial:
        yield f"some files lack {listed(table.partial)}, which is null in their rows."
    for name in (name for name, field in keys.items() if field.type == TEXT):
        own, theirs = table.profiles[name], other.profiles[name]
        if own.trimmed and not table.stated.spaces:
            yield (
                f"keys such as {own.trimmed[:60]!r} in {name!r} are joined without the spaces "
                f"around them. If those count, set {table.stated.section}.spaces to keep."
            )
        elif own.spaced and not theirs.spaced:
            yield (
                f"keys such as {own.spaced[:60]!r} in {name!r} have spaces around them, and so "
                "match nothing in the other table."
            )
        if own.decomposed and not theirs.decomposed:
            yield (
                f"keys such as {own.decomposed[:60]!r} in {name!r} have their accents as separate "
                "characters (NFD), and so match nothing in the other table."
            )
    kept = [
        (name, profile.oddity)
        for name, profile in table.profiles.items()
        if profile.looks_numeric and profile.oddity
        if name not in keys or (keys[name].type == TEXT and other.profiles[name].stored is None)
    ]
    for name, value in kept[:5]:
        yield (
            f"{name!r} is kept as text, exactly as written, because it holds {value[:60]!r}. "
            f"If that stands for null, add it to {table.stated.section}.nulls."
        )
    if len(kept) > 5:
        yield f"also kept as text: {listed([name for name, _ in kept[5:]])}."
