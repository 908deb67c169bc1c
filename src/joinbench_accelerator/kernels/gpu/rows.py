"""Hashing, scattering and gathering the rows of blocks: the kernels, with their buffers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from joinbench_accelerator.columns import (
    Array,
    Block,
    Fixed,
    HotKeys,
    Opaque,
    Text,
    first_id,
    has_nulls,
    lengths_of,
    rows_in,
)
from joinbench_accelerator.kernels.base import OpaqueReader
from joinbench_accelerator.kernels.gpu.launch import THREADS, TILE, address, launch
from joinbench_accelerator.kernels.gpu.memory import arrays

xp = arrays()
_BYTES_TO_A_THREAD = 8


def words_of(blocks: Sequence[Block], keys: int, seed: int = 0) -> list[Array]:
    return [_words(block[:keys], seed) for block in blocks]


def _words(keys: Sequence[Any], seed: int) -> Array:
    if len(keys) == 1 and not seed and isinstance(keys[0], Fixed):
        return keys[0].values.astype(np.uint64, copy=False)
    words = xp.full(len(keys[0]), 1 + seed, np.uint64)
    for key in keys:
        launch("hash_key", len(key), *_buffers(key), _width(key), words)
    return words


def _buffers(column: Fixed | Text) -> tuple[Array, Array | None, Array | None]:
    """In the order of the kernels' `Place`."""
    if isinstance(column, Text):
        return column.offsets, column.valid, column.data
    return column.values, column.valid, None


def _width(column: Fixed | Text) -> int:
    return 0 if isinstance(column, Text) else int(column.values.itemsize)


def scatter(
    blocks: Sequence[Block], keys: int, used: int, count: int, hot: HotKeys
) -> tuple[Block, Array]:
    hot_keys = [xp.asarray(array, np.int64) if len(array) else None for array in hot]
    rule = used, count, *hot_keys, len(hot[0])
    return _by_bucket(blocks, [(words, *rule) for words in words_of(blocks, keys)], count + 2)


def deal(blocks: Sequence[Block], ways: int) -> tuple[Block, Array]:
    return _by_bucket(blocks, [(None, 1, ways, None, None, 0)] * len(blocks), ways)


def _by_bucket(
    blocks: Sequence[Block], rules: Sequence[tuple[Any, ...]], count: int
) -> tuple[Block, Array]:
    """`rules` has, for each block, the arguments by which `choose_buckets` chooses."""
    lengths = lengths_of(blocks)
    *first_tiles, tiles = accumulate((-(-rows // TILE) for rows in lengths), initial=0)
    sizes = xp.empty(count * tiles, np.int64)
    buckets = [xp.empty(rows, np.uint8) for rows in lengths]
    for of_block, rule, tile in zip(buckets, rules, first_tiles, strict=True):
        launch(
            "choose_buckets",
            len(of_block),
            *rule,
            of_block,
            sizes[tile:],
            tiles,
            count,
            block_rows=TILE,
        )
    ends = xp.cumsum(sizes)

    by_column = list(zip(*blocks, strict=True))
    targets, ids, moves = _plan_moves(by_column, rows_in(blocks))
    for place, (of_block, tile) in enumerate(zip(buckets, first_tiles, strict=True)):
        rest = moves[place], moves.shape[1], first_id(place)
        launch(
            "scatter", len(of_block), of_block, ends[tile:], tiles, count, *rest, block_rows=TILE
        )
    block = [
        reader(columns).take(ids) if target is None else target
        for columns, target in zip(by_column, targets, strict=True)
    ]
    return block, np.concatenate([[0], ends[tiles - 1 :: tiles].get()])


def _plan_moves(
    by_column: list[tuple[Any, ...]], rows: int
) -> tuple[list[Fixed | None], Array | None, Array]:
    """The fixed-width columns to fill, the ids to gather the others by, and each block's moves."""
    targets, moves = list[Fixed | None](), list[list[tuple[int, int, int]]]()

    def moved(sources: list[Array | None], dtype: Any) -> Array:
        target = xp.empty(rows, dtype)
        moves.append([(address(source), address(target), target.itemsize) for source in sources])
        return target

    for columns in by_column:
        if not isinstance(columns[0], Fixed):
            targets.append(None)
            continue
        valid = moved([column.valid for column in columns], bool) if has_nulls(columns) else None
        targets.append(
            Fixed(moved([column.values for column in columns], columns[0].values.dtype), valid)
        )
    is_gathered = any(target is None for target in targets)
    ids = moved([None] * len(by_column[0]), np.int64) if is_gathered else None
    return targets, ids, xp.asarray(np.array(moves, np.int64).transpose(1, 0, 2).copy())


class ColumnReader:
    def __init__(self, columns: Sequence[Fixed | Text], gains_nulls: bool) -> None:
        self._columns, self._is_nullable = columns, gains_nulls or has_nulls(columns)
        self.width = _width(columns[0])
        places = [(0, 0, 0), *(tuple(map(address, _buffers(column))) for column in columns)]
        self.places = xp.asarray(np.array(places, np.int64))

    def take(self, ids: Array) -> Fixed | Text:
        rows = len(ids)
        valid = xp.empty(rows, bool) if self._is_nullable else None
        if self.width:
            values = xp.empty(rows, f"u{self.width}")
            launch("gather", rows, self.places, ids, self.width, values, valid)
            return Fixed(values, valid)
        offsets = xp.cumsum(self._lengths(ids, valid))
        data = xp.empty(int(offsets[-1]), np.uint8)
        team_bits = min((len(data) // max(rows, 1) // _BYTES_TO_A_THREAD).bit_length(), 5)
        arguments = self.places, ids, offsets, team_bits, data
        launch("gather_text", rows, *arguments, block_rows=THREADS >> team_bits)
        return Text(offsets, data, valid)

    def bytes_of(self, ids: Array) -> float:
        text_bytes = 0 if self.width else int(self._lengths(ids, None).sum())
        return len(ids) * ((self.width or 8) + self._is_nullable) + text_bytes

    def _lengths(self, ids: Array, valid: Array | None) -> Array:
        """After a 0, so that their running sum is the offsets."""
        lengths = xp.zeros(len(ids) + 1, np.int64)
        launch("gather", len(ids), self.places, ids, 0, lengths[1:], valid)
        return lengths


def reader(columns: Sequence[Any], null: int | None = None, gains_nulls: bool = False) -> Any:
    """Every null is in a mask here, so no bits stand for one."""
    if isinstance(columns[0], Opaque):
        return OpaqueReader(columns, "gpu")
    return ColumnReader(columns, gains_nulls)


def agree(one: ColumnReader, ids: Array, other: ColumnReader, other_ids: Array) -> bool:
    differs = xp.zeros(1, bool)
    launch("compare", len(ids), one.places, ids, other.places, other_ids, one.width, differs)
    return not differs[0]
