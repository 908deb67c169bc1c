"""Several columns of integers or times as one integer, which sorts and hashes much faster."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

WORD_BITS = 63


class Field(NamedTuple):
    name: str
    dtype: pl.DataType
    least: int
    bits: int


class Packing(NamedTuple):
    """The words have the order of the columns, of which the first counts most."""

    fields: Sequence[Field]

    @property
    def bits(self) -> int:
        return sum(field.bits for field in self.fields)

    @property
    def word(self) -> pl.Expr:
        word, *others = (pl.col(name).cast(pl.Int64) - least for name, _, least, _ in self.fields)
        for other, field in zip(others, self.fields[1:], strict=True):
            word = word * 2**field.bits + other
        return word

    def columns(self, word: pl.Expr) -> dict[str, pl.Expr]:
        columns, below = {}, self.bits
        for name, dtype, least, bits in self.fields:
            below -= bits
            columns[name] = (((word // 2**below) & (2**bits - 1)) + least).cast(dtype)
        return columns


def packing_of(frame: pl.DataFrame, names: Sequence[str]) -> Packing | None:
    """None if they have other types, or nulls, or if their ranges are too wide together."""
    fields = []
    for column in map(frame.get_column, names):
        is_whole = column.dtype.is_integer() or column.dtype.is_temporal()
        if not is_whole or column.has_nulls() or column.is_empty():
            return None
        numbers = pl.col(column.name).to_physical()
        least, most = frame.select(least=numbers.min(), most=numbers.max()).row(0)
        fields.append(Field(column.name, column.dtype, least, (most - least).bit_length()))
    return packing if fields and (packing := Packing(fields)).bits < WORD_BITS else None
