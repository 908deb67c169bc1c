"""The instructions with which kernels hash a word, and turn its hash into a place."""

from typing import Any

from llvmlite import ir
from numba import types

from joinbench_accelerator.internals.numba import WORD, instruction


def _product(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
    return builder.trunc(builder.lshr(product, wide(64)), WORD), builder.trunc(product, WORD)


def _mix(builder: Any, word: Any) -> Any:
    word = builder.mul(word, WORD(0x2545F4914F6CDD1D))
    word = builder.xor(word, builder.lshr(word, WORD(32)))
    return builder.mul(word, WORD(0x5851F42D4C957F2D))


mix = instruction(1, _mix)
"""(word): scramble it, one to one. The high bits are the best."""
scale = instruction(2, lambda builder, a, b: _product(builder, a, b)[0], types.uint64)
"""(hash, n): the hash as a fraction of 2**64, times n. What is left of it is then ``hash * n``."""
fold = instruction(2, lambda builder, a, b: builder.xor(*_product(builder, a, b)))
"""(a, b): both halves of the 128-bit product, combined."""
