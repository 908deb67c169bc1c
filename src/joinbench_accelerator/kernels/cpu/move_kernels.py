"""Compiled loops that hash, scatter, gather and compare columns.

A `places` array holds one array's address in each block, and at 0 that of a single null value. For
text it has a row to each block: the offsets' address, the address that offset 0 would have, and the
end of the characters.
"""

import numpy as np

from joinbench_accelerator.columns import ROW, Array
from joinbench_accelerator.internals.numba import (
    copy,
    copy_16,
    kernel,
    load,
    opaque,
    prefetch,
    store,
    subroutine,
    word_at,
)
from joinbench_accelerator.kernels.cpu.hashing import fold, mix, scale

SLACK_BYTES = 16
"""Short strings are moved as this many bytes, where there is room at both ends."""
_AHEAD = 24
_ODD = 0x2545F4914F6CDD1D


@kernel("void(i8, i8, i8[::1])")
def widen(source: int, width: int, words: Array) -> None:
    for row in range(len(words)):
        words[row] = load(source + row * width, width)


@kernel("void(i8, i8, i8, i8, i8[::1])")
def hash_array(source: int, width: int, valid: int, seed: int, words: Array) -> None:
    if width == 8 and not valid:
        for row in range(len(words)):
            words[row] = mix(words[row] ^ seed) ^ word_at(source, row)
        return
    for row in range(len(words)):
        word = mix(words[row] ^ seed)
        if valid and not load(valid + row, 1):
            words[row] = mix(~word)
        else:
            words[row] = word ^ load(source + row * width, width)


@kernel("void(i8[::1], i8, i8, b1, i8[::1])")
def hash_text(place: Array, valid: int, seed: int, is_alone: bool, words: Array) -> None:
    """A key that `is_alone` does not read `words`, and is its own word if it is under 8 bytes.

    The top byte then tells such words from each other's and from hashes: it is their length.
    """
    offsets, base, limit = place[0], place[1], place[2]
    for row in range(len(words)):
        at, end = base + load(offsets + 8 * row, 8), base + load(offsets + 8 * row + 8, 8)
        word = 0 if is_alone else mix(words[row] ^ seed)
        if valid and not load(valid + row, 1):
            words[row] = 8 << 56 if is_alone else ~word
            continue
        size = end - at
        word ^= size * _ODD
        while end - at >= 8:
            word = fold(word ^ load(at, 8), _ODD)
            at += 8
        tail = 0
        if at + 8 <= limit:
            tail = load(at, 8) & ((1 << 8 * (end - at)) - 1)
        else:
            for byte in range(end - at):
                tail |= load(at + byte, 1) << 8 * byte
        hashed = fold(word ^ tail, _ODD) | np.int64(is_alone) << 63
        words[row] = tail | size << 56 if is_alone and size < 8 else hashed


@kernel("void(i8[::1], u2[::1], i8[::1], u2[::1])")
def fill_hot_table(words: Array, own_zones: Array, hot: Array, zones: Array) -> None:
    """A table with linear probing, in which zone 0 marks a free slot."""
    for key in range(len(words)):
        slot = np.int64(scale(mix(words[key]), len(hot)))
        while zones[slot]:
            slot = (slot + 1) & (len(hot) - 1)
        hot[slot], zones[slot] = words[key], own_zones[key]


@kernel("void(i8, i8, i8, i8[::1], u2[::1], u2[::1], i8[::1])")
def choose_buckets(
    words: int, used: int, count: int, hot: Array, zones: Array, buckets: Array, sizes: Array
) -> None:
    """Each row's bucket of `count`, or `count` + zone - 1 if it is hot. Adds the rows to `sizes`.

    `used` is the number of ways that earlier stages have split these rows.
    """
    if not len(hot):
        for row in range(len(buckets)):
            buckets[row] = scale(mix(word_at(words, row)) * used, count)
            sizes[buckets[row]] += 1
        return
    last = np.uint64(len(hot) - 1)
    for row in range(len(buckets)):
        word = word_at(words, row)
        mixed = mix(word)
        bucket, slot = np.int64(scale(mixed * used, count)), scale(mixed, len(hot))
        while opaque(zones[slot] * (hot[slot] != word)):
            slot = (slot + np.uint64(1)) & last
        # Arithmetic, as a branch would go either way when half of the rows are hot.
        buckets[row] = bucket + ((count + zones[slot] - 1 - bucket) & opaque(-(zones[slot] != 0)))
    # Counting as they are chosen would have each hot row wait for the one before it.
    for row in range(len(buckets)):
        sizes[buckets[row]] += 1


@kernel("void(i8, i8, u2[::1], i8[::1])")
def scatter_array(source: int, width: int, buckets: Array, cursors: Array) -> None:
    """`cursors` holds the address of each bucket's next value."""
    for row in range(len(buckets)):
        at = cursors[buckets[row]]
        store(at, width, load(source + row * width, width))
        cursors[buckets[row]] = at + width
        # The processor's own prefetcher follows a few streams, not hundreds.
        prefetch(at + 64)


@kernel("void(i8, u2[::1], i8[::1])")
def measure_text(offsets: int, buckets: Array, sizes: Array) -> None:
    for row in range(len(buckets)):
        sizes[buckets[row]] += load(offsets + 8 * row + 8, 8) - load(offsets + 8 * row, 8)


@kernel("void(i8[::1], u2[::1], i8, i8[:, ::1])")
def scatter_text(place: Array, buckets: Array, target: int, cursors: Array) -> None:
    """A bucket's cursors: its next offset's address, its next string's offset, and its end."""
    offsets, base, limit = place[0], place[1], place[2]
    for row in range(len(buckets)):
        start = load(offsets + 8 * row, 8)
        size = load(offsets + 8 * row + 8, 8) - start
        bucket = buckets[row]
        slot, at, end = cursors[bucket, 0], cursors[bucket, 1], cursors[bucket, 2]
        if size <= SLACK_BYTES <= min(end - at, limit - base - start):
            copy_16(target + at, base + start)
        else:
            copy(target + at, base + start, size)
        store(slot, 8, at)
        cursors[bucket, 0], cursors[bucket, 1] = slot + 8, at + size
        prefetch(slot + 64)
        prefetch(target + at + 64)


@subroutine
def _fetch(places: Array, width: int, ids: Array, sources: Array) -> None:
    """The addresses of these rows' values, which are then on their way to the cache."""
    for row in range(len(ids)):
        sources[row] = places[np.uint64(ids[row]) >> np.uint64(32)] + (ids[row] & ROW) * width
        prefetch(sources[row])


@kernel("void(i8[::1], i8, i8[::1], i8, i8[::1])")
def gather_array(places: Array, width: int, ids: Array, target: int, sources: Array) -> None:
    """`sources` is room for some addresses, or is empty if the column is in the cache."""
    if not len(sources):
        for row in range(len(ids)):
            source = places[ids[row] >> 32 & ROW] + (ids[row] & ROW) * width
            store(target + row * width, width, load(source, width))
        return
    for start in range(0, len(ids), len(sources)):
        some = ids[start : start + len(sources)]
        _fetch(places, width, some, sources)
        for row in range(len(some)):
            store(target + (start + row) * width, width, load(sources[row], width))


@kernel("i8(i8[:, ::1], i8[::1])")
def text_bytes(places: Array, ids: Array) -> int:
    total = 0
    for row in range(len(ids)):
        slot = places[ids[row] >> 32 & ROW, 0] + 8 * (ids[row] & ROW)
        total += load(slot + 8, 8) - load(slot, 8)
    return total


@subroutine
def _fetch_text(places: Array, ids: Array, row: int) -> None:
    """Ahead of this row: first a string's offset, and when that has come, its characters."""
    far, near = ids[min(row + 2 * _AHEAD, len(ids) - 1)], ids[min(row + _AHEAD, len(ids) - 1)]
    prefetch(places[far >> 32 & ROW, 0] + 8 * (far & ROW))
    prefetch(places[near >> 32 & ROW, 1] + load(places[near >> 32 & ROW, 0] + 8 * (near & ROW), 8))


@kernel("i8(i8[:, ::1], i8[::1], i8[::1], i8, i8, b1)")
def gather_text(
    places: Array, ids: Array, offsets: Array, target: int, room: int, is_far: bool
) -> int:
    """Go on from ``offsets[0]``, and return how many strings fitted in `room` bytes."""
    at = offsets[0]
    for row in range(len(ids)):
        if is_far:
            _fetch_text(places, ids, row)
        block = ids[row] >> 32 & ROW
        slot = places[block, 0] + 8 * (ids[row] & ROW)
        start = load(slot, 8)
        size, source = load(slot + 8, 8) - start, places[block, 1] + start
        if at + size + SLACK_BYTES > room:
            return row
        if size <= SLACK_BYTES and source + SLACK_BYTES <= places[block, 2]:
            copy_16(target + at, source)
        else:
            copy(target + at, source, size)
        at += size
        offsets[row + 1] = at
    return len(ids)


@kernel("b1(i8[::1], i8[::1], i8[::1], i8[::1], i8, i8[:, ::1])")
def same_array(
    places: Array, ids: Array, others: Array, other_ids: Array, width: int, sources: Array
) -> bool:
    """Whether the arrays are equal in every pair of rows. A pair that lacks a row is skipped."""
    differs, step = False, sources.shape[1]
    for start in range(0, len(ids), step):
        some, theirs = ids[start : start + step], other_ids[start : start + step]
        _fetch(places, width, some, sources[0])
        _fetch(others, width, theirs, sources[1])
        for row in range(len(some)):
            is_unequal = load(sources[0, row], width) != load(sources[1, row], width)
            differs |= is_unequal & (some[row] != 0) & (theirs[row] != 0)
    return not differs


@kernel("b1(i8[:, ::1], i8[::1], i8[:, ::1], i8[::1], i8[::1])")
def same_text(places: Array, ids: Array, others: Array, other_ids: Array, valid: Array) -> bool:
    """Likewise. `valid` is the `places` of the first column's mask, or empty if it has none."""
    for row in range(len(ids)):
        _fetch_text(places, ids, row)
        _fetch_text(others, other_ids, row)
        a, b = ids[row], other_ids[row]
        if a == 0 or b == 0 or (len(valid) and not load(valid[a >> 32] + (a & ROW), 1)):
            continue
        slot, other_slot = places[a >> 32, 0] + 8 * (a & ROW), others[b >> 32, 0] + 8 * (b & ROW)
        size = load(slot + 8, 8) - load(slot, 8)
        if size != load(other_slot + 8, 8) - load(other_slot, 8):
            return False
        at, other = places[a >> 32, 1] + load(slot, 8), others[b >> 32, 1] + load(other_slot, 8)
        # The last step overlaps the one before it, so as to read nothing past the end.
        step = 8 if size >= 8 else 4 if size >= 4 else 1
        done = 0
        while done < size:
            byte = min(done, size - step)
            if load(at + byte, step) != load(other + byte, step):
                return False
            done += step
    return True


@kernel("void(i8, u2[::1], u2[::1], i8[::1])")
def look_up(numbers: int, table: Array, buckets: Array, sizes: Array) -> None:
    """Each row's bucket, by its number. Adds the rows to `sizes`."""
    for row in range(len(buckets)):
        buckets[row] = table[load(numbers + 4 * row, 4)]
        sizes[buckets[row]] += 1
