"""Compiled loops that find equal words, one cache-sized bucket at a time.

Matches are held as entries, so that their number is known before they are written out. An entry is
a probing row's id and a reference: a building row's id, 0 for none, or if negative the place in
`members` of a count that is followed by that many ids.
"""

import numpy as np

from joinbench_accelerator.columns import Array
from joinbench_accelerator.internals.numba import (
    copy_16,
    kernel,
    load,
    opaque,
    prefetch,
    store,
    subroutine,
)
from joinbench_accelerator.kernels.cpu.hashing import mix, scale

_AHEAD = 16
BATCH = 1024
SLOTS_PER_ROW = 4
FEWEST_SLOTS = 4096
AT_ONCE = 4
"""Groups are written out this many rows at a time, so arrays of ids need that much slack."""

# The columns of `pieces`: the address of a block's words, the id of its first row, and then the
# row at which each bucket starts.
_WORDS, _FIRST_ID, _BOUNDS = 0, 1, 2
# The rows of `groups`, which has a column for each distinct word of a bucket, counted from 1. Each
# step puts _COUNT to a use of its own.
_WORD, _REFERENCE, _COUNT, _REPEAT_ID, _REPEAT_GROUP = range(GROUP_FIELDS := 5)


@subroutine
def _build_distinct(
    pieces: Array, bucket: int, used: int, heads: Array, chain: Array, groups: Array
) -> int:
    """Fill the table in the hope that no word repeats. Returns the rows, or -1 if one does.

    Not looking for a word before adding it spares the branch that costs `_build` most of its time.
    """
    words, references, crowded = groups[_WORD], groups[_REFERENCE], groups[_COUNT]
    rows = waiting = 0
    for slot in range(len(heads)):
        heads[slot] = 0
    for piece in range(len(pieces)):
        source, first_id = pieces[piece, _WORDS], pieces[piece, _FIRST_ID]
        for row in range(pieces[piece, _BOUNDS + bucket], pieces[piece, _BOUNDS + bucket + 1]):
            rows += 1
            word, group = load(source + 8 * row, 8), np.uint64(rows)
            slot = scale(mix(word) * used, len(heads))
            head, heads[slot] = heads[slot], group
            words[group], references[group], chain[group] = word, first_id + row, head
            crowded[np.uint64(waiting)] = rows
            waiting += opaque(head != 0)
    for place in range(waiting):
        word, other = words[crowded[place]], chain[crowded[place]]
        while other:
            if words[other] == word:
                return -1
            other = chain[other]
    return rows


@subroutine
def _build(
    pieces: Array, bucket: int, used: int, heads: Array, chain: Array, groups: Array
) -> tuple[int, int]:
    """Fill the table. Returns the number of distinct words, and of rows that repeat one."""
    words, references = groups[_WORD], groups[_REFERENCE]
    distinct = repeats = 0
    for slot in range(len(heads)):
        heads[slot] = 0
    for piece in range(len(pieces)):
        source, first_id = pieces[piece, _WORDS], pieces[piece, _FIRST_ID]
        for row in range(pieces[piece, _BOUNDS + bucket], pieces[piece, _BOUNDS + bucket + 1]):
            word = load(source + 8 * row, 8)
            slot = scale(mix(word) * used, len(heads))
            group = head = heads[slot]
            while group and words[group] != word:
                group = chain[group]
            if group:
                groups[_REPEAT_ID, repeats], groups[_REPEAT_GROUP, repeats] = first_id + row, group
                repeats += 1
            else:
                distinct += 1
                words[distinct], references[distinct] = word, first_id + row
                chain[distinct], heads[slot] = head, distinct
    return distinct, repeats


@subroutine
def _build_direct(pieces: Array, lowest: int, heads: Array, groups: Array) -> tuple[int, int]:
    """As `_build`, of a single bucket whose words lie so close that each has its own slot."""
    distinct = repeats = 0
    for slot in range(len(heads)):
        heads[slot] = 0
    for piece in range(len(pieces)):
        source, first_id = pieces[piece, _WORDS], pieces[piece, _FIRST_ID]
        for row in range(pieces[piece, _BOUNDS], pieces[piece, _BOUNDS + 1]):
            place = np.uint64(load(source + 8 * row, 8) - lowest)
            group = heads[place]
            if group:
                groups[_REPEAT_ID, repeats], groups[_REPEAT_GROUP, repeats] = first_id + row, group
                repeats += 1
            else:
                distinct += 1
                groups[_REFERENCE, distinct], heads[place] = first_id + row, distinct
    return distinct, repeats


@subroutine
def _look_up_direct(source: int, rows: int, lowest: int, heads: Array, found: Array) -> None:
    """The last slot is empty, and serves every word that is out of range."""
    last = np.uint64(len(heads) - 1)
    for row in range(rows):
        found[row] = heads[min(np.uint64(load(source + 8 * row, 8) - lowest), last)]


@subroutine
def _list_members(groups: Array, distinct: int, repeats: int, members: Array, at: int) -> int:
    """Give every group a list, from `at` on. Returns the end of the lists."""
    counts = groups[_COUNT]
    for group in range(1, distinct + 1):
        counts[group] = 1
    for repeat in range(repeats):
        counts[groups[_REPEAT_GROUP, repeat]] += 1
    for group in range(1, distinct + 1):
        members[at], members[at + 1] = counts[group], groups[_REFERENCE, group]
        groups[_REFERENCE, group], counts[group] = -at, at + 2
        at += members[at] + 1
    for repeat in range(repeats):
        group = groups[_REPEAT_GROUP, repeat]
        members[counts[group]] = groups[_REPEAT_ID, repeat]
        counts[group] += 1
    return at


@subroutine
def _look_up(
    source: int, rows: int, used: int, heads: Array, chain: Array, words: Array, batch: Array
) -> None:
    """Put each row's group, or 0, in ``batch[0]``.

    Whether a row matches cannot be predicted, so no loop here branches on it. Rows that have
    further to go along a chain are listed, and take their next step together.
    """
    found, pending = batch[0], batch[1]
    for row in range(rows):
        found[row] = heads[scale(mix(load(source + 8 * row, 8)) * used, len(heads))]
    waiting = 0
    for row in range(rows):
        group = found[row]
        following, missed = chain[group], opaque(words[group] != load(source + 8 * row, 8))
        found[row] = group ^ ((group ^ following) & -missed)
        pending[np.uint64(waiting)] = row
        waiting += missed & (following != 0)
    while waiting:
        listed, waiting = waiting, 0
        for place in range(listed):
            row = pending[place]
            group = found[row]
            following, missed = chain[group], opaque(words[group] != load(source + 8 * row, 8))
            found[row] = group ^ ((group ^ following) & -missed)
            pending[np.uint64(waiting)] = row
            waiting += missed & (following != 0)


@kernel(
    "UniTuple(i8, 3)(i8[:, ::1], i8[:, ::1], i8, b1, b1, i8, u4[::1], u4[::1], i8[:, ::1],"
    " u4[:, ::1], i8[::1], i8[::1], i8[::1], i8[::1])"
)
def match(
    building: Array,
    probing: Array,
    used: int,
    keeps_probing: bool,
    is_direct: bool,
    lowest: int,
    slots: Array,
    chain: Array,
    groups: Array,
    batch: Array,
    ids: Array,
    references: Array,
    members: Array,
    lone: Array,
) -> tuple[int, int, int]:
    """Write the entries, and unless `lone` is empty the ids of building rows that match nothing.

    If `is_direct`, `slots` has one for each word from `lowest` on, and one more.
    Returns how much of `ids` and `references`, of `members`, and of `lone` is filled.
    """
    entries, listed, alone, repeats = 0, 1, 0, 0
    found, group_references, seen = batch[0], groups[_REFERENCE], groups[_COUNT]
    chain[0] = group_references[0] = 0
    for bucket in range(building.shape[1] - _BOUNDS - 1):
        rows = 0
        for piece in range(len(building)):
            rows += building[piece, _BOUNDS + bucket + 1] - building[piece, _BOUNDS + bucket]
        size = len(slots) if is_direct else max(SLOTS_PER_ROW * rows, FEWEST_SLOTS if rows else 1)
        heads, distinct = slots[:size], -1
        if is_direct:
            distinct, repeats = _build_direct(building, lowest, heads, groups)
        elif not repeats:  # Where one bucket had repeats, the next is likely to.
            distinct = _build_distinct(building, bucket, used, heads, chain, groups)
        if distinct < 0:
            distinct, repeats = _build(building, bucket, used, heads, chain, groups)
        if repeats:
            listed = _list_members(groups, distinct, repeats, members, listed)
        if len(lone):
            for group in range(distinct + 1):
                seen[group] = 0
        for piece in range(len(probing)):
            start, stop = probing[piece, _BOUNDS + bucket], probing[piece, _BOUNDS + bucket + 1]
            while start < stop:
                rows, first_id = min(stop - start, BATCH), probing[piece, _FIRST_ID] + start
                source = probing[piece, _WORDS] + 8 * start
                if is_direct:
                    _look_up_direct(source, rows, lowest, heads, found)
                else:
                    _look_up(source, rows, used, heads, chain, groups[_WORD], batch)
                for row in range(rows):
                    reference, entry = group_references[found[row]], np.uint64(entries)
                    ids[entry], references[entry] = first_id + row, reference
                    entries += opaque(reference != 0) | keeps_probing
                if len(lone):
                    for row in range(rows):
                        seen[found[row]] = 1
                start += rows
        if len(lone):
            for group in range(1, distinct + 1):
                reference = group_references[group]
                if reference > 0:
                    lone[alone] = reference
                    alone += not seen[group]
                elif not seen[group]:
                    for member in range(members[-reference]):
                        lone[alone] = members[1 - reference + member]
                        alone += 1
    return entries, listed, alone


@kernel("i8(i8[::1], i8[::1], i8[::1])")
def count_rows(references: Array, members: Array, marks: Array) -> int:
    """The rows that the entries stand for. `marks` gets the count before every batch of them."""
    rows = 0
    for mark in range(len(marks)):
        marks[mark] = rows
        for entry in range(mark * BATCH, min(mark * BATCH + BATCH, len(references))):
            # ``members[0]`` is 1.
            rows += members[max(-references[entry], 0)]
    return rows


@kernel("void(i8[::1], i8[::1], i8, i8, i8, i8, i8)")
def expand(
    ids: Array, references: Array, members: int, skip: int, rows: int, probed: int, built: int
) -> None:
    """Write the ids of `rows` rows to two addresses, after passing over `skip` rows."""
    entry, at, end = 0, 0, 8 * rows
    while at < end:
        probing, reference = ids[entry], references[entry]
        entry += 1
        prefetch(members - 8 * references[min(entry + _AHEAD, len(ids) - 1)])
        count = load(members + 8 * max(-reference, 0), 8)
        if skip >= count:
            skip -= count
            continue
        source, size = members + 8 * (1 + skip - reference), min(8 * (count - skip), end - at)
        skip = 0
        if reference >= 0:
            store(probed + at, 8, probing)
            store(built + at, 8, reference)
        else:
            done = 0
            while done < size:
                for step in range(0, 8 * AT_ONCE, 16):
                    copy_16(built + at + done + step, source + done + step)
                for step in range(AT_ONCE):
                    store(probed + at + done + 8 * step, 8, probing)
                done += 8 * AT_ONCE
        at += size


@kernel("void(i8[::1], i8[::1], i8[::1], i8[::1])")
def first_members(references: Array, members: Array, firsts: Array, leaders: Array) -> None:
    """For each entry, and for each member, the id of the first row of its group.

    A count in `members` gets the leader 0.
    """
    for entry in range(len(references)):
        reference = references[entry]
        firsts[entry] = reference if reference >= 0 else members[1 - reference]
    at, leaders[0] = 1, 0
    while at < len(leaders):
        leaders[at] = 0
        for member in range(members[at]):
            leaders[at + 1 + member] = members[at + 1]
        at += members[at] + 1
