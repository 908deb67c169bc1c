"""Dropping the rows of a large side that a Bloom filter of the small side shows to have no match.

Only a device whose `Tuning` has `filtered_rows` gets here, and its kernels have `bloom`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array, Block, ids_at, lengths_of, rows_in
from joinbench_accelerator.frames.schema import Schema

_MOST_PASSING = 1 / 3
"""Past this share, copying the rows that pass costs more than it saves."""
_SAMPLE_ROWS = 256


def may_filter(schema: Schema, side: int) -> bool:
    is_kept = schema.keeps[side] and not schema.query.is_semi
    return not is_kept and not schema.query.unique[side]


def bloom_against(schema: Schema, words: Sequence[Array], rows: int, sample: Array) -> Array | None:
    """A filter of these words, if it would drop most of so many rows with this sample of words."""
    if not _is_worth_trying(schema, sum(map(len, words)), rows):
        return None
    cells = _bloom(schema).cells_of(words)
    return (
        cells
        if len(_bloom(schema).passing([sample], cells)) < _MOST_PASSING * len(sample)
        else None
    )


def passing(schema: Schema, blocks: list[Block], cells: Array | None) -> list[Block]:
    if cells is None or not blocks:
        return blocks
    ids = _bloom(schema).passing(schema.kernels.words_of(blocks, schema.keys), cells)
    return taken(schema, blocks, ids)


def passing_copies(
    schema: Schema, side: int, blocks: list[Block], copied: list[Block]
) -> list[Block]:
    """Likewise where they meet a broadcast side. Its filter fits the cache, unlike its table."""
    rows = rows_in(blocks)
    if not may_filter(schema, side) or not _is_worth_trying(schema, rows_in(copied), rows):
        return blocks
    ids = ids_at(np.random.default_rng(rows).integers(rows, size=_SAMPLE_ROWS), lengths_of(blocks))
    keys = taken(schema, [block[: schema.keys] for block in blocks], ids)
    words, (sample,) = (schema.kernels.words_of(own, schema.keys) for own in (copied, keys))
    return passing(schema, blocks, bloom_against(schema, words, rows, sample))


def _is_worth_trying(schema: Schema, small_rows: int, rows: int) -> bool:
    return small_rows in schema.tuning.filtered_rows and 2 * small_rows <= rows


def taken(schema: Schema, blocks: list[Block], ids: Array) -> list[Block]:
    """These rows, copied into one block, or into none if there are none."""
    columns = zip(*blocks, strict=True)
    return [[schema.kernels.reader(own).take(ids) for own in columns]] if len(ids) else []


def _bloom(schema: Schema) -> Any:
    return vars(schema.kernels)["bloom"]
