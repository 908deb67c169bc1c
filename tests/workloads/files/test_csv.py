"""However a CSV file was saved, it reads as the clean one does, or is refused by line."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from joinbench.spec.validation import validate
from joinbench.store import nights
from joinbench.workloads.join.files.survey import survey
from tests.support import records
from tests.workloads.files.support import CPU, faults_of, pair, read, stated, values, write

CLEAN = "k,name,x\n1,Zoë,1.5\n2,elk,\n3,NA,-2.25\n"
TABLE = pd.DataFrame({"k": [1, 2, 3], "name": ["Zoë", "elk", "NA"], "x": [1.5, None, -2.25]})
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n,\n"),
    "title": "Stock, by week, in k, for 2024\n\n" + CLEAN.replace(",", ";"),
    "padded title": "\ufeffStock;;\r\n;;\r\n" + CLEAN.replace(",", ";") + ";;\r\n",
    "title that names the key": "Sorted by,k\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": '"k","name","x"\n"1","Zoë","1.5"\n"2","elk",""\n"3","NA","-2.25"\n',
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "bar after each row but the header": "k|name|x\n1|Zoë|1.5|\n2|elk||\n3|NA|-2.25|\n",
    "separator after the header alone": CLEAN.replace("x\n", "x,\n"),
    "spaces before quotes": 'k, "name", x\n1, "Zoë", 1.5\n2, "elk" , \n3, "NA", -2.25\n',
    "key in upper case": CLEAN.replace("k,name", "K,name"),
    "header repeated": CLEAN.replace("2,elk", "k,name,x\n2,elk"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "ctrl-a": CLEAN.replace(",\n", ",\\N\n").replace(",", "\x01"),
}


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, content in enumerate(members):
            archive.writestr(f"{number}.csv", content)
    return buffer.getvalue()


def alone(path, key="k"):
    return survey(path, path, [key])


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_reads_as_the_clean_file(tmp_path, text):
    pd.testing.assert_frame_equal(read(alone(write(tmp_path / "a.csv", text))), TABLE)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("GZ", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", zipped),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("lz4", lambda data: pa.compress(data, "lz4", asbytes=True)),
    ],
)
def test_compressed(tmp_path, suffix, compress):
    path = write(tmp_path / f"a.csv.{suffix}", compress(SAVED["padded title"].encode()))
    pd.testing.assert_frame_equal(read(alone(path)), TABLE)


@pytest.mark.parametrize(
    ("encoding", "text", "suffix"),
    [
        ("utf-16", CLEAN.replace(",", "\t").replace("\n", "\r\n"), "txt"),
        ("utf-16-be", SAVED["padded title"], "csv.gz"),
        ("UTF-16LE", CLEAN.replace("ë", "ā"), "csv"),
        ("windows-1252", SAVED["spaces before quotes"], "zip"),
        ("cp1252", CLEAN + "4,a,1\n" * 200_000 + "5,€,2\n", "csv"),
    ],
    ids=lambda value: value[:12],
)
def test_another_encoding_is_read_once_it_is_stated(tmp_path, encoding, text, suffix):
    pack = {"csv.gz": gzip.compress, "zip": zipped}.get(suffix, bytes)
    path = write(tmp_path / f"a.{suffix}", pack(text.encode(encoding)))
    plain = write(tmp_path / "plain.csv", text)
    assert "Set workload.files.left_format.encoding" in faults_of(path, plain)[0]
    assert "Set workload.files.right_format.encoding" in faults_of(plain, path)[0]
    files = survey(path, plain, ["k"], stated(encoding=encoding))
    pd.testing.assert_frame_equal(read(files), read(files, "right"))


@pytest.mark.parametrize(
    ("encoding", "content", "said"),
    [
        ("utf-16", CLEAN.encode("utf-16")[:-1], "is not utf-16 text"),
        ("cp1252", b"k,v\n" + b"1,a\n" * 400_000 + b"1,\x81\n", "is not cp1252 text"),
        ("cp1252", CLEAN.encode("utf-16"), "is not cp1252 text"),
        ("cp1252", {"k": [1]}, "encoding is for CSV"),
    ],
    ids=["cut short", "late", "another", "parquet"],
)
def test_an_encoding_that_does_not_fit_is_refused(tmp_path, encoding, content, said):
    [fault] = faults_of(*pair(tmp_path, content, "k\n1\n"), ["k"], stated(encoding=encoding))
    assert said in fault


@pytest.mark.parametrize("name", ["ansi-ish", "hex", "", "a\0"])
def test_only_an_encoding_of_text_may_be_named(name):
    faults = validate({"workload": {"files": {"right_format": {"encoding": name}}}})[1]
    assert "such as utf-16" in faults["workload.files.right_format.encoding"]


def test_a_run_with_no_encoding_stays_in_the_series_of_those_stored_without_the_key():
    files = {"left": "a.csv", "right": "b.csv", "keys": "k"}
    stored, unset = (records.run({"workload": {"files": files}}) for _ in range(2))
    for side in ("left_format", "right_format"):
        del stored.spec["workload"]["files"][side]["encoding"]
    other = records.run({"workload": {"files": files | {"left_format": {"encoding": "cp1252"}}}})
    assert nights._asked(stored) == nights._asked(unset) != nights._asked(other)


@seed(1)
@settings(max_examples=12, deadline=None, database=None)
@given(
    cells=st.lists(st.text('ab,;|\t"\n\r é#\\', max_size=5).map("<{}>".format), max_size=8),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "Report\n", "a,b;c,d\n\n"]),
    count=st.integers(1, 11),
)
def test_any_cells_come_back_once_and_in_order(
    tmp_path_factory, cells, separator, end, title, count
):
    text = io.StringIO(newline="")
    rows = [("k", "cell"), *enumerate(cells)]
    quoting = csv.QUOTE_ALL if end == "\n" else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    path = write(tmp_path_factory.mktemp("csv") / "a.csv", title + text.getvalue())
    assert list(read(alone(path), count=count).itertuples(index=False)) == rows[1:]


def test_values_are_typed_only_when_unambiguous(tmp_path):
    noon = datetime(2024, 1, 2, 12)
    columns = {
        "k": (["1", "2"], "int64", [1, 2]),
        "gap": (["9007199254740993", "NA"], "Int64", [2**53 + 1, None]),
        "whole": (["12.0", ""], "Int64", [12, None]),
        "huge": (["18446744073709551615", "0"], "uint64", [2**64 - 1, 0]),
        "real": (["1", "1e-05"], "float64", [1.0, 1e-5]),
        "flag": (["TRUE", ""], "boolean", [True, None]),
        "time": (["2024-01-02 12:00", ""], "datetime64[us]", [noon, None]),
        "zoned": (
            ["2024-01-02T13:00:00+01:00", "2024-01-02T12:00:00Z"],
            "datetime64[us, UTC]",
            [noon.replace(tzinfo=UTC)] * 2,
        ),
    }
    for name, cells in {
        "zeros": ["007", "12"],
        "country": ["NA", "NA"],
        "priced": ["$1.50", "$5"],
        "lists": ["1,2,3", "5"],
        "hosts": ["192.168.100.200", "10.0.0.1"],
        "no such day": ["2024-02-01", "2024-02-30"],
        "inexact": ["9007199254740993", "0.5"],
        "too long": ["99999999999999999999", "1"],
        "phone": ["+4930", "+4940"],
        "part": ["1e5", "2E3"],
    }.items():
        columns[name] = (cells, "str", cells)
    rows = [columns, *zip(*(cells for cells, _, _ in columns.values()), strict=True)]
    files = alone(write(tmp_path / "a.csv", "\n".join(map(";".join, rows))))
    got = {name: (str(column.dtype), values(column)) for name, column in read(files).items()}
    assert got == {name: (dtype, wanted) for name, (_, dtype, wanted) in columns.items()}
    assert any("'priced' is kept as text" in n and "$1.50" in n for n in files.notes)
    assert any("2024-02-30" in note for note in files.notes)


def test_a_large_file_splits_evenly_and_its_last_row_counts_for_types(tmp_path):
    rows = "".join(f"{number},{number},1\n" for number in range(100_000, 200_000))
    files = survey(*pair(tmp_path, f"k,code,n\n{rows}5,007,\n", "k\n5\n"), ["k"])
    whole = read(files, count=7)
    assert whole.k.tolist() == [*range(100_000, 200_000), 5]
    assert (whole.code.iloc[-1], str(whole.n.dtype)) == ("007", "Int64")
    assert all(abs(len(files.partition("left", i, 7, CPU)) - 14_286) < 5 for i in range(7))
    assert files.table_bytes("left") == pytest.approx(whole.memory_usage(deep=True).sum(), 0.05)


def test_files_of_a_table_share_types_but_not_layout(tmp_path):
    write(tmp_path / "a.csv", "k,v\n12,1\n")
    write(tmp_path / "b.csv", "Title\nv;k;\n2.5;012;\n")
    write(tmp_path / "c.csv", "k,v")
    assert read(alone(str(tmp_path))).to_dict("list") == {"k": ["12", "012"], "v": [1.0, 2.5]}


def test_a_comma_in_every_line_of_a_file_with_semicolons(tmp_path):
    files = alone(write(tmp_path / "a.csv", "k;price, EUR\n1;2,5\n2;3,75\n"))
    assert read(files).to_dict("list") == {"k": [1, 2], "price, EUR": [2.5, 3.75]}


def test_one_column_with_other_separators_in_its_values(tmp_path):
    assert read(alone(write(tmp_path / "a.csv", "k\na;b\nc;d\n"))).k.tolist() == ["a;b", "c;d"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("Title\n\nk,v\n1,a\n\n2,b,c\n3,d\n", "line 6, has 3 cells where the header has 2"),
        ('k;v\n1;"a\nb"\n2\n', "line 4, has 1 cell where"),
        ("k;v\n1;a;b\n2;c;d\n3;e;f\n", "line 2, has 3 cells"),
        ('k,v\n1,a\n2,"b\n3,c\n', "line 3, has a quote that is not closed"),
        ('k,v\n1,"a\n2,"b\n3,c\n', "line 2, has a quote that is not closed"),
        ('k\tv\n1\t"cut sho', "line 2, has a quote that is not closed"),
        ('k,v\n1,"cut sho', "line 2, has a quote that is not closed"),
        ("k|v\n1|a|\n2|b|\n3|c|d\n", "line 4, has 3 cells where the header has 2"),
        ('k,v\n1,a\n2,"Big" Joe\n', "line 3, has a quote that is not closed"),
        ("k,v\n1,é\n".encode("cp1252"), "line 2, is not UTF-8"),
        (("k,v\n" + "1,a\n" * 200 + "1,é\n").encode("cp1252"), "line 202, is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1, is not UTF-8"),
        ("", "is empty"),
        ("k,v,v\n1,2,3\n", "more than one column named 'v'"),
        ("k,v\n1," + "x" * 2**22 + "\n", "limit of 1 MiB"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_malformed(tmp_path, content, said):
    [fault] = faults_of(*pair(tmp_path, content, "k\n1\n"))
    assert fault.startswith(f"workload.files.left: {tmp_path / 'left.csv'}")
    assert said in fault


def test_damaged_or_crowded_archives(tmp_path):
    cut = write(tmp_path / "a.csv.gz", gzip.compress(CLEAN.encode())[:-12])
    left, right = faults_of(cut, write(tmp_path / "b.zip", zipped(CLEAN, CLEAN)))
    assert f"cannot read {cut}" in left
    assert "holds several files" in right
