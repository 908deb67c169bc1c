"""A Bloom filter of words. A word's bits all lie in one cell, so a test is a single read."""

from collections.abc import Sequence

import numpy as np

from joinbench_accelerator.columns import Array, first_id
from joinbench_accelerator.internals.numba import kernel, load, opaque, subroutine
from joinbench_accelerator.kernels.cpu.hashing import mix, scale
from joinbench_accelerator.kernels.cpu.pool import address, empty

_WORDS_PER_CELL = 4
"""About one word in 100 that is not in the filter then passes."""


@subroutine
def _bits(mixed: int) -> int:
    return (1 << (mixed >> 14 & 63)) | (1 << (mixed >> 20 & 63)) | (1 << (mixed >> 26 & 63))


@kernel("void(i8, i8, i8[::1])")
def _add(words: int, rows: int, cells: Array) -> None:
    for row in range(rows):
        mixed = mix(load(words + 8 * row, 8))
        cells[scale(mixed, len(cells))] |= _bits(mixed)


@kernel("i8(i8, i8, i8, i8, i8, i8[::1])")
def _test(words: int, rows: int, cells: int, count: int, first: int, ids: Array) -> int:
    passed = 0
    for row in range(rows):
        mixed = mix(load(words + 8 * row, 8))
        bits, ids[np.uint64(passed)] = _bits(mixed), first + row
        passed += opaque(load(cells + 8 * np.int64(scale(mixed, count)), 8) & bits == bits)
    return passed


def cells_of(words: Sequence[Array]) -> Array:
    cells = np.zeros(sum(map(len, words)) // _WORDS_PER_CELL + 1, np.int64)
    for part in words:
        _add(address(part), len(part), cells)
    return cells


def passing(words: Sequence[Array], cells: Array) -> Array:
    """The ids of the rows whose words may be in the filter, given each block's."""
    ids, passed = empty(sum(map(len, words)) + 1), 0
    for block, part in enumerate(words):
        filter_ = address(cells), len(cells)
        passed += _test(address(part), len(part), *filter_, first_id(block), ids[passed:])
    return ids[:passed]
