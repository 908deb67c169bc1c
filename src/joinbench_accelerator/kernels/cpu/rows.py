"""Hashing, scattering and gathering the rows of blocks: the kernels, with their buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from joinbench_accelerator.columns import (
    Array,
    Block,
    Fixed,
    HotKeys,
    Opaque,
    Text,
    concat,
    has_nulls,
    per_block,
    rows_in,
)
from joinbench_accelerator.kernels.base import OpaqueReader
from joinbench_accelerator.kernels.cpu import move_kernels as kernels
from joinbench_accelerator.kernels.cpu.pool import address, empty

_NO_PLACES = np.empty(0, np.int64)
_ZEROS = np.zeros(4, np.int64)
_FEW_STRINGS = 1024
_CACHED_BYTES = 2**20
"""Values of a larger column are fetched ahead of their use."""
_FETCHED_TOGETHER = 256


def words_of(blocks: Sequence[Block], keys: int, seed: int = 0) -> list[Array]:
    if not blocks:
        return []
    firsts: list[Any] = [block[0] for block in blocks]
    is_whole = keys == 1 and not seed and isinstance(firsts[0], Fixed)
    if is_whole and firsts[0].values.itemsize == 8:
        return [first.values for first in firsts]
    words = per_block(empty(rows_in(blocks)), blocks)
    for block, first, of_block in zip(blocks, firsts, words, strict=True):
        if is_whole:
            kernels.widen(address(first.values), first.values.itemsize, of_block)
        else:
            _hash(block[:keys], seed << 32, of_block)
    return words


def _hash(keys: Sequence[Any], seed: int, words: Array) -> None:
    is_alone = len(keys) == 1 and not seed
    if not is_alone:
        words[:] = 1
    for key in keys:
        valid = address(key.valid)
        if isinstance(key, Text):
            kernels.hash_text(np.array(_place(key)), valid, seed, is_alone, words)
        else:
            kernels.hash_array(address(key.values), key.values.itemsize, valid, seed, words)


def scatter(
    blocks: Sequence[Block], keys: int, used: int, count: int, hot: HotKeys
) -> tuple[Block, Array]:
    buckets = per_block(empty(rows_in(blocks), np.uint16), blocks)
    sizes, table = np.zeros(count + 2, np.int64), _hot_table(*hot)
    for words, of_block in zip(words_of(blocks, keys), buckets, strict=True):
        kernels.choose_buckets(address(words), used, count, *table, of_block, sizes)
    return _by_bucket(blocks, buckets, sizes)


def _hot_table(words: Array, spread: Array) -> tuple[Array, Array]:
    size = 1 << max((16 * len(words)).bit_length(), 10) if len(words) else 0
    table, zones = np.zeros(size, np.int64), np.zeros(size, np.uint16)
    kernels.fill_hot_table(words.copy(), (spread + 1).astype(np.uint16), table, zones)
    return table, zones


def deal(blocks: Sequence[Block], ways: int) -> tuple[Block, Array]:
    rows = rows_in(blocks)
    # Each round has an order of its own, since keys can repeat with any period.
    rounds = np.tile(np.arange(ways, dtype=np.uint16), (min(rows // ways + 1, 1021), 1))
    buckets = np.resize(np.random.default_rng(rows).permuted(rounds, axis=1), rows)
    return _by_bucket(blocks, per_block(buckets, blocks), np.bincount(buckets, minlength=ways))


def scatter_by_number(
    blocks: Sequence[Block], numbers: Sequence[Array], table: Array
) -> tuple[Block, Array]:
    """As `scatter`, given the rows' numbers and each number's bucket."""
    buckets = per_block(empty(rows_in(blocks), np.uint16), blocks)
    sizes, table = np.zeros(table.max() + 1, np.int64), table.astype(np.uint16)
    for of_block, chosen in zip(numbers, buckets, strict=True):
        kernels.look_up(address(of_block), table, chosen, sizes)
    return _by_bucket(blocks, buckets, sizes)


def _by_bucket(blocks: Sequence[Block], buckets: list[Array], sizes: Array) -> tuple[Block, Array]:
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    return [_scattered(columns, buckets, bounds) for columns in zip(*blocks, strict=True)], bounds


def _scattered(columns: Sequence[Any], buckets: list[Array], bounds: Array) -> Any:
    if isinstance(columns[0], Opaque):
        return concat(columns, empty).take(np.argsort(np.concatenate(buckets), kind="stable"))
    valid = _scattered_array(_masks(columns), buckets, bounds) if has_nulls(columns) else None
    if isinstance(columns[0], Text):
        return Text(*_scattered_text(columns, buckets, bounds), valid)
    return Fixed(_scattered_array([column.values for column in columns], buckets, bounds), valid)


def _scattered_array(arrays: Sequence[Array], buckets: list[Array], bounds: Array) -> Array:
    target = empty(bounds[-1], arrays[0].dtype, may_leave=True)
    cursors = address(target) + bounds * target.itemsize
    for array, of_block in zip(arrays, buckets, strict=True):
        kernels.scatter_array(address(array), array.itemsize, of_block, cursors)
    return target


def _scattered_text(
    columns: Sequence[Text], buckets: list[Array], bounds: Array
) -> tuple[Array, Array]:
    sizes = np.zeros(len(bounds) - 1, np.int64)
    for column, of_block in zip(columns, buckets, strict=True):
        kernels.measure_text(address(column.offsets), of_block, sizes)
    ends = np.cumsum(sizes)
    offsets = empty(bounds[-1] + 1, may_leave=True)
    data = empty(ends[-1], np.uint8, may_leave=True)
    offsets[-1] = len(data)
    cursors = np.column_stack([address(offsets) + 8 * bounds[:-1], ends - sizes, ends])
    for column, of_block in zip(columns, buckets, strict=True):
        kernels.scatter_text(np.array(_place(column)), of_block, address(data), cursors)
    return offsets, data


def _masks(columns: Sequence[Any]) -> list[Array]:
    return [
        np.ones(len(column), bool) if column.valid is None else column.valid for column in columns
    ]


def _place(text: Text) -> tuple[int, int, int]:
    start = address(text.data)
    return address(text.offsets), start - int(text.offsets[0]), start + len(text.data)


def _padded(text: Text) -> Text:
    """The last strings are copied in a slower way, and in a small table they are most of them."""
    if len(text) > _FEW_STRINGS or len(text.data) > _FEW_STRINGS * kernels.SLACK_BYTES:
        return text
    return Text(text.offsets, np.concatenate([text.data, _ZEROS.view(np.uint8)]))


class _Arrays:
    """One array of some blocks, to be read by id."""

    def __init__(self, arrays: Sequence[Array], null: int) -> None:
        self.dtype = arrays[0].dtype
        self._arrays = [np.array([null]).astype(self.dtype), *arrays]
        self.places = np.array(list(map(address, self._arrays)))
        self._is_far = sum(array.nbytes for array in arrays) > _CACHED_BYTES

    def take(self, ids: Array, target: Array) -> Array:
        sources = np.empty(_FETCHED_TOGETHER * self._is_far, np.int64)
        kernels.gather_array(self.places, target.itemsize, ids, address(target), sources)
        return target

    def agrees(self, ids: Array, other: "_Arrays", other_ids: Array) -> bool:
        width, sources = self.dtype.itemsize, np.empty((2, _FETCHED_TOGETHER), np.int64)
        return bool(kernels.same_array(self.places, ids, other.places, other_ids, width, sources))


class _Nullable:
    def __init__(self, columns: Sequence[Any], gains_nulls: bool) -> None:
        self._columns = columns
        self.valid = _Arrays(_masks(columns), 0) if gains_nulls or has_nulls(columns) else None

    def validity(self) -> _Arrays:
        return self.valid or _Arrays(_masks(self._columns), 0)


class FixedReader(_Nullable):
    def __init__(self, columns: Sequence[Fixed], null: int | None, gains_nulls: bool) -> None:
        super().__init__(columns, gains_nulls and null is None)
        self.values = _Arrays([column.values for column in columns], null or 0)

    def room_for(self, rows: int) -> Fixed:
        return Fixed(empty(rows, self.values.dtype), empty(rows, bool) if self.valid else None)

    def take(self, ids: Array, target: Fixed | None = None) -> Fixed:
        target = self.room_for(len(ids)) if target is None else target
        self.values.take(ids, target.values)
        if self.valid:
            self.valid.take(ids, target.valid)
        return target

    def bytes_of(self, ids: Array) -> float:
        return float(len(ids) * (self.values.dtype.itemsize + bool(self.valid)))


class TextReader(_Nullable):
    def __init__(self, columns: Sequence[Text], gains_nulls: bool) -> None:
        super().__init__(columns, gains_nulls)
        null = address(_ZEROS)
        self._is_large = sum(column.nbytes for column in columns) > _CACHED_BYTES
        self._padded = list(map(_padded, columns))
        self.places = np.array([(null, null, null + _ZEROS.nbytes), *map(_place, self._padded)])

    def take(self, ids: Array) -> Text:
        # Guessing the size from a sample saves a pass. A second try makes up for a low guess.
        sample = ids[:: len(ids) // 512 + 1].copy()
        guess = kernels.text_bytes(self.places, sample) * len(ids) // len(sample)
        offsets, data = empty(len(ids) + 1), empty(guess + guess // 16 + 64, np.uint8)
        offsets[0] = 0
        # The processor itself fetches ahead of rows that are read in order.
        is_far = self._is_large and bool((np.diff(ids[:32]) < 0).any())
        done = kernels.gather_text(self.places, ids, offsets, address(data), len(data), is_far)
        if done < len(ids):
            written, rest = data[: offsets[done]], ids[done:]
            size = len(written) + kernels.text_bytes(self.places, rest) + kernels.SLACK_BYTES
            data = empty(size, np.uint8)
            data[: len(written)] = written
            kernels.gather_text(self.places, rest, offsets[done:], address(data), size, is_far)
        valid = self.valid.take(ids, empty(len(ids), bool)) if self.valid else None
        return Text(offsets, data[: offsets[-1]], valid)

    def bytes_of(self, ids: Array) -> float:
        return float(8 * len(ids) + kernels.text_bytes(self.places, ids))


def reader(columns: Sequence[Any], null: int | None = None, gains_nulls: bool = False) -> Any:
    if isinstance(columns[0], Opaque):
        return OpaqueReader(columns, "cpu")
    if isinstance(columns[0], Text):
        return TextReader(columns, gains_nulls)
    return FixedReader(columns, null, gains_nulls)


def agree(one: Any, ids: Array, other: Any, other_ids: Array) -> bool:
    if (one.valid or other.valid) and not one.validity().agrees(ids, other.validity(), other_ids):
        return False
    if isinstance(one, FixedReader):
        return one.values.agrees(ids, other.values, other_ids)
    valid = one.valid.places if one.valid else _NO_PLACES
    return bool(kernels.same_text(one.places, ids, other.places, other_ids, valid))
