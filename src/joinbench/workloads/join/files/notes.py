"""Warnings about a table that was read: what was left out, filled in, trimmed or kept as text."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from joinbench.workloads.join.files.casts import TEXT
from joinbench.workloads.join.files.columns import quoted
from joinbench.workloads.join.files.inference.profile import Profile
from joinbench.workloads.join.files.scanner import Scanner


def notes_on(
    table: Scanner, others: Mapping[str, Profile], keys: Mapping[str, pa.Field]
) -> Iterator[str]:
    """`others` are the other table's keys. Both mappings are by the names in this table."""
    if table.listing.left_out:
        yield f"left out {quoted(table.listing.left_out)}: not named as Parquet or CSV."
    yield from table.listing.recorded.notes
    if table.rounded:
        yield (
            f"{quoted(table.rounded)} is read in microseconds, and loses its finer digits, because "
            "nanoseconds cannot hold its times outside 1677 to 2262."
        )
    if table.partial:
        yield f"some files lack {quoted(table.partial)}, which is null in their rows."
    for name in (name for name, field in keys.items() if field.type == TEXT):
        ours, theirs = table.profiles[name], others[name]
        if ours.trimmed and not table.options.spaces:
            yield (
                f"keys such as {ours.trimmed[:60]!r} in {name!r} are joined without the spaces "
                f"around them. If those count, set {table.options.section}.spaces to keep."
            )
        elif ours.spaced and not theirs.spaced:
            yield (
                f"keys such as {ours.spaced[:60]!r} in {name!r} have spaces around them, and so "
                "match nothing in the other table."
            )
        if ours.decomposed and not theirs.decomposed:
            yield (
                f"keys such as {ours.decomposed[:60]!r} in {name!r} have their accents as separate "
                "characters (NFD), and so match nothing in the other table."
            )
    kept = [
        (name, profile.odd_value)
        for name, profile in table.profiles.items()
        if profile.looks_numeric and profile.odd_value
        if name not in keys or (keys[name].type == TEXT and others[name].declared is None)
    ]
    for name, value in kept[:5]:
        yield (
            f"{name!r} is kept as text, exactly as written, because it holds {value[:60]!r}. "
            f"If that stands for null, add it to {table.options.section}.nulls."
        )
    if len(kept) > 5:
        yield f"also kept as text: {quoted([name for name, _ in kept[5:]])}."
