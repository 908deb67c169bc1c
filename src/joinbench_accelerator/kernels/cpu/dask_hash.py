"""Compiled loops that give the hash of ``pandas.util.hash_pandas_object``, bit for bit.

pandas turns every string into a Python object to hash it, which takes twenty times as long.
"""

import numpy as np

from joinbench_accelerator.columns import Array
from joinbench_accelerator.internals.numba import kernel, load, subroutine
from joinbench_accelerator.kernels.cpu.hashing import scale

_U = np.uint64
# SipHash's four constants, each combined with a half of pandas' default key.
_KEY_HALVES = np.frombuffer(b"0123456789123456", "<u8")
_V0, _V1, _V2, _V3 = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8") ^ np.tile(
    _KEY_HALVES, 2
)


@subroutine
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return (word << _U(bits)) | (word >> _U(64 - bits))


@subroutine
def _rounds(
    count: int, a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
        a, c = _rotated(a, 32) + d, c + b
        b, d = _rotated(b, 17) ^ c, _rotated(d, 21) ^ a
        c = _rotated(c, 32)
    return a, b, c, d


@kernel("void(i8, i8, u8[::1])")
def sip_hash(offsets: int, data: int, words: Array) -> None:
    """SipHash-2-4 of each string. `data` is the address that offset 0 would have."""
    for row in range(len(words)):
        at, end = data + load(offsets + 8 * row, 8), data + load(offsets + 8 * row + 8, 8)
        a, b, c, d, last = _V0, _V1, _V2, _V3, _U(end - at) << _U(56)
        while at + 8 <= end:
            word = _U(load(at, 8))
            a, b, c, d = _rounds(2, a, b, c, d ^ word)
            a, at = a ^ word, at + 8
        for place in range(end - at):
            last |= _U(load(at + place, 1)) << _U(8 * place)
        a, b, c, d = _rounds(2, a, b, c, d ^ last)
        a, b, c, d = _rounds(4, a ^ last, b, c ^ _U(255), d)
        words[row] = a ^ b ^ c ^ d


@kernel("void(i8, b1, b1, i8, b1, u8, u8[::1])")
def combine(
    words: int,
    are_integers: bool,
    scrambles: bool,
    valid: int,
    is_first: bool,
    factor: int,
    hashes: Array,
) -> None:
    """Add one column to the rows' hashes. Its words are hashes already unless it `scrambles`."""
    for row in range(len(hashes)):
        signed = load(words + 8 * row, 8)
        word = np.float64(signed).view(_U) if are_integers else _U(signed)
        if scrambles:
            word = (word ^ (word >> _U(30))) * _U(0xBF58476D1CE4E5B9)
            word = (word ^ (word >> _U(27))) * _U(0x94D049BB133111EB)
            word ^= word >> _U(31)
        if valid and not load(valid + row, 1):
            word = ~_U(0)
        hashes[row] = ((_U(0x345678) if is_first else hashes[row]) ^ word) * factor


@kernel("void(u8[::1], u8, u4[::1])")
def number(hashes: Array, partitions: int, numbers: Array) -> None:
    """A division takes several times as long as this product, whose quotient is at most 1 short."""
    inverse = ~_U(0) // partitions
    for row in range(len(hashes)):
        word = hashes[row] + _U(97531)
        rest = word - scale(word, inverse) * partitions
        numbers[row] = min(rest, rest - partitions)
