"""What a join's result is checked by: its row count and the sum of its rows' hashes.

A row's hash is ``mix(sum of its cells' hashes)``. The sum over rows ignores their order, while the
outer `mix` ties cells together, so that a payload on the wrong row shows. The inner sum lets a
workload hash each input table alone, and add the two shares of a joined row.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench.devices import Array, Device, Frame, Series
from joinbench.workloads.base import Answer
from joinbench.workloads.hashing import U64, hash_text, mix, mix_in_place, salt

if TYPE_CHECKING:
    from distributed import Client

How = Literal["inner", "left", "right", "outer"]
Side = Literal["left", "right"]
Kind = Literal["integer", "unsigned", "float", "boolean", "time", "text", "other"]

SIDES: tuple[Side, Side] = ("left", "right")
_NULL = salt("null")
_KINDS: dict[str, Kind] = {"i": "integer", "u": "unsigned", "f": "float", "b": "boolean"}


@dataclass(frozen=True)
class Column:
    """A column of the result: where it comes from, and its kind there.

    It is hashed as that kind whatever an engine makes of it, so that a cast shows if it rounds.
    """

    name: str
    source: str
    origin: Side | Literal["key"]
    kind: Kind


def answer_of_parts(
    client: "Client", of_part: Callable[..., Answer], *arguments: Sequence[Any]
) -> Answer:
    """Each part is hashed where it is."""
    return sum(client.gather(client.map(of_part, *arguments, key="checksum", pure=False)), Answer())


def answer_in_shares(
    client: "Client", of_share: Callable[..., Answer], subject: str | None, device: Device
) -> Answer:
    """A known answer. Each thread works out ``of_share(subject, index, count, device)``."""
    count = sum(client.nthreads().values())
    return answer_of_parts(
        client, partial(of_share, subject, count=count, device=device), range(count)
    )


def keeps_unmatched(how: How, side: Side) -> bool:
    return how in (side, "outer")


def gains_nulls(how: How, side: Side) -> bool:
    return keeps_unmatched(how, "right" if side == "left" else "left")


def result_columns(left: pd.DataFrame, right: pd.DataFrame, keys: Sequence[str]) -> list[Column]:
    """The columns of ``pandas.merge``, given empty inputs whose keys have the same types."""
    columns = [Column(key, key, "key", kind_of(left[key].dtype)) for key in keys]
    for side, table, suffix in zip(SIDES, (left, right), "xy", strict=True):
        for source, dtype in table.drop(columns=list(keys)).dtypes.items():
            name = f"{source}_{suffix}" if source in left and source in right else source
            columns.append(Column(name, source, side, kind_of(dtype)))
    return columns


def kind_of(dtype: object) -> Kind:
    if isinstance(dtype, pd.CategoricalDtype):
        return kind_of(dtype.categories.dtype)
    if isinstance(dtype, pd.StringDtype):
        return "text"
    if isinstance(dtype, pd.ArrowDtype):
        return "other"
    code: str = dtype.kind  # type: ignore[attr-defined]
    return "time" if code in "mM" else _KINDS.get(code, "other")


def input_share(table: Frame, columns: Iterable[Column], device: Device) -> Array:
    """What these columns of an input table add to the hash of each row that they end up in."""
    return _share(len(table), [(column, table[column.source]) for column in columns], device)


def null_share(columns: Iterable[Column]) -> np.uint64:
    """What these columns add to the hash of a row in which they are all empty."""
    return mix(np.array([_NULL ^ salt(column.name) for column in columns], U64)).sum(dtype=U64)  # type: ignore[no-any-return]


def answer_of_shares(shares: Array) -> Answer:
    """The answer for rows whose columns' shares have all been added up."""
    return Answer(len(shares), int(mix(shares).sum(dtype=U64)))


def answer_of(result: Frame, columns: Sequence[Column], device: Device) -> Answer:
    """The answer that one partition of an engine's result gives."""
    total = Answer()
    for rows in batches(range(len(result)), device):
        batch = device.rows(result, rows)
        cells = [(column, batch[column.name]) for column in columns]
        total += answer_of_shares(_share(len(batch), cells, device))
    return total


def batches(rows: range, device: Device) -> Iterator[range]:
    for start in range(0, len(rows), device.batch_rows):
        yield rows[start : start + device.batch_rows]


def _share(rows: int, cells: Iterable[tuple[Column, Series]], device: Device) -> Array:
    xp = device.arrays
    share, words, spare = (xp.zeros(rows, dtype=U64) for _ in range(3))
    for column, values in cells:
        words[...] = _words(values, column, device)
        words[device.nulls(values)] = _NULL
        words ^= salt(column.name)
        share += mix_in_place(words, spare)
    return share


def _words(values: Series, column: Column, device: Device) -> Array:
    """A word for each value, and any word for a null."""
    if column.kind == "text":
        return hash_text(device.text(values), device)
    if column.kind == "other":
        listed = device.to_arrow(values)
        if pa.types.is_decimal(listed.type) and listed.type.precision <= 38:
            return device.arrays.asarray(_decimal_words(listed))
        # Python's times stop at microseconds.
        listed = listed.cast(pa.int64()) if pa.types.is_time64(listed.type) else listed
        printed = pa.array(map(repr, listed.to_pylist()), pa.large_string())
        on_device = device.from_host(pd.DataFrame({"text": pd.Series(printed, dtype="str")}))
        return hash_text(device.text(on_device["text"]), device)
    numbers = device.numbers(values)
    if column.kind != "float":
        return _integer_words(numbers, "u" if column.kind == "unsigned" else "i")
    # Adding zero turns -0.0 into 0.0, which joins treat as the same key. cuDF's NaN is no null.
    floats = _doubles(numbers) + (0.0 if column.origin == "key" else -0.0)
    return device.arrays.where(floats != floats, _NULL, floats.view(U64))


def _doubles(numbers: Array) -> Array:
    doubles = numbers.astype(np.float64)
    if numbers.dtype != np.float32:
        return doubles
    # CuPy's cast takes the smallest float32s for zero. Their bits count steps of 2**-149.
    bits = numbers.view(np.uint32)
    steps = (bits & 0x7FFFFFFF).astype(np.float64)
    return np.where(steps < 2**23, np.where(bits >> 31 != 0, -steps, steps) * 2.0**-149, doubles)


def _decimal_words(decimals: pa.Array | pa.ChunkedArray) -> Array:
    scale, whole = decimals.type.scale, pa.chunked_array(decimals).combine_chunks()
    if whole.type.bit_width != 128:
        whole = whole.cast(pa.decimal128(38, scale))
    halves = np.frombuffer(whole.buffers()[1] or b"", U64, 2 * len(whole), 16 * whole.offset)
    words = halves[1::2] * (salt("scale", scale) | U64(1))
    words += halves[::2]
    words += salt("scale", scale)
    return words


def _integer_words(numbers: Array, sign: str) -> Array:
    """pandas makes floats of integers that gain nulls. Each must still be the integer it was."""
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(f"{sign}8", copy=False)
    if numbers.dtype.kind in (sign, "b"):
        return whole.view(U64)
    # What has no such integer is cut, wrapped round or clipped by the cast.
    is_other = (whole < 0) != (numbers < 0)
    if numbers.dtype.kind == "f":
        is_other |= (whole != numbers) | (numbers >= 2.0 ** (63 + (sign == "u")))
    return whole.view(U64) + is_other.astype(U64) * _NULL
