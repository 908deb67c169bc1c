"""Settle each column's decimal mark and order of dates from the whole table, or say why not."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from joinbench.workloads.join.files.casts import TEXT
from joinbench.workloads.join.files.inference.profile import MARKS, NUMBERS, TIMES, Profile
from joinbench.workloads.join.files.inference.stats import ORDERS
from joinbench.workloads.join.files.options import DateOrder, DecimalMark, FormatOptions


class Ambiguity(NamedTuple):
    column: str
    value: str
    question: str
    """Follows the value in a message, and ends with what to set."""
    is_of_notation: bool = False
    """If so, it does not arise for a key that the other table declares as text."""


def resolve(
    profiles: Mapping[str, Profile], separators: Collection[str], options: FormatOptions
) -> Iterator[Ambiguity]:
    """Yields what the table leaves open. Such a column stays text."""
    untyped = {name: p for name, p in profiles.items() if p.declared is None and p.forms}
    numbers = {name: p for name, p in untyped.items() if p.forms <= NUMBERS}
    times = {name: p for name, p in untyped.items() if p.forms <= TIMES}
    # One writer spells all its columns alike, so one column can speak for another.
    marks = {MARKS[form] for p in numbers.values() for form in _telling(p, separators)}
    orders = {each[0] for each in map(_orders, times.values()) if len(each) == 1}
    for name, profile in numbers.items():
        if question := _resolve_mark(profile, marks, separators, options):
            yield Ambiguity(name, *question, is_of_notation=True)
    for name, profile in times.items():
        if question := _resolve_order(profile, orders if len(separators) < 2 else set(), options):
            yield Ambiguity(name, *question, is_of_notation=True)
    typed = (p for p in untyped.values() if p.type != TEXT)
    used = {word for profile in typed for word in profile.null_words}
    for name, profile in profiles.items():
        is_text_key = profile.is_key and profile.declared is None and profile.type == TEXT
        if is_text_key and not options.nulls and (words := sorted(used & profile.null_words)):
            remedy = f"If it does here too, set {options.section}.nulls to [{words[0]!r}]"
            yield Ambiguity(name, words[0], f"stands for null in other columns. {remedy}")


def resolve_by_other_table(
    found: Iterable[Ambiguity],
    profiles: Mapping[str, Profile],
    others: Mapping[str, Profile],
    options: FormatOptions,
) -> Iterator[Ambiguity]:
    """The other table's keys answer some of the questions found, and raise two more.

    `others` are their profiles, by the names that the keys have in this table.
    """
    keys = {name: (profiles[name], other) for name, other in others.items()}
    texts = {n for n, (p, its) in keys.items() if its.declared == TEXT and p.forms <= its.forms}
    yield from (each for each in found if not (each.column in texts and each.is_of_notation))
    for name, (ours, other) in keys.items():
        if ours.trimmed and other.spaced and ours.type == TEXT and not options.spaces:
            question = f"has spaces around it, as {other.spaced[:60]!r} has in the other table"
            remedy = f"Set {options.section}.spaces to keep or trim"
            yield Ambiguity(name, ours.trimmed, f"{question}. {remedy}")
        if ours.is_mark_assumed and pa.types.is_integer(other.type):
            value = ours.examples["1.234"]
            question = f"is joined to integers. The point in {value} may separate thousands"
            remedy = f"Set {options.section}.decimal to point or comma"
            yield Ambiguity(name, value, f"{question}. {remedy}")


def _telling(profile: Profile, separators: Collection[str]) -> list[str]:
    """Its forms that show the mark. Between commas 1,5 may be a list, and 10.100.200 an address."""
    unsure = {"1,5"} if "," in separators else set()
    unsure |= set() if ";" in separators else {"1.234.567"}
    return [form for form in profile.examples if form in MARKS and form not in unsure]


def _resolve_mark(
    profile: Profile, marks: set[DecimalMark], separators: Collection[str], options: FormatOptions
) -> tuple[str, str] | None:
    """Set the column's decimal mark, or give a value and the question about it."""
    examples, setting = profile.examples, f"{options.section}.decimal"
    by_mark = {MARKS[form]: examples[form] for form in reversed(examples) if form in MARKS}
    ambiguous = examples.get("1,234") or examples.get("1.234")
    choose = f"Set {setting} to point or comma"
    is_sure = bool(options.decimal or _telling(profile, separators)) or marks == {"comma"}
    if (
        not options.decimal
        and ";" not in separators
        and "point" in marks
        and "point" not in by_mark
    ):
        is_sure = "1.234,5" in examples
    if "1.234.567" in examples and ("point" in by_mark or not (is_sure or "1,5" in examples)):
        return None
    if len(by_mark) > 1:
        return by_mark[
            "comma"
        ], f"has another decimal mark than {by_mark['point']!r}. Write them alike"
    if options.decimal and by_mark.keys() - {options.decimal}:
        return by_mark.popitem()[1], f"has no decimal {options.decimal}. Correct {setting}"
    if by_mark and not is_sure:
        return examples["1,5"], f"may be a list. If it is a number, set {setting} to comma"
    mark = options.decimal or next(iter(by_mark), None)
    if ambiguous and not options.decimal:
        shown = {mark} if mark else marks
        # Machines write 1.234 all the time. Where they do, they do not write semicolons.
        is_usual = "1,234" not in examples and ";" not in separators and "comma" not in shown
        if not is_usual and (len(shown) != 1 or len(separators) > 1):
            return ambiguous, f"may have a decimal mark or a thousands separator. {choose}"
        mark, profile.is_mark_assumed = next(iter(shown), "point"), not shown
    profile.decimal = mark or "point"
    return None


def _orders(profile: Profile) -> list[DateOrder]:
    """Those in which every value is a date. Only a year of two digits may stand anywhere."""
    possible = ORDERS if "short year" in profile.examples else ORDERS[:2]
    return [order for order in possible if order not in profile.times.invalid]


def _resolve_order(
    profile: Profile, shown: set[DateOrder], options: FormatOptions
) -> tuple[str, str] | None:
    """Set the column's order of dates, or give a value and the question about it."""
    times, orders, setting = profile.times, _orders(profile), f"{options.section}.dates"
    short = profile.examples.get("short year")
    if not short and "any order" not in profile.examples:
        profile.order = next(iter(orders), None)
    elif options.dates:
        if options.dates not in orders:
            invalid = times.invalid.get(options.dates) or profile.examples["any order"]
            return invalid, f"is no date in the order {options.dates}. Correct it or {setting}"
        profile.order = options.dates
    elif not orders:
        if times.invalid["dmy"] != times.invalid["mdy"]:
            other = times.invalid["mdy"]
            return times.invalid["dmy"], f"is not in the order of {other!r}. Write the dates alike"
    elif short:
        years = "If its year is from 1969 to 2068"
        return short, f"has no century. {years}, set {setting} to {' or '.join(orders)}"
    elif len(orders) == 1 or not times.ambiguous:
        profile.order = orders[0]
    elif len(shown) == 1 and shown <= {*orders}:
        [profile.order] = shown
    else:
        return times.ambiguous, f"may have its day or its month first. Set {setting} to dmy or mdy"
    return None
