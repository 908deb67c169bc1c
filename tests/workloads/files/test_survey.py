"""Finding the files, agreeing on the keys, and saying all that is wrong at once."""

import pickle
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from importlib.util import find_spec

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from dask.tokenize import tokenize

from joinbench.common.errors import JoinbenchError
from joinbench.spec.validation import validate
from joinbench.workloads.join.files import listing, scanner
from joinbench.workloads.join.files import survey as survey_module
from joinbench.workloads.join.files.survey import survey
from tests.workloads.files.support import CPU, faults_of, pair, read, write

DAY = datetime(2024, 1, 2)


def key(*cells, kind=None):
    return {"k": pa.array(cells, kind)}


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        (key(1, 2, kind=pa.int8()), key(2, 300, kind=pa.uint32()), "int64"),
        (key(2, 2**63, kind=pa.uint64()), key(2, None), "UInt64"),
        (key(2, 2**64 - 1, kind=pa.uint64()), key(2, -1), "decimal128(20, 0)[pyarrow]"),
        (key(1, 2), key(2.0, 2.5), "float64"),
        (key(0.0, 1.0), key(-0.0, float("nan")), "float64"),
        (key(Decimal("1.5"), Decimal(2)), "k\n1.50\n7\n", "decimal128(38, 1)[pyarrow]"),
        (key(date(2024, 1, 2)), key(DAY, kind=pa.timestamp("ns")), "datetime64[ns]"),
        (key(date(2024, 1, 2)), "k\n2024-01-02\n", "datetime64[us]"),
        (key(1, 2, kind=pa.timestamp("ns")), key(2, 3, kind=pa.timestamp("ns")), "datetime64[ns]"),
        (key(DAY, kind=pa.timestamp("ms", "CET")), "k\n2024-01-02T00:00Z\n", "datetime64[us, UTC]"),
        ("k\n9007199254740993.0\nx\n", "k\n9007199254740992\nx\n", "str"),
        ("k,v\n1.0,a\n,b\n", "k\n1\n", "Int64"),
        ("k\n01234\n54321\n", "k\n54321\n12340\n", "str"),
        (key("01234", "54321"), "k\n54321\n", "str"),
        ("k,v\nNA,1\nDE,2\n", "k,v\nNA,1\n,2\n", "str"),
        ("k\n007\n7\n", "k\n007\n", "str"),
        (key(1.0, float("nan")), key(1.0, None), "double[pyarrow]"),
        (key(None, -float("nan")), "k\nNaN\n0.5\n", "double[pyarrow]"),
        (key(0.1, 0.2, kind=pa.float32()), "k\n0.1\n0.3\n", "float32"),
        (key(0.1, 0.2), "k\n0.10000000000000001\n", "float64"),
        ("k\n0.1\n0.1000000000000000001\n", "k\n0.1\n", "decimal128(38, 19)[pyarrow]"),
        ("k\n9007199254740993.0\n", key(2**53, 2**53 + 1), "decimal128(38, 0)[pyarrow]"),
        (key(Decimal("1.5")), "k\n1.5\n1.501\n", "decimal128(38, 3)[pyarrow]"),
        (key(Decimal(10**30)), f"k\n{10**30}\n{10**40}\n", "decimal256(76, 0)[pyarrow]"),
        (key(1, kind=pa.timestamp("ns")), "k\n1970-01-01 00:00:00.000000001\n", "datetime64[ns]"),
        (key(date(2024, 1, 31)), "k\n31.01.2024\n01.02.2024\n", "datetime64[us]"),
        (key(1234), 'k\n"1,234"\n"1,234,567"\n', "int64"),
        (key(True, False), "k\nt\n", "bool"),
        (key("1", "a"), "k\n1\n2\n", "str"),
        (key("2024-01-02", "2024-01-03"), "k\n2024-01-02\n", "str"),
        (key("01/02/2024"), "k\n01/02/2024\n", "str"),
        (key("a", " a"), 'k\n" a"\n"a "\n', "str"),
        (key("", "b"), 'k,v\n"",1\n,2\n', "str"),
    ],
)
def test_keys_get_one_type_in_which_one_row_matches(tmp_path, left, right, dtype):
    files = survey(*pair(tmp_path, left, right), ["k"])
    tables = read(files, "left"), read(files, "right")
    assert [str(table.k.dtype) for table in tables] == [dtype, dtype]
    assert files.result_rows("inner") == len(tables[0].merge(tables[1], on="k")) == 1


@pytest.mark.parametrize(
    ("left", "right", "said"),
    [
        (key(1), key("1"), "int64 in the left table and text in the right"),
        ("k\n1\n", "k\n1\nTotal\n", "int64 in the left table and text (it holds 'Total')"),
        ("k\n007\n", "k\n7\n", "7 may have lost leading zeros"),
        ("k\n007\n", key(7), "text (it holds '007')"),
        ("k\n1.234\n12\n", "k\n1234\n", "The point in 1.234 may separate thousands"),
        ('k\n"1,234"\n', "k\n1.234\n", "'1,234'"),
        ("k\n01/02/2024\n", "k\n2024-02-01\n", "'01/02/2024'"),
        (key(2**53 + 1), key(0.5), "beyond 2**53"),
        (key(DAY), key(DAY, kind=pa.timestamp("us", "UTC")), "tz=UTC"),
        (key(True), key(1), "bool in the left"),
        ("k\n1\n", "k\n1\nnone yet\n", "right.csv, line 3"),
        ("k\n1.23457E+15\n", key(1234570000000000), "how a spreadsheet rounds"),
        (key(0.1, kind=pa.float32()), "k\n0.1\n0.100000001\n", "float32 cannot tell"),
        (key("007", "x"), "k\n7\n", "7 may have lost leading zeros"),
        (key("1.5", "2"), "k\n2.0\n", "int64 in the right"),
        (key([1]), key([1]), "cannot be keys"),
        (key(date(9999, 1, 1)), key(1, kind=pa.timestamp("ns")), "does not fit"),
    ],
)
def test_keys_that_cannot_be_compared(tmp_path, left, right, said):
    [fault] = faults_of(*pair(tmp_path, left, right))
    assert fault.startswith("workload.files.keys: ")
    assert said in fault


def test_every_fault_comes_at_once(tmp_path):
    paths = pair(tmp_path, "k,amount,v,v_x\n1,2,3,4\n", "k,Amounts,v\nx,2,3\n")
    missing, collision, types = faults_of(*paths, keys=["k", "amount"])
    assert "the right table has no column 'amount'. The nearest is 'Amounts'" in missing
    assert "two columns named 'v_x'" in collision
    assert "'k' cannot be compared" in types


def test_a_cheap_fault_spares_large_tables_their_scan(tmp_path, monkeypatch):
    paths = pair(tmp_path, "k,v\n1,2\n3\n", "j\n1\n")
    assert len(faults_of(*paths)) == 2
    monkeypatch.setattr(survey_module, "QUICK_SCAN_BYTES", 0)
    [fault] = faults_of(*paths)
    assert "no column 'k'" in fault


def test_nothing_there(tmp_path):
    write(tmp_path / "folder/_SUCCESS", "")
    left, right = faults_of(tmp_path / "a.csv", tmp_path / "folder")
    assert left.startswith(f"workload.files.left: {tmp_path}/a.csv does not exist")
    assert right.startswith(f"workload.files.right: {tmp_path}/folder holds no files")
    left, right = faults_of(tmp_path / "*.csv", "nonesuch://a")
    assert "matches no files" in left
    assert "nonesuch" in right


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("b.parquet", {"k": [1], "w": [1]}, "has 'v', 'w'"),
        ("b.parquet", {"k": ["a"], "v": [1]}, "'k' is string in"),
        ("b.parquet", {"k": [0.5], "v": [1]}, "9007199254740993"),
        ("b.csv", "k,v\n1,1\n", "is Parquet, and one is not"),
    ],
)
def test_files_that_disagree(tmp_path, name, content, said):
    first = write(tmp_path / "a.parquet", {"k": [2**53 + 1], "v": [1]})
    write(tmp_path / name, content)
    [fault] = faults_of(tmp_path, first)
    assert said in fault


@pytest.mark.skipif(find_spec("paramiko") is not None, reason="this back end is installed")
def test_missing_back_end(tmp_path):
    [fault] = faults_of("sftp://127.0.0.1/a.csv", write(tmp_path / "a.csv", "k\n1\n"))
    assert "back end that is not installed" in fault
    assert "paramiko" in fault


@pytest.mark.parametrize(
    "url",
    [
        "memory://me:hunter2@a/b.csv",
        "memory://me:$hunter2@a/b.csv",
        "http://host.invalid/a.csv?token=hunter2",
        "http://host.invalid/a.csv?hunter2",
        "https://hunter2@host.invalid/a.csv",
    ],
)
def test_credentials_in_a_url_are_refused_unrepeated(url):
    files = {"left": url, "right": url, "keys": ["k"]}
    faults = validate({"workload": {"files": files}})[1].values()
    assert len(faults) == 2
    assert all("credentials" in fault and "hunter2" not in fault for fault in faults)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(listing, "MAX_FILES"), (listing, "MAX_TABLE_BYTES"), (scanner, "MAX_COLUMNS")],
)
def test_limits(tmp_path, monkeypatch, module, limit):
    pair(tmp_path, "k,v\n1,2\n", "k,v\n1,2\n")
    monkeypatch.setattr(module, limit, 1)
    assert all("the limit is" in fault for fault in faults_of(tmp_path, tmp_path))


def test_urls_links_and_names_that_look_like_globs(tmp_path):
    target = write(tmp_path / "data [1].csv", "k\n1\n2\n")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/a.csv").symlink_to(target)
    memory = fsspec.filesystem("memory")
    memory.pipe(f"{tmp_path}/a.csv", b"k\n1\n2\n")
    try:
        for location in (target, f"file://{tmp_path}/link*/*.csv", f"memory://{tmp_path}"):
            assert read(survey(location, f"{tmp_path}/linked", ["k"])).k.tolist() == [1, 2]
    finally:
        memory.rm(str(tmp_path), recursive=True)


def test_a_join_too_large_to_build_is_counted(tmp_path):
    table = {"k": np.repeat([7, 8, 9], 10**6)}
    files = survey(*pair(tmp_path, table, table), ["k"])
    assert files.result_rows("inner") == 3 * 10**12
    assert files.heaviest_keys == tuple(
        f"k={value} (1,000,000 left x 1,000,000 right rows)" for value in (7, 8, 9)
    )


def test_travels_to_a_worker_that_has_only_dask(tmp_path, monkeypatch):
    pair(tmp_path, "k\n1\n", {"k": [1, 2]})
    monkeypatch.chdir(tmp_path)
    files, again = (survey("left.csv", "right.parquet", ["k"]) for _ in range(2))
    assert tokenize(files, ensure_deterministic=True) == tokenize(pickle.loads(pickle.dumps(again)))
    worker = """
import pickle, sys
sys.modules.update(dict.fromkeys(["duckdb", "pydantic", "prefect", "sqlalchemy"]))
files, cpu = pickle.load(sys.stdin.buffer)
print([len(files.partition(side, 0, 1, cpu)) for side in ("left", "right")])
"""
    said = subprocess.check_output(
        [sys.executable, "-c", worker], input=pickle.dumps((files, CPU)), cwd=tmp_path.parent
    )
    assert said.strip() == b"[1, 2]"


def test_a_worker_that_sees_other_files_or_none_says_so(tmp_path):
    files = survey(*pair(tmp_path, "k\n1\n", "k\n1\n"), ["k"])
    (tmp_path / "left.csv").unlink()
    write(tmp_path / "right.csv", "k\n1\n2\n")
    with pytest.raises(JoinbenchError, match=r"a worker cannot read .*left\.csv"):
        files.partition("left", 0, 1, CPU)
    with pytest.raises(JoinbenchError, match=r"right\.csv has 6 bytes, but had 4"):
        files.partition("right", 0, 1, CPU)
