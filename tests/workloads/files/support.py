"""Ways to write small tables, and to read surveyed ones back."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinbench.common.errors import BadInput
from joinbench.devices import get_device
from joinbench.spec import FilesSpec
from joinbench.workloads.answer import answer_of
from joinbench.workloads.join.files.survey import survey

CPU = get_device("cpu")
HOWS = ("inner", "left", "right", "outer")
PAYLOADS = {
    "small": pa.array([1, 2, 3, 4], pa.int8()),
    "exact": pa.array([2**62 + 1, None, -5, 0]),
    "unsigned": pa.array([2**64 - 1, 1, None, 2], pa.uint64()),
    "flag": pa.array([True, False, True, True]),
    "maybe": pa.array([True, None, False, True]),
    "real": pa.array([0.5, float("nan"), None, -0.0], pa.float32()),
    "text": pa.array(["é", "", None, "NA"]),
    "coded": pa.array(["a", "b", None, "a"]).dictionary_encode(),
    "money": pa.array([Decimal("1.10"), None, Decimal("-3.00"), Decimal("0.01")]),
    "day": pa.array([date(2024, 1, 2), None, date(9999, 12, 31), date(1900, 1, 1)]),
    "zoned": pa.array([datetime(2024, 3, 31, 1, tzinfo=UTC), None] * 2, pa.timestamp("ns", "CET")),
    "clock": pa.array([time(1, 2), None] * 2),
    "span": pa.array([timedelta(seconds=1), None] * 2),
    "bytes": pa.array([b"\xff\x00", b"", None, b"a"]),
    "list": pa.array([[1, None], [], None, [2**62 + 1]]),
    "struct": pa.array([{"a": 1, "b": "x"}, None, {"a": None, "b": "y"}, {"a": 2, "b": None}]),
    "map": pa.array([[("a", 1)], None, [], [("b", 2)]], pa.map_(pa.string(), pa.int64())),
    "nothing": pa.nulls(4),
}


def write(path, content, **options):
    """Text or bytes as they are, and a dict of columns as Parquet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path, **options)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def pair(folder, left, right):
    return [
        write(folder / f"{name}.{'parquet' if isinstance(content, dict) else 'csv'}", content)
        for name, content in (("left", left), ("right", right))
    ]


def read(files, side="left", count=3):
    """The table, put together from partitions that must each have the declared types."""
    partitions = [files.partition(side, index, count, CPU) for index in range(count)]
    for partition in partitions:
        pd.testing.assert_series_equal(partition.dtypes, files.meta(side).dtypes)
    whole = pd.concat(partitions, ignore_index=True)
    assert len(whole) == files.table_rows(side)
    return whole


def values(column):
    return pa.array(column, from_pandas=True).to_pylist()


def pandas_answer(files, how, left, right):
    # pandas would round plain integers that gain nulls.
    left, right = (
        table.astype({name: "Int64" for name, kind in table.dtypes.items() if kind == "int64"})
        for table in (left, right)
    )
    return answer_of(left.merge(right, on=list(files.keys), how=how), files.columns(), CPU)


def cells(files, side="left", count=3):
    return {name: values(column) for name, column in read(files, side, count).items()}


def stated(**settings):
    """What the spec makes of these settings, given for the left table."""
    return FilesSpec(left_format=settings).model_dump()


def faults_of(left, right, keys=("k",), *settings):
    with pytest.raises(BadInput) as caught:
        survey(str(left), str(right), keys, *settings)
    return caught.value.args
