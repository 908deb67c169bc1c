"""Integer hashing that gives the same bits in NumPy and CuPy.

Their random generators differ, so all generated data comes from hashing row numbers.
"""

from hashlib import blake2b

import numpy as np

from joinbench.devices import Array, Device
from joinbench.radix.columns import Text

U64 = np.uint64
_ODD_A = U64(0x9E3779B97F4A7C15)
_ODD_B = U64(0xD6E8FEB86659FD93)
_ODD_A_INVERSE = U64(pow(int(_ODD_A), -1, 2**64))
_TEXT_BYTES_PER_ROW = 16


def salt(*labels: object) -> np.uint64:
    """A word that depends on the labels alone, in every process."""
    return U64(int.from_bytes(blake2b(repr(labels).encode(), digest_size=8).digest(), "little"))


def mix(words: Array) -> Array:
    """Scramble 64-bit words, one to one."""
    words = words * _ODD_A
    words ^= words >> U64(32)
    words *= _ODD_B
    words ^= words >> U64(29)
    words *= _ODD_A
    words ^= words >> U64(32)
    return words


def random_words(rows: Array, *labels: object) -> Array:
    """A different word for each int64 row number. Other labels give unrelated words."""
    return mix(rows.view(U64) + salt(*labels))


def random_below(limit: int, rows: Array, *labels: object) -> Array:
    """For each row number, an int64 drawn evenly from ``range(limit)``."""
    return (random_words(rows, *labels) % U64(limit)).view(np.int64)


def random_fractions(rows: Array, *labels: object) -> Array:
    """For each row number, a float64 drawn evenly from [0, 1)."""
    return (random_words(rows, *labels) >> U64(11)).astype(np.float64) * 2.0**-53


def permute(size: int, rows: Array, device: Device, *labels: object) -> Array:
    """Where a shuffle of ``range(size)`` sends each row number, without building the shuffle."""
    bits = max((size - 1).bit_length(), 2)
    mask, half = U64(2**bits - 1), U64((bits + 1) // 2)
    offsets = [salt(*labels, turn) for turn in range(3)]

    def step(words: Array) -> Array:
        for offset in offsets:
            words = ((words + offset) * _ODD_B) & mask
            words ^= words >> half
        return words

    # `step` shuffles the next power of two. Stepping on until in range keeps it one to one.
    places = step(rows.view(U64))
    outside = device.arrays.flatnonzero(places >= U64(size))
    while len(outside):
        places[outside] = again = step(places[outside])
        outside = outside[again >= U64(size)]
    return places.view(np.int64)


def hash_text(text: Text, device: Device) -> Array:
    """A word for each string: a polynomial of its bytes, taken from one running sum over all."""
    xp, characters, rows = device.arrays, text.data, len(text)
    if len(characters) > _TEXT_BYTES_PER_ROW * device.batch_rows and rows > 1:
        # The sums take 40 bytes a character, which for long strings would outgrow a GPU.
        halves = text[0 : rows // 2], text[rows // 2 : rows]
        return xp.concatenate([hash_text(half, device) for half in halves])
    powers = xp.cumprod(xp.full(len(characters) + 1, _ODD_A, dtype=U64))
    inverse_powers = xp.cumprod(xp.full(len(characters) + 1, _ODD_A_INVERSE, dtype=U64))
    sums = xp.zeros(len(characters) + 1, dtype=U64)
    # Adding one makes a zero byte count.
    sums[1:] = xp.cumsum((characters.astype(U64) + U64(1)) * powers[:-1])
    offsets = text.offsets - text.offsets[0]
    starts, ends = offsets[:-1], offsets[1:]
    return (sums[ends] - sums[starts]) * inverse_powers[starts]
