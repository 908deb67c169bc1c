"""A Bloom filter of words. A word's bits all lie in one cell, so a test is a single read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array, first_id
from joinbench_accelerator.internals.numba import kernel, opaque, prefetch, subroutine, word_at
from joinbench_accelerator.kernels.cpu.hashing import mix
from joinbench_accelerator.kernels.cpu.pool import address, empty

_BATCH = 512
_WORDS_PER_CELL = 4
"""About one word in 100 that is not in the filter then passes."""


@subroutine
def _bits(mixed: int) -> int:
    return (1 << (mixed >> 14 & 63)) | (1 << (mixed >> 20 & 63)) | (1 << (mixed >> 26 & 63))


@subroutine
def _cell(mixed: int, count: int) -> Any:
    """As `scale`, in 32 bits, which can be vectorised."""
    return (np.uint64(mixed) >> np.uint64(32)) * np.uint64(np.uint32(count)) >> np.uint64(32)


@kernel("void(i8, i8, i8[::1])")
def _add(words: int, rows: int, cells: Array) -> None:
    for row in range(rows):
        mixed = mix(word_at(words, row))
        cells[_cell(mixed, len(cells))] |= _bits(mixed)


@kernel("i8(i8, i8, i8, i8, i8, i8[::1], i8[::1], u4[::1])")
def _test(
    words: int,
    rows: int,
    cells: int,
    count: int,
    first: int,
    ids: Array,
    bits: Array,
    places: Array,
) -> int:
    """`bits` and `places` are room for a batch."""
    passed = 0
    for start in range(0, rows, len(bits)):
        batch, source = min(len(bits), rows - start), words + 8 * start
        for row in range(batch):
            mixed = mix(word_at(source, row))
            bits[row], places[row] = _bits(mixed), _cell(mixed, count)
        for row in range(batch):
            # The next batch comes from memory while this one is looked up in the cache.
            prefetch(source + 8 * (batch + row))
            ids[np.uint64(passed)] = first + start + row
            passed += opaque(bits[row] & ~word_at(cells, places[row]) == 0)
    return passed


def cells_of(words: Sequence[Array]) -> Array:
    cells = np.zeros(sum(map(len, words)) // _WORDS_PER_CELL + 1, np.int64)
    for part in words:
        _add(address(part), len(part), cells)
    return cells


def passing(words: Sequence[Array], cells: Array) -> Array:
    """The ids of the rows whose words may be in the filter, given each block's."""
    ids, passed = empty(sum(map(len, words)) + 1), 0
    room = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.uint32)
    for block, part in enumerate(words):
        filter_ = address(cells), len(cells)
        passed += _test(address(part), len(part), *filter_, first_id(block), ids[passed:], *room)
    return ids[:passed]
