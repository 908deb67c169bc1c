"""Specs as people type and save them, and the faults that they get told of."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check
from joinbench.spec import Spec
from joinbench.spec.reading import read_file, read_setting, with_value
from joinbench.spec.validation import validate

EVERY_KEY = """\
name: nightly-join
site: null
track: false
runner: cluster
cluster:
  provider: local
  address: null
  workers: null
  threads_per_worker: 1
  device: auto
  protocol: tcp
  interface: null
  allocator: stock
  gpu: {}
  ucx: {}
  kubernetes: {}
  jobqueue: {}
  mpi: {}
warmup: {enabled: true}
workload:
  kind: join
  dataset: merge
  rows: 2_000_000
  files: {}
  how: inner
  partitions: null
  engines: [dask-tasks, radix]
repeats: 5
limits: {}
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return check(read_file(path)).spec

    return read


def faults_of(call, *arguments):
    with pytest.raises(BadInput) as caught:
        call(*arguments)
    return caught.value.args


def test_the_documented_defaults_are_the_defaults(read):
    chosen = {
        "name": "nightly-join",
        "runner": "cluster",
        "workload": {"engines": "dask-tasks,radix"},
    }
    assert read(EVERY_KEY) == Spec.model_validate(chosen)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "cluster:\n  # workers: 4\n"])
def test_an_empty_file_or_section_gives_the_defaults(read, content):
    assert read(content) == Spec()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_however_it_was_saved(read, encoding, line_end):
    spec = read("name: Zürich\nrepeats: 3\n".replace("\n", line_end).encode(encoding))
    assert (spec.name, spec.repeats) == ("Zürich", 3)


@pytest.mark.parametrize(
    "text", ["2000000", "2_000_000", "2e6", "2E+6", "2.0e6", "'2e6'", "02000000"]
)
def test_counts(read, text):
    assert read(f"workload: {{rows: {text}}}").workload.rows == 2_000_000


@pytest.mark.parametrize("text", ["2.5", "2,000", "2.000", "2M", "-1", "0", "true", "1e99", ".inf"])
def test_what_is_no_count(read, text):
    (fault,) = faults_of(read, f"workload:\n  rows: {text}")
    assert fault.startswith(f"workload.rows: '{text}' will not do")


def test_units(read):
    spec = read(
        "cluster: {memory_limit: 1.5 GB}\ndeadlines: {join: 2h, provision: 90}\n"
        "limits: {min_throughput: 2GiB/s}"
    )
    assert spec.cluster.memory_limit == 1_500_000_000
    assert (spec.deadlines.join, spec.deadlines.provision) == (7200, 90)
    assert spec.limits.min_throughput == 2 * 2**30


@pytest.mark.parametrize(
    "setting",
    [
        "cluster.memory_limit=4 gigs",
        "cluster.memory_limit=4",
        "cluster.memory_limit=GB",
        "deadlines.join=1:00:00",
        "deadlines.join=5 fortnights",
        "limits.min_throughput=10Gb/s",
        "limits.min_throughput=2GiB/h",
    ],
)
def test_a_bad_unit_is_refused_with_an_example(setting):
    key, value = read_setting(setting)
    (fault,) = faults_of(check, with_value({}, key, value))
    assert fault.startswith(f"{key}: ")
    assert "such as" in fault


@pytest.mark.parametrize(
    "name", ["no", "2026-12-25", "1.10", "007", "a\xa0\u200db", "1:00:00", "<b>[red]'; --"]
)
def test_text_stays_text(read, name):
    assert read(f"name: {name}").name == name


def test_every_fault_is_listed_at_once(read, tmp_path):
    faults = faults_of(
        read,
        f"""
        repeats: many
        cluster: {{wokers: 3, device: tpu, interface: ib7}}
        rows: 10
        workload:
          engines: [dask-task]
          files: {{left: {tmp_path}/a.csv, right: {tmp_path}/b.csv, keys: k}}
        """,
    )
    by_key = dict(fault.split(": ", 1) for fault in faults)
    assert by_key.keys() == {
        *("repeats", "rows", "cluster.wokers", "cluster.device", "cluster.interface"),
        *("workload.engines", "workload.files.left", "workload.files.right"),
    }
    assert by_key["cluster.wokers"] == "unknown key. Did you mean cluster.workers?"
    assert by_key["rows"] == "unknown key. Did you mean workload.rows?"
    assert "did you mean dask-tasks?" in by_key["workload.engines"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("workload: {files: {left_on: k}}", "Did you mean workload.files.left_keys?"),
        ("workload: {files: {on: k}}", "Did you mean workload.files.keys?"),
        ("cluster.workers: 2", "on a line of its own"),
        ("repeats: 1\nrepeats: 2", "line 2: repeats is given twice"),
        ("cluster:\n\tworkers: 2", "line 2"),
        ("name:\xa0a\nrepeats: 2", "no-break spaces"),
        ("- a\n- b", "must hold keys and values"),
        ("name: a\n---\nname: b", "single document"),
        ("name: !!python/name:os.system", "tag"),
        ("repeats: !!int many", "tag"),
        ("~: 1", "unknown key"),
        ("name: caf\xe9".encode("cp1252"), "Save it as UTF-8"),
        ("a: " + "[" * 5000, "nested more than 20 deep"),
        ("#" * 2**18 + "\n", "the limit is 256 KiB"),
        ("a: &a [*a]", "more than 10,000 values"),
        ("workload: {rows: 5, rows_per_worker: 5}", "either this or workload.rows"),
        ("workload: {dataset: blog, skew: 0.5}", "blog has no such option"),
        ("workload: {engines: [radix, radix]}", "listed twice"),
        ("cluster: {provider: attach}", "give the scheduler's address"),
        ("cluster: {address: 'tcp://h:1', allocator: keep-heap}", "cannot be changed"),
        ("cluster: {device: cpu}\nworkload: {engines: cudf-polars}", "is for GPU workers"),
        ("cluster: {device: cpu, gpu: {rmm_pool_size: 1GB}}", "use no GPU"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_fault_names_its_cause(read, content, words):
    assert words in "\n".join(faults_of(read, content))


def test_aliases_cannot_blow_up(read):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9) if n else 'x'}]" for n in range(12)]
    assert "more than 10,000 values" in faults_of(read, "\n".join(lines))[0]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("joinbench.common.extras.find_spec", lambda name: None)
    faults = "\n".join(faults_of(check, {"cluster": {"device": "gpu", "protocol": "ucx"}}))
    assert "gpu-cu12 or gpu-cu13" in faults
    assert "ucx-cu12 or ucx-cu13" in faults


@pytest.mark.parametrize("url", ["s3://me:hunter2@bucket/a", "https://host/a?sig=hunter2"])
def test_a_secret_is_refused_without_being_repeated(url):
    faults = faults_of(check, {"workload": {"files": {"left": url}}, "cluster": {"address": url}})
    assert sum("cannot hold a password" in fault for fault in faults) == 2
    assert "hunter2" not in str(faults)


def test_data_that_fits_neither_memory_nor_disk_is_refused_with_both_figures():
    (fault,) = faults_of(check, {"workload": {"rows": "1e12"}, "cluster": {"memory_limit": "1GiB"}})
    assert "inputs 29.10 TiB" in fault
    assert "2.00 GiB of memory" in fault
    assert "of free disk" in fault


def test_a_result_that_cannot_fit_is_refused_with_its_keys(tmp_path):
    (table := tmp_path / "t.csv").write_text("k,v\n" + "7,1\n" * 1_000_000)
    files = {"left": str(table), "right": str(table), "keys": ["k"]}
    (fault,) = faults_of(check, {"workload": {"files": files}})
    assert "1,000,000,000,000 rows" in fault
    assert "k=7" in fault


def test_a_setting_keeps_the_keys_beside_it():
    given = {"cluster": {"workers": "3"}}
    changed = with_value(given, *read_setting("cluster.gpu={rmm_pool_size: 1GB}"))
    assert changed == {"cluster": {"workers": "3", "gpu": {"rmm_pool_size": "1GB"}}}
    assert given == {"cluster": {"workers": "3"}}


def test_a_stored_spec_reads_back_the_same(read):
    spec = read(
        "cluster: {memory_limit: 2GiB}\nworkload: {rows_per_worker: 1e3}\ndeadlines: {join: 1m}"
    )
    assert check(spec.model_dump(mode="json")).spec == spec


KEYS = st.sampled_from(
    ["cluster", "workload", "files", "keys", "rows", "engines", "name", "x", None]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_values_give_a_spec_and_worded_faults(values):
    spec, faults = validate(values)
    assert Spec.model_validate(spec.model_dump(mode="json")) == spec
    assert all(fault.endswith((".", "?")) for fault in faults.values())


@pytest.mark.parametrize(
    "path",
    [
        p
        for p in Path(__file__).parents[2].glob("deployments/**/*.yaml")
        if p.name != "prefect.yaml"
    ],
    ids=os.path.basename,
)
def test_the_shipped_specs_are_valid(path):
    assert validate(read_file(path))[1] == {}
