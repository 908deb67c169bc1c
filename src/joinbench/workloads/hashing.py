"""Integer hashing that gives the same bits in NumPy and CuPy.

Their random generators differ, so all generated data comes from hashing row numbers.
"""

from hashlib import blake2b
from itertools import pairwise

import numpy as np

from joinbench.devices import Array, Device
from joinbench_accelerator.harness import Text

U64 = np.uint64
_ODD_A = U64(0x9E3779B97F4A7C15)
_ODD_B = U64(0xD6E8FEB86659FD93)
_ODD_A_INVERSE = U64(pow(int(_ODD_A), -1, 2**64))


def salt(*labels: object) -> np.uint64:
    """A word that depends on the labels alone, in every process."""
    return U64(int.from_bytes(blake2b(repr(labels).encode(), digest_size=8).digest(), "little"))


def mix(words: Array) -> Array:
    """Scramble 64-bit words, one to one."""
    return mix_in_place(words.copy(), words.copy())


def mix_in_place(words: Array, spare: Array) -> Array:
    """On a worker, new memory costs more than the arithmetic."""
    for odd, bits in ((_ODD_A, 32), (_ODD_B, 29), (_ODD_A, 32)):
        words *= odd
        spare[...] = words
        spare >>= U64(bits)
        words ^= spare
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
    """A word for each string: a polynomial of its bytes, taken from one running sum over all.

    The bytes pass through one buffer, a piece at a time.
    """
    xp, width = device.arrays, min(device.batch_rows, len(text.data) + 1)
    offsets, firsts = text.offsets - text.offsets[0], range(0, len(text.data) + 1, width)
    powers = xp.cumprod(xp.full(width, _ODD_A, dtype=U64))
    inverse_powers = xp.cumprod(xp.full(width, _ODD_A_INVERSE, dtype=U64))
    bounds = list(map(int, xp.searchsorted(offsets, xp.arange(len(firsts) + 1) * width)))
    sums, inverses = xp.empty(len(offsets), dtype=U64), xp.empty(len(offsets), dtype=U64)
    running = xp.zeros(width + 1, dtype=U64)
    for first, (start, stop) in zip(firsts, pairwise(bounds), strict=True):
        characters, places = text.data[first : first + width], offsets[start:stop] - first
        power, inverse = (
            U64(pow(int(factor), first, 2**64)) for factor in (_ODD_A, _ODD_A_INVERSE)
        )
        # What came before is carried on in the first place, in this piece's own powers.
        running[:1] = running[-1:] * inverse_powers[-1:]
        so_far = running[: len(characters) + 1]
        so_far[1:] = characters
        so_far[1:] *= powers[: len(characters)]
        xp.cumsum(so_far, out=so_far)
        sums[start:stop], inverses[start:stop] = (
            so_far[places] * power,
            inverse_powers[places] * inverse,
        )
    words = sums[1:] - sums[:-1]
    words *= inverses[:-1]
    # The length makes a zero byte count.
    words += (offsets[1:] - offsets[:-1]).view(U64) * _ODD_B
    return words
