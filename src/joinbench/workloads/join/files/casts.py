"""Cast or parse what a file holds to the type that its table has, and give that to pandas."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from joinbench.workloads.join.files.notation import iso_times, plain_numbers

TEXT = pa.large_string()
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>", "NaT", "\\N")
"""Nulls among numbers, booleans and times. Among text they are text: NA is Namibia."""
NOT_A_NUMBER = ("NaN", "nan", "-nan")
"""As `MISSING`, except among floats."""
KEEPS_NAN = "keeps NaN"
"""In the metadata of a field of floats in which NaN and null both occur, and so must differ."""


def plain_type(stored: pa.DataType) -> pa.DataType:
    """The type without its encoding, so that files which differ only in that agree."""
    if isinstance(stored, pa.BaseExtensionType):
        return plain_type(stored.storage_type)
    if pa.types.is_dictionary(stored):
        return plain_type(stored.value_type)
    if stored in (pa.string(), pa.string_view()):
        return TEXT
    if stored in (pa.binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(stored):
        return pa.large_binary()
    if pa.types.is_decimal(stored) and stored.precision <= 38:
        return pa.decimal128(stored.precision, stored.scale)
    if pa.types.is_date(stored):
        # Neither NumPy-backed pandas nor cuDF has a type for dates.
        return pa.timestamp("ms")
    return pa.float32() if stored == pa.float16() else stored


def conform(column: pa.Array, field: pa.Field) -> pa.Array:
    """Cast or parse a column. Raises `ArrowInvalid` if a value would change."""
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    if column.type == TEXT and field.type not in (TEXT, pa.large_binary()):
        column = _parsable(pc.ascii_trim_whitespace(column), field.type, field.metadata or {})
    return column.cast(field.type)


def _parsable(texts: pa.Array, wanted: pa.DataType, hints: dict[bytes, bytes]) -> pa.Array:
    nulls = MISSING if pa.types.is_floating(wanted) else MISSING + NOT_A_NUMBER
    texts = pc.if_else(pc.is_in(texts, pa.array(nulls, TEXT)), None, texts)
    if decimal := hints.get(b"decimal"):
        texts = plain_numbers(texts, decimal.decode())
    elif order := hints.get(b"dates"):
        texts = iso_times(texts, order.decode())
    if pa.types.is_integer(wanted) and pc.any(pc.ends_with(texts, ".0")).as_py():
        return pc.replace_substring(texts, ".0", "")
    if pa.types.is_decimal(wanted):
        # Arrow overflows unseen if the digits are too many, though the last are only zeros.
        return pc.replace_substring_regex(texts, r"(\.\d+?)0+$", r"\1")
    return pc.starts_with(texts, "t", ignore_case=True) if wanted == pa.bool_() else texts


def as_key(column: pa.Array) -> pa.Array:
    """Give equal keys equal bits: shuffles and DuckDB tell -0.0 from 0.0, and NaNs apart."""
    if not pa.types.is_floating(column.type):
        return column
    nan, zero = (pa.scalar(value, column.type) for value in (float("nan"), 0.0))
    return pc.if_else(pc.is_nan(column), nan, pc.add(column, zero))


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """A frame whose types depend on the schema alone, not on the nulls in these rows."""
    columns = {
        field.name: _series(column.combine_chunks(), field)
        for field, column in zip(table.schema, table.columns, strict=True)
    }
    return pd.DataFrame(columns, copy=False)


def _series(column: pa.Array, field: pa.Field) -> pd.Series:
    kind = column.type
    if KEEPS_NAN.encode() in (field.metadata or {}):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    if kind == TEXT:
        return pd.Series(column, dtype="str")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        nullable = pd.Series(dtype=kind.to_pandas_dtype()).convert_dtypes().dtype
        return column.to_pandas(types_mapper={kind: nullable}.get if field.nullable else None)
    if pa.types.is_floating(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return column.to_pandas()
    return pd.Series(column, dtype=pd.ArrowDtype(kind))
