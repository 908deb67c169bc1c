"""Numbers and dates have the value that their writer meant, or the run asks which that is."""

from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from joinbench.workloads.join.files.survey import survey
from tests.workloads.files.support import cells, faults_of, pair, stated, write

DAYS = [datetime(2024, 1, 31), datetime(2024, 2, 1)]


def paths(folder, written, separator=";"):
    rows = (f'{number}{separator}"{cell}"\n' for number, cell in enumerate(written))
    return pair(folder, f"k{separator}v\n{''.join(rows)}", "k\n1\n")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1,5", "-2", "1,234"], [1.5, -2.0, 1.234]),
        (["1.234,5", "1.234", "NA"], [1234.5, 1234.0, None]),
        (["1,234.5", "1,234", "\u22122.5"], [1234.5, 1234.0, -2.5]),
        (["1\u00a0234,5", "1,5E+03"], [1234.5, 1500.0]),
        (["1.234.567", "1.234", "12,0"], [1234567, 1234, 12]),
        (["1,234,567", "12,34,567", "1'234"], [1234567, 1234567, 1234]),
        (["9,007,199,254,740,993"], [2**53 + 1]),
        (["123456789012345678.01", "1"], [Decimal("123456789012345678.01"), Decimal("1.00")]),
        (["0.30000000000000004", "1.500000000000000000"], [0.1 + 0.2, 1.5]),
        (["1e+999", "1.5"], ["1e+999", "1.5"]),
        (["NaN", "", "0.5"], [float("nan"), None, 0.5]),
        (["t", "f", ""], [True, False, None]),
        (["31/01/2024", "01/02/2024", ""], [*DAYS, None]),
        (["1/31/2024", "2/1/2024"], DAYS),
        (["31.01.2024", "1.2.2024"], DAYS),
        (["2024/01/31", "2024-02-01"], DAYS),
        (["31 Jan 2024", "01-FEB-2024"], DAYS),
        (["January 31, 2024", "Feb 1 2024"], DAYS),
        (["01/01/2024"], [datetime(2024, 1, 1)]),
        (["1/31/2024 12:00:00 AM", "2/1/2024 1:05 PM"], [DAYS[0], datetime(2024, 2, 1, 13, 5)]),
        (
            ["2024-01-31 00:00:00 UTC", "2024-02-01 01:00 +0100"],
            [d.replace(tzinfo=UTC) for d in DAYS],
        ),
        (["2024-01-31 00:00:00.0000001"], [pd.Timestamp("2024-01-31 00:00:00.0000001")]),
        (["2024-01-31 00:00Z", "2024-01-31 00:00"], ["2024-01-31 00:00Z", "2024-01-31 00:00"]),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_where_one_reading_fits(tmp_path, written, meant):
    got = cells(survey(*paths(tmp_path, written), ["k"]))["v"]
    assert list(map(str, got)) == list(map(str, meant))
    assert [isinstance(value, str) for value in got] == [isinstance(v, str) for v in meant]


@pytest.mark.parametrize(
    ("value", "separator", "setting", "readings"),
    [
        ("1.234", ";", "decimal", {"point": 1.234, "comma": 1234}),
        ("1,234", ";", "decimal", {"point": 1234, "comma": 1.234}),
        ("1,234", ",", "decimal", {".": 1234, ",": 1.234}),
        ("1,5", ",", "decimal", {"comma": 1.5}),
        ("01/02/2024", ",", "dates", {"dmy": DAYS[1], "mdy": datetime(2024, 1, 2)}),
        ("31/01/24", ",", "dates", {"dmy": DAYS[0], "ymd": datetime(2031, 1, 24)}),
        ("31-Jan-69", ",", "dates", {"dmy": datetime(1969, 1, 31)}),
    ],
)
def test_where_several_do(tmp_path, value, separator, setting, readings):
    both = paths(tmp_path, ["", value], separator)
    [fault] = faults_of(*both)
    assert f"left.csv, line 3: {value!r} in 'v'" in fault
    assert f"workload.files.left_format.{setting}" in fault
    for choice, meant in readings.items():
        assert cells(survey(*both, ["k"], stated(**{setting: choice})))["v"] == [None, meant]
    assert cells(survey(*both, ["k"], stated(text="v")))["v"][1] == value


@pytest.mark.parametrize(
    ("written", "given", "said"),
    [
        (["1.5", "2,5"], {}, "line 3: '2,5' in 'v' has another decimal mark than '1.5'"),
        (["31/01/2024", "01/31/2024"], {}, "is not in the order of '31/01/2024'"),
        (["1.5"], {"decimal": "comma"}, "'1.5' in 'v' has no decimal comma"),
        (["31/01/2024"], {"dates": "mdy"}, "is no date in the order mdy"),
    ],
)
def test_where_none_does(tmp_path, written, given, said):
    [fault] = faults_of(*paths(tmp_path, written), ["k"], stated(**given))
    assert said in fault


def test_one_column_speaks_for_another_but_not_for_a_file_with_another_separator(tmp_path):
    first = write(tmp_path / "a.csv", "k;a;b;c;d\n1;2,5;1.234;31/01/2024;01/02/2024\n")
    assert cells(survey(first, first, ["k"])) == {
        "k": [1], "a": [2.5], "b": [1234], "c": DAYS[:1], "d": DAYS[1:],
    }  # fmt: skip
    write(tmp_path / "b.csv", "k|a\n2|1.250\n")
    assert "b.csv, line 2: '1.250' in 'a'" in faults_of(tmp_path, first)[0]


@seed(4)
@settings(max_examples=12, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False),
            st.decimals(-(10**20), 10**20, places=4),
            st.integers(-(2**63), 2**63 - 1),
            st.datetimes(datetime(1000, 1, 1)),
        ),
        max_size=6,
    ),
    clock=st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%d %B %Y %X,%f"]),
    marks=st.sampled_from([",.", ".,", " ,"]),
)
def test_any_value_comes_back_unchanged(tmp_path_factory, rows, clock, marks):
    rows = [*rows, (0.5, Decimal("12345678901234567.8901"), 10**7, DAYS[0])]
    local = str.maketrans(",.", marks)
    text = "".join(
        f"{k};{real!r};{f'{money:,f}'.translate(local)};{time.strftime(clock)}\n"
        for real, money, k, time in rows
    )
    path = write(tmp_path_factory.mktemp("csv") / "a.csv", f"k;real;money;time\n{text}")
    got = cells(survey(path, path, ["k"]))
    assert list(zip(got["real"], got["money"], got["k"], got["time"], strict=True)) == rows
