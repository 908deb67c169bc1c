"""Dropping the rows of a large table that a Bloom filter of a small one shows to have no match.

Only a device whose `Tuning` has `filtered_rows` gets here, and its kernels have `bloom`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array, Block, ids_at, lengths_of, rows_in
from joinbench_accelerator.kernels.base import Kernels, RowFormat
from joinbench_accelerator.plan.strategy import is_worth_filtering

_MOST_PASSING = 1 / 3
"""Past this share, copying the rows that pass costs more than it saves."""
_SAMPLE_ROWS = 256


def bloom_against(form: RowFormat, words: Sequence[Array], sample: Array) -> Array | None:
    """A filter of these words, if it would drop most of the rows that this is a sample of."""
    cells = _bloom(form).cells_of(words)
    is_selective = len(_bloom(form).passing([sample], cells)) < _MOST_PASSING * len(sample)
    return cells if is_selective else None


def passing(form: RowFormat, blocks: list[Block], cells: Array | None) -> list[Block]:
    if cells is None or not blocks:
        return blocks
    ids = _bloom(form).passing(form.kernels.words_of(blocks, form.keys), cells)
    return taken(form.kernels, blocks, ids)


def passing_copies(form: RowFormat, blocks: list[Block], copied: list[Block]) -> list[Block]:
    """Likewise where they meet a broadcast table. Its filter fits the cache, unlike its rows."""
    rows = rows_in(blocks)
    if not is_worth_filtering(form.device, rows_in(copied), rows):
        return blocks
    ids = ids_at(np.random.default_rng(rows).integers(rows, size=_SAMPLE_ROWS), lengths_of(blocks))
    sampled = taken(form.kernels, [block[: form.keys] for block in blocks], ids)
    words, (sample,) = (form.kernels.words_of(some, form.keys) for some in (copied, sampled))
    return passing(form, blocks, bloom_against(form, words, sample))


def taken(kernels: Kernels, blocks: list[Block], ids: Array) -> list[Block]:
    """These rows, copied into one block, or into none if there are none."""
    columns = zip(*blocks, strict=True)
    return [[kernels.reader(pieces).take(ids) for pieces in columns]] if len(ids) else []


def _bloom(form: RowFormat) -> Any:
    return vars(form.kernels)["bloom"]
