"""`samples/merge.v1.*` are the files and the console output of one run of dask-cuda 26.10."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.cluster import environment, serving
from tests.sharing.support import SAMPLES, command, imported, refused, stored, written

DASK_CUDA = Path(sys.prefix, "dask-cuda")
CONSOLE = (SAMPLES / "merge.v1.txt").read_text()


@pytest.fixture
def saved(tmp_path):
    for end in (".json", ".npy", ".address_map.json"):
        shutil.copy(SAMPLES / f"merge.v1{end}", tmp_path)
    return tmp_path / "merge.v1.json"


def rates(run):
    return {(link.source, link.target): link.bytes_per_s for link in run.links}


def assert_files_and_console_agree(saved, console):
    times_s = list(json.loads(saved.read_text())["wallclock"].values())
    (of_files,) = imported(saved, "--site", "north")
    assert command("import", "-", stdin=console).code == 0
    (pasted,) = (run for run in stored() if run.id != of_files.id)
    assert [sample.seconds for sample in of_files.samples] == times_s
    assert [sample.seconds for sample in pasted.samples] == pytest.approx(times_s, rel=0.006)
    assert len(rates(pasted)) == 2 and rates(pasted) == pytest.approx(rates(of_files), rel=0.006)
    assert (of_files.spec, of_files.site, pasted.site) == (pasted.spec, "north", "unknown")
    for run in (of_files, pasted):
        assert (run.left_rows, run.input_bytes, run.device) == (400_000, 12_800_000, "cpu")
        assert (run.source, run.spec["cluster"]["workers"]) == ("dask-cuda", 2)
        assert run.spec["cluster"]["provider"] is run.spec["workload"]["seed"] is None
        assert {(s.engine, s.status) for s in run.samples} == {("dask-tasks", "unverified")}


def test_its_files_and_its_console_output_tell_the_same(saved):
    assert_files_and_console_agree(saved, CONSOLE)


@pytest.mark.slow
@pytest.mark.skipif(not DASK_CUDA.exists(), reason="make test-slow installs dask-cuda, on Linux")
def test_the_real_benchmark_is_read(tmp_path):
    env = environment(DASK_CUDA)
    with serving("tests.gpu.cluster", env=env) as address:
        options = ["--type", "cpu", "--chunk-size", "200000", "--runs", "2"]
        options += ["--ignore-size", "1kB", "--markdown"]
        options += ["--scheduler-address", address, "--output-basename", "a.b"]
        console = subprocess.check_output(
            [sys.executable, "-m", "dask_cuda.benchmarks.local_cudf_merge", *options],
            env=env,
            cwd=tmp_path,
        )
    assert_files_and_console_agree(tmp_path / "a.b.json", console)


def test_a_link_goes_from_the_sender_and_the_addresses_tell_the_protocol(saved):
    figures = np.zeros((2, 2, 9), "float32")
    figures[0, 1] = range(1, 10)
    np.save(saved.with_suffix(".npy"), figures)
    written(saved.with_suffix(".address_map.json"), '{"ucx://b:1": 1, "ucx://a:1": 0}')
    (found,) = imported(saved)
    assert rates(found) == {("ucx://b:1", "ucx://a:1"): 4}
    assert found.spec["cluster"]["protocol"] == "ucx"
    assert found.spec["cluster"]["ucx"]["nvlink"] is None


def test_its_three_files_are_one_run_however_they_come(saved, tmp_path):
    alone = written(tmp_path / "alone/x.json", saved.read_text())
    assert not imported(alone)[0].links
    found = command("import", *tmp_path.glob("merge.*"), "--json").json
    assert (len(found["files"]), found["samples_added"], found["samples_skipped"]) == (1, 0, 3)
    assert [len(run.links) for run in stored()] == [2]
    saved.unlink()
    assert "merge.v1.json, which is not beside it" in refused(saved.with_suffix(".npy"))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_an_array_is_never_unpickled_or_believed_about_its_size(saved, tmp_path):
    array = saved.with_suffix(".npy")
    np.save(array, np.full((2, 2, 9), Trap(tmp_path / "sprung")), allow_pickle=True)
    assert ".npy beside it" in refused(saved) and not (tmp_path / "sprung").exists()
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6, 9)}
    np.lib.format.write_array_header_1_0(huge := io.BytesIO(), header)
    saved.with_suffix(".address_map.json").unlink()
    written(array, huge.getvalue())
    assert ".npy beside it" in refused(saved)
    np.save(array, np.full((2, 2, 9), np.nan))
    assert "out of range" in refused(saved)


@pytest.mark.parametrize(
    ("column", "value", "said"),
    [("wallclock", None, "wallclock is"), ("rows_per_chunk", 5, "differs between repeats")],
)
def test_a_bad_value_is_named_with_its_line(saved, column, value, said):
    columns = json.loads(saved.read_text())
    columns[column]["1"] = value
    text = json.dumps(columns, indent=1)
    line = text.splitlines().index(f' "{column}": {{') + (3 if value is None else 1)
    assert f"line {line}: {column}" in (message := refused(written(saved, text)))
    assert said in message


def test_half_a_surrogate_pair_in_a_setting_is_replaced(saved):
    columns = json.loads(saved.read_text())
    columns["backend"] = dict.fromkeys(columns["backend"], "a\ud800")
    assert imported(written(saved, json.dumps(columns)))[0].engines == ["a\ufffd"]


def test_another_of_its_benchmarks_is_refused(tmp_path):
    assert "local_cudf_merge" in refused(written(tmp_path / "g.json", '{"wallclock":{"0":1}}'))
    other = CONSOLE.replace("Merge benchmark", "Groupby benchmark")
    assert "the Groupby benchmark" in refused(written(tmp_path / "g.txt", other))


def test_every_older_console_layout_is_read():
    first, second, third = sorted(imported(SAMPLES / "older.txt"), key=lambda run: run.started_at)
    assert [sample.seconds for sample in first.samples] == [2.1, 0.95025]
    assert (rates(first), first.input_bytes) == ({("worker 1", "worker 0"): 2e9}, None)
    assert first.spec["workload"]["rows_per_worker"] == 50_000_000
    assert first.spec["cluster"]["workers"] is first.device is first.left_rows is None
    assert (second.input_bytes, second.spec["workload"]["match_fraction"]) == (3_200_000_000, 1)
    assert [sample.seconds for sample in third.samples] == [1.5, 1.5, 665]
    assert (third.engines, third.input_bytes) == (["explicit-comms"], 4_800_000_000)
    assert (third.left_rows, third.right_rows) == (200_000_000, 100_000_000)
    assert third.spec["cluster"]["ucx"] == {"infiniband": False, "nvlink": None, "rdmacm": None}
    assert third.spec["cluster"]["gpu"]["device_memory_limit"] == 8 * 2**30
    assert rates(third) == {("ucx://10.0.0.2:6", "ucx://10.0.0.1:5"): 2 * 2**30}
    assert command("import", SAMPLES / "older.txt", "--json").json["samples_added"] == 0


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("950.25 ms", "950,25 ms", "line 12: '950,25 ms'"),
        ("4.00 s      | 800.00 MB/s", "4.0", "line 29"),
        ("800.00 MB/s\n" + "=" * 31, "800.00 MB/s", "line 18: this benchmark's output is cut"),
        ("Shuffle benchmark", "", "no title"),
        ("Chunk-size  | 50000000\nFrac-match  | 0.3\n", "", "line 3: the line Rows-per-chunk"),
    ],
)
def test_a_damaged_paste_is_refused_with_its_line(old, new, said, tmp_path):
    text = (SAMPLES / "older.txt").read_text()
    assert said in refused(written(tmp_path / "paste.txt", text.replace(old, new)))


def test_the_lines_of_the_older_benchmark_json_are_grouped_into_runs(tmp_path):
    usual = {"backend": "dask", "merge_type": "gpu", "rows_per_chunk": 10, "broadcast": True}
    usual |= {"base_chunks": 2, "other_chunks": 2, "protocol": "tcp", "data_processed": 640}
    rows = [
        usual | {"wall_clock": seconds, "throughput": 640 / seconds, "(00,01)_50%": rate}
        for seconds, rate in ((1.5, 7), (2.5, 7), (3.5, 8))
    ]
    found = imported(written(tmp_path / "b.json", "\n".join(map(json.dumps, rows))))
    assert sorted([s.seconds for s in run.samples] for run in found) == [[1.5, 2.5], [3.5]]
    assert {rates(run)["worker 1", "worker 0"] for run in found} == {7, 8}
    assert found[0].engines == ["dask-broadcast"]


def test_nothing_is_said_of_workers_that_a_file_does_not_describe(saved):
    (run,) = imported(saved)
    warnings = command("show", run.id, "--json").json["warnings"]
    assert (len(run.links), [each for each in warnings if "UCX" in each]) == (2, [])
