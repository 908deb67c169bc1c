"""Parquet as pandas, Dask and Spark leave it."""

import struct
from datetime import datetime
from decimal import Decimal
from itertools import chain

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinbench.workloads.join.files.oracle import known_answer
from joinbench.workloads.join.files.survey import survey
from tests.workloads.files.support import CPU, PAYLOADS, cells, faults_of, pair, read, values, write


def alone(path):
    return survey(str(path), str(path), ["k"])


def test_every_type_keeps_its_values_in_every_partition(tmp_path):
    files = alone(write(tmp_path / "a.parquet", {"k": range(4), **PAYLOADS}, row_group_size=1))
    table = read(files, count=6)
    for name in PAYLOADS.keys() - {"real", "day"}:
        assert values(table[name]) == PAYLOADS[name].to_pylist(), name
    assert str(values(table.real)) == "[0.5, nan, None, -0.0]"
    assert [day and day.date() for day in values(table.day)] == PAYLOADS["day"].to_pylist()
    wanted = {"small": "int8", "exact": "Int64", "flag": "bool", "maybe": "boolean", "coded": "str"}
    assert {name: str(table[name].dtype) for name in wanted} == wanted


def test_partitions_are_even_whatever_the_files_and_row_groups(tmp_path):
    count = 7
    write(tmp_path / "a.parquet", {"k": range(3)})
    write(tmp_path / "b.parquet", {"k": pa.array([], pa.int64())})
    write(tmp_path / "c.parquet", {"k": range(3, 150_000)}, row_group_size=140_000)
    files = alone(tmp_path)
    assert read(files, count=count).k.tolist() == list(range(150_000))
    sizes = [len(files.partition("left", index, count, CPU)) for index in range(count)]
    assert max(sizes) - min(sizes) <= 1


def test_hive_folders_are_columns_and_markers_are_not_tables(tmp_path):
    root = tmp_path / "run=1"
    write(root / "k=7/city=New%20York/part-0.parquet", {"v": [1, 2]})
    write(root / "k=__HIVE_DEFAULT_PARTITION__/city=NA/part-0.parquet", {"v": [3]})
    for name in ("_SUCCESS", "k=7/.part-0.parquet.crc", "_temporary/a.parquet", "README.md"):
        write(root / name, "no table")
    for location in (root, root / "*/*/*.parquet", root / "k=*"):
        files = alone(location)
        got = {name: values(column) for name, column in read(files).items()}
        assert got == {"v": [1, 2, 3], "k": [7, 7, None], "city": ["New York", "New York", "NA"]}
        assert files.result_rows("inner") == 5
    assert "README.md" in alone(root).notes[0]


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 0, -2), pd.Index([9, 1, 4, 4, 0])])
def test_a_named_pandas_index_is_a_column_and_an_unnamed_one_is_not(tmp_path, index):
    frame = pd.DataFrame({"v": range(5)}, index.rename("k"))
    frame.to_parquet(tmp_path / "named", row_group_size=2)
    frame.reset_index().set_axis(index).to_parquet(tmp_path / "unnamed")
    for name in ("named", "unnamed"):
        got = read(alone(tmp_path / name))
        pd.testing.assert_frame_equal(got, frame.reset_index(), check_like=True)


def test_spark_timestamps_beyond_the_reach_of_nanoseconds(tmp_path):
    content = {"k": [datetime(9999, 12, 31)]}
    path = write(tmp_path / "a.parquet", content, use_deprecated_int96_timestamps=True)
    assert values(read(alone(path)).k) == content["k"]


def test_hive_timestamps_keep_their_nanoseconds(tmp_path):
    content = {"k": pa.array([1001, 1002, None], pa.timestamp("ns"))}
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    files = alone(write(tmp_path / "a.parquet", content, **options))
    assert [time.nanosecond for time in read(files).k.dropna()] == [1, 2]
    assert files.result_rows("inner") == 3


def test_the_time_that_pandas_takes_for_null_is_refused(tmp_path):
    [fault] = faults_of(*pair(tmp_path, {"k": pa.array([-(2**63)], pa.duration("ns"))}, "k\n"))
    assert "takes for null" in fault


def test_later_files_have_one_more_column(tmp_path):
    write(tmp_path / "a.parquet", {"k": [1, 2]})
    write(tmp_path / "b.parquet", {"k": [3], "id": [2**60 + 1]})
    write(tmp_path / "c.parquet", {"K": [4], "ID": [2**60 + 2], "flag": [True]})
    files = alone(tmp_path)
    assert cells(files) == {
        "k": [1, 2, 3, 4],
        "id": [None, None, 2**60 + 1, 2**60 + 2],
        "flag": [None, None, None, True],
    }
    assert "some files lack 'flag', 'id'" in files.notes[0]


def test_a_file_without_the_key_is_not_filled_with_nulls(tmp_path):
    whole = write(tmp_path / "a.parquet", {"k": [1], "v": [1]})
    write(tmp_path / "b.parquet", {"v": [2]})
    [fault] = faults_of(tmp_path, whole)
    assert "b.parquet has 'k'" in fault


def test_decimals_in_one_file_are_not_rounded_to_the_floats_of_another(tmp_path):
    first = write(tmp_path / "a.parquet", {"k": [1], "v": [Decimal("123456789012345678.01")]})
    write(tmp_path / "b.parquet", {"k": [2], "v": [0.5]})
    [fault] = faults_of(tmp_path, first)
    assert "'v' is double in" in fault


@pytest.mark.parametrize(
    ("other", "keys"),
    [
        ({"k": pa.array([1, 2, 3], pa.int32())}, [1, 2, 11]),
        ({"k": [1.0, 2.0]}, [1, 2, 11]),
        ({"k": [Decimal(1), Decimal(2)]}, [1, 2, 11]),
        ("k\n1\n2\n", [1, 2, 11]),
        ("k\n01\n02\n", ["01", "02", "11"]),
        ({"k": ["01", "02", "1", "all"]}, ["01", "02", "11"]),
    ],
)
def test_a_folders_name_has_no_type_of_its_own(tmp_path, other, keys):
    for month in ("01", "02", "11"):
        write(tmp_path / f"table/k={month}/part.parquet", {"v": [int(month)]})
    files = survey(str(tmp_path / "table"), pair(tmp_path, "", other)[1], ["k"])
    assert cells(files) == {"v": [1, 2, 11], "k": keys}
    assert known_answer(files, "inner").rows == 2


def with_counts(path, *counts):
    """A file of 21 rows. Its footer has that number for the file, the column and the row group."""
    write(path, {"k": range(21)}, write_statistics=False)
    data = path.read_bytes()
    start = len(data) - 8 - pq.read_metadata(path).serialized_size
    first, *rest = data[start:].split(bytes([0x16, 2 * 21]))
    footer = [bytes([0x16, 2 * rows]) + after for rows, after in zip(counts, rest, strict=True)]
    return write(path, b"".join([data[:start], first, *footer]))


@pytest.mark.parametrize("total", [0, 5, 40])
def test_the_row_groups_count_and_not_the_total_in_the_footer(tmp_path, total):
    path = with_counts(tmp_path / "a.parquet", total, 21, 21)
    assert pq.read_metadata(path).num_rows == total
    assert cells(alone(path)) == {"k": list(range(21))}


@pytest.mark.parametrize("counts", [(0, 21, 0), (5, 21, 5), (40, 21, 40), (40, 40, 40)])
def test_a_row_group_that_does_not_hold_its_rows_is_refused(tmp_path, counts):
    path = with_counts(tmp_path / "a.parquet", *counts)
    [fault] = faults_of(path, write(tmp_path / "b.csv", "k\n1\n"))
    assert path in fault


def test_no_key_is_made_up_from_the_index_of_rows_that_were_since_filtered(tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame({"v": [5, 6, 7]}).rename_axis("k"))
    pq.write_table(table.slice(1), tmp_path / "a.parquet")
    [fault] = faults_of(tmp_path / "a.parquet", write(tmp_path / "b.csv", "k\n1\n"))
    assert "no column 'k'" in fault


LAST, NEAR = (2_932_896, 86_399_999_999_900), (0, 1001)
"""Days since 1970 and nanoseconds. The first is SQL Server's 9999-12-31 23:59:59.9999999."""
LAST_US = datetime(9999, 12, 31, 23, 59, 59, 999_999)


def with_int96(path, *, nested=False, **columns):
    """No type of Arrow's holds `LAST`, so it takes the place of another time in the bytes."""
    stand_ins = {time: at + 77 for at, time in enumerate(dict.fromkeys(chain(*columns.values())))}
    content = {"k": range(max(map(len, columns.values())))}
    for name, times in columns.items():
        column = pa.array([stand_ins[time] for time in times], pa.timestamp("ns"))
        content[name] = pa.StructArray.from_arrays([column], ["at"]) if nested else column
    options = {"store_schema": False, "compression": "none", "use_dictionary": False}
    write(path, content, use_deprecated_int96_timestamps=True, **options)
    data, packed = path.read_bytes(), lambda day, ns: struct.pack("<qi", ns, day + 2_440_588)
    for time, stand_in in stand_ins.items():
        data = data.replace(packed(0, stand_in), packed(*time))
    return write(path, data)


def test_int96_that_no_type_holds_is_rounded_only_if_chosen_and_only_in_its_column(tmp_path):
    path = with_int96(tmp_path / "a.parquet", until=[LAST, NEAR], seen=[NEAR, NEAR])
    without = survey(path, path, ["k"], {"columns": ["seen"]})
    assert (without.notes, read(without).seen[0].nanosecond) == ((), 1)
    files = alone(path)
    assert cells(files)["until"] == [LAST_US, datetime(1970, 1, 1, microsecond=1)]
    assert read(files).seen[1].nanosecond == 1
    assert "'until' is read in microseconds" in files.notes[0]


@pytest.mark.parametrize("nested", [False, True])
def test_int96_has_one_unit_in_all_of_a_table_s_files(tmp_path, nested):
    with_int96(tmp_path / "a.parquet", nested=nested, until=[NEAR])
    with_int96(tmp_path / "b.parquet", nested=nested, until=[(LAST[0], 0)])
    files, last = alone(tmp_path), datetime(9999, 12, 31)
    assert cells(files)["until"][1] == ({"at": last} if nested else last)
    assert "'until' is read in microseconds" in files.notes[0]


@pytest.mark.parametrize(
    ("times", "said"), [([LAST, NEAR], "could match wrongly"), ([(2**30, 0)], "too far off")]
)
def test_int96_is_refused_where_microseconds_would_mislead(tmp_path, times, said):
    path = with_int96(tmp_path / "a.parquet", until=times)
    assert said in faults_of(path, path, ["until"])[0]


def test_files_may_differ_in_order_width_and_encoding(tmp_path):
    write(tmp_path / "a.parquet", {"k": pa.array([1], pa.int8()), "s": [None], "t": ["x"]})
    write(tmp_path / "b.parquet", {"t": pa.array(["y"]).dictionary_encode(), "s": [5], "k": [300]})
    got = {name: values(column) for name, column in read(alone(tmp_path)).items()}
    assert got == {"k": [1, 300], "s": [None, 5], "t": ["x", "y"]}


@pytest.mark.parametrize("empty", [{"k": pa.array([], pa.string())}, "k\n"])
def test_an_empty_table(tmp_path, empty):
    files = survey(*pair(tmp_path, empty, {"k": ["a", "b"]}), ["k"])
    assert read(files).empty
    assert [known_answer(files, how).rows for how in ("inner", "outer")] == [0, 2]


def test_damaged_footer_and_damaged_page(tmp_path):
    whole = tmp_path / "whole.parquet"
    write(whole, {"k": range(1000)})
    data = whole.read_bytes()
    cut = write(tmp_path / "cut.parquet", data[:-20])
    holed = write(tmp_path / "holed.parquet", data[:4] + bytes(100) + data[104:])
    left, right = faults_of(cut, holed)
    assert left.startswith(f"workload.files.left: cannot read {cut}")
    assert right.startswith(f"workload.files.right: cannot read {holed}")
