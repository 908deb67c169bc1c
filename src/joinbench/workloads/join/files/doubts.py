"""Settle each column's decimal mark and order of dates from the whole table, or say why not."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from joinbench.workloads.join.files.profile import MARKS, NUMBERS, TIMES, Profile
from joinbench.workloads.join.files.ranges import ORDERS
from joinbench.workloads.join.files.stated import DateOrder, DecimalMark, Stated
from joinbench.workloads.join.files.values import TEXT


class Doubt(NamedTuple):
    column: str
    value: str
    question: str
    """Follows the value in a message, and ends with what to set."""
    is_of_spelling: bool = False
    """If so, it does not arise for a key that the other table declares as text."""


def recover(
    profiles: Mapping[str, Profile], separators: Collection[str], stated: Stated
) -> Iterator[Doubt]:
    """A column that is in doubt is left as text."""
    untyped = {name: p for name, p in profiles.items() if p.stored is None and p.forms}
    numbers = {name: p for name, p in untyped.items() if p.forms <= NUMBERS}
    times = {name: p for name, p in untyped.items() if p.forms <= TIMES}
    # One writer spells all its columns alike, so one column can speak for another.
    marks = {MARKS[form] for p in numbers.values() for form in _telling(p, separators)}
    orders = {each[0] for each in map(_orders, times.values()) if len(each) == 1}
    for name, profile in numbers.items():
        if doubt := _settle_mark(profile, marks, separators, stated):
            yield Doubt(name, *doubt, is_of_spelling=True)
    for name, profile in times.items():
        if doubt := _settle_order(profile, orders if len(separators) < 2 else set(), stated):
            yield Doubt(name, *doubt, is_of_spelling=True)
    typed = (p for p in untyped.values() if p.type != TEXT)
    used = {word for profile in typed for word in profile.null_words}
    for name, profile in profiles.items():
        is_text_key = profile.is_key and profile.stored is None and profile.type == TEXT
        if is_text_key and not stated.nulls and (words := sorted(used & profile.null_words)):
            question = "stands for null in other columns. If it does here too, set "
            yield Doubt(name, words[0], f"{question}{stated.section}.nulls to [{words[0]!r}]")


def _telling(profile: Profile, separators: Collection[str]) -> list[str]:
    """Its forms that show the mark. Between commas 1,5 may be a list, and 10.100.200 an address."""
    unsure = {"1,5"} if "," in separators else set()
    unsure |= set() if ";" in separators else {"1.234.567"}
    return [form for form in profile.examples if form in MARKS and form not in unsure]


def _settle_mark(
    profile: Profile, marks: set[DecimalMark], separators: Collection[str], stated: Stated
) -> tuple[str, str] | None:
    examples, setting = profile.examples, f"{stated.section}.decimal"
    own = {MARKS[form]: examples[form] for form in reversed(examples) if form in MARKS}
    two_way = examples.get("1,234") or examples.get("1.234")
    choose = f"Set {setting} to point or comma"
    is_sure = bool(stated.decimal or _telling(profile, separators)) or marks == {"comma"}
    if not stated.decimal and ";" not in separators and "point" in marks and "point" not in own:
        is_sure = "1.234,5" in examples
    if "1.234.567" in examples and ("point" in own or not (is_sure or "1,5" in examples)):
        return None
    if len(own) > 1:
        return own["comma"], f"has another decimal mark than {own['point']!r}. Write them alike"
    if stated.decimal and own.keys() - {stated.decimal}:
        return own.popitem()[1], f"has no decimal {stated.decimal}. Correct {setting}"
    if own and not is_sure:
        return examples["1,5"], f"may be a list. If it is a number, set {setting} to comma"
    mark = stated.decimal or next(iter(own), None)
    if two_way and not stated.decimal:
        shown = {mark} if mark else marks
        # Machines write 1.234 all the time. Where they do, they do not write semicolons.
        is_usual = "1,234" not in examples and ";" not in separators and "comma" not in shown
        if not is_usual and (len(shown) != 1 or len(separators) > 1):
            return two_way, f"may have a decimal mark or a thousands separator. {choose}"
        mark, profile.is_mark_assumed = next(iter(shown), "point"), not shown
    profile.decimal = mark or "point"
    return None


def _orders(profile: Profile) -> list[DateOrder]:
    """Those in which every value is a date. Only a year of two digits may stand anywhere."""
    possible = ORDERS if "short year" in profile.examples else ORDERS[:2]
    return [order for order in possible if order not in profile.times.misfits]


def _settle_order(
    profile: Profile, shown: set[DateOrder], stated: Stated
) -> tuple[str, str] | None:
    times, orders, setting = profile.times, _orders(profile), f"{stated.section}.dates"
    short = profile.examples.get("short year")
    if not short and "any order" not in profile.examples:
        profile.order = next(iter(orders), None)
    elif stated.dates:
        if stated.dates not in orders:
            misfit = times.misfits.get(stated.dates) or profile.examples["any order"]
            return misfit, f"is no date in the order {stated.dates}. Correct it or {setting}"
        profile.order = stated.dates
    elif not orders:
        if times.misfits["dmy"] != times.misfits["mdy"]:
            other = times.misfits["mdy"]
            return times.misfits["dmy"], f"is not in the order of {other!r}. Write the dates alike"
    elif short:
        years = "If its year is from 1969 to 2068"
        return short, f"has no century. {years}, set {setting} to {' or '.join(orders)}"
    elif len(orders) == 1 or not times.two_way:
        profile.order = orders[0]
    elif len(shown) == 1 and shown <= {*orders}:
        [profile.order] = shown
    else:
        return times.two_way, f"may have its day or its month first. Set {setting} to dmy or mdy"
    return None
