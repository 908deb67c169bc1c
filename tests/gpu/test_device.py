"""The GPU device gives the CPU's data and answers. Runs on hardware, and on the stand-in."""

from datetime import time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from joinbench.devices import get_device
from joinbench.workloads.answer import SIDES, answer_of, result_columns
from joinbench.workloads.join import generated

pytestmark = pytest.mark.gpu
CPU = get_device("cpu")
DATASETS = {
    "dense": generated("merge", rows=3000, skew=0.1, payload_columns=2),
    "sparse": generated("merge", rows=3000, key_type="sparse", match_fraction=0.0),
    "string": generated("merge", rows=3000, key_type="string"),
    "fewer rows than partitions": generated("merge", rows=1, key_type="string"),
    "nullable": generated("merge", rows=3000, how="outer"),
    "blog": generated("blog", rows=3000),
}
MOMENTS = pd.Series(pd.to_datetime(["2026-03-01", None, "1901-05-05", "2026-03-01"]))
COLUMNS = {
    "int8": pd.Series([-1, 0, 127, 3], dtype="int8"),
    "uint64": pd.Series([2**64 - 1, 0, 1, 2], dtype="uint64"),
    "nullable integer": pd.Series([2**62 + 1, None, 0, -4], dtype="Int64"),
    "float32": pd.Series([0.1, np.nan, -1e-45, np.inf], dtype="float32"),
    "boolean": pd.Series([True, False, False, True]),
    "nullable boolean": pd.Series([True, None, False, True], dtype="boolean"),
    "datetime": MOMENTS,
    "zoned datetime": MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "timedelta": MOMENTS - MOMENTS[0],
    "text": pd.Series(["naïve", None, "", "a\0"], dtype="str"),
    "empty text": pd.Series(["", None, "", ""], dtype="str"),
    "category": pd.Series(["b", None, "a", "b"], dtype="category"),
    "decimal": pd.Series(
        [Decimal("1.50"), None, Decimal(0), Decimal(7)], dtype=pd.ArrowDtype(pa.decimal128(5, 2))
    ),
    "list": pd.Series([[1], None, [], [2, 3]], dtype=pd.ArrowDtype(pa.list_(pa.int64()))),
    "struct": pd.Series(
        [{"a": 1}, None, {"a": None}, {"a": 2}], dtype=pd.ArrowDtype(pa.struct({"a": pa.int64()}))
    ),
    "bytes": pd.Series([b"\xff", None, b"", b"a"], dtype=pd.ArrowDtype(pa.large_binary())),
    "time of day": pd.Series(
        [time(9), None, time(0), time(9)], dtype=pd.ArrowDtype(pa.time64("us"))
    ),
}
NESTED = ("list", "struct")


def columns_of(frame):
    return result_columns(frame, frame[["key"]], ["key"])


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("side", SIDES)
def test_generated_partitions_equal_the_cpus(gpu, name, side):
    for index in range(2):
        made = DATASETS[name].partition(side, index, 2, gpu)
        expected = DATASETS[name].partition(side, index, 2, CPU)
        assert {key: made[key].dtype for key in made.columns} == dict(expected.dtypes)
        for key in expected:
            assert made[key].to_arrow().to_pylist() == expected[key].tolist()


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("how", ["inner", "outer"])
def test_known_answers_equal_the_cpus(gpu, name, how):
    dataset = DATASETS[name]
    assert dataset.known_answer(how, 0, 1, gpu) == dataset.known_answer(how, 0, 1, CPU)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("rows", [range(4), range(1, 3)], ids=["whole", "slice"])
def test_each_type_hashes_as_on_the_cpu(gpu, request, name, rows):
    if name in NESTED:
        request.getfixturevalue("cudf")
    frame = pd.DataFrame({"key": range(4), "value": COLUMNS[name]})
    on_gpu = answer_of(gpu.rows(gpu.from_host(frame), rows), columns_of(frame), gpu)
    assert on_gpu == answer_of(CPU.rows(frame, rows), columns_of(frame), CPU)


@pytest.mark.parametrize("name", sorted(COLUMNS.keys() - {"bytes", "time of day", "category"}))
@pytest.mark.usefixtures("cudf")
def test_a_cudf_frame_hashes_as_on_the_cpu_with_none_of_the_engines_code(gpu, monkeypatch, name):
    from joinbench_accelerator.frames.gpu import cudf_frames

    frame = pd.DataFrame({"key": range(4), "value": COLUMNS[name]})
    in_cudf = cudf_frames.to_cudf(gpu.from_host(frame))
    monkeypatch.delattr(cudf_frames, "_from_series")
    on_gpu = answer_of(in_cudf.iloc[1:], columns_of(frame), gpu)
    assert on_gpu == answer_of(frame[1:], columns_of(frame), CPU)


@pytest.mark.parametrize("name", COLUMNS)
def test_frames_end_to_end_are_the_cpus(gpu, request, name):
    if name in NESTED:
        request.getfixturevalue("cudf")
    frame = pd.DataFrame({"key": range(4), "value": COLUMNS[name]})
    pieces = [gpu.from_host(frame[:1]), gpu.rows(gpu.from_host(frame), range(1, 4))]
    on_gpu = answer_of(gpu.concat(pieces), columns_of(frame), gpu)
    assert on_gpu == answer_of(frame, columns_of(frame), CPU)


@pytest.mark.parametrize("seed", range(5))
def test_any_slice_of_any_text_has_the_cpus_buffers(gpu, seed):
    random = np.random.default_rng(seed)
    text = ["".join(random.choice(list("aé€😀 "), size)) for size in random.integers(0, 9, 50)]
    frame = pd.DataFrame({"text": pd.Series(text, dtype="str").mask(random.random(50) < 0.2)})
    rows = range(*sorted(random.integers(0, 51, 2).tolist()))
    found = gpu.text(gpu.rows(gpu.from_host(frame), rows)["text"])
    expected = CPU.text(CPU.rows(frame, rows)["text"])
    assert found.data.get().tolist() == expected.data.tolist()
    assert np.diff(found.offsets.get()).tolist() == np.diff(expected.offsets).tolist()


def test_long_text_is_hashed_in_pieces_to_the_same_answer(gpu, monkeypatch):
    text = pd.Series(["é" * (size * 37 % 101) or None for size in range(9)], dtype="str")
    frame = pd.DataFrame({"key": range(9), "value": text})
    expected = answer_of(frame, columns_of(frame), CPU)
    monkeypatch.setattr(type(gpu), "batch_rows", 5)
    assert answer_of(gpu.from_host(frame), columns_of(frame), gpu) == expected


@pytest.mark.parametrize("prefix", ["", "é-"])
def test_numbers_are_written_as_on_the_cpu(gpu, prefix):
    numbers = np.array([0, 7, 9, 10, 99, 100, 1001, 2**63 - 1])
    text = gpu.to_text(prefix, gpu.arrays.asarray(numbers))
    assert text.to_arrow().to_pylist() == [f"{prefix}{number}" for number in numbers]
