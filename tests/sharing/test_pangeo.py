from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joinbench.analysis.differences import flattened
from joinbench.sharing import pangeo
from joinbench.spec import Spec
from tests.sharing.support import PANGEO, SAMPLES, command, imported, refused, stored, written

HEADER, *ROWS = PANGEO.splitlines()
WIDER = {
    "compute_study_2020-02-03_1405.09_.csv": (
        "chunk_per_worker,chunk_size,chunking_scheme,dataset_size,machine,maxcore_per_node,"
        "maxmemory_per_node,num_nodes,operation,runtime,spil,threads_per_worker,worker_per_node\n"
        "5,64MB,temporal,1.92 GB,ibis,12,96gb,3,global_mean,2.5,False,1,2\n"
    ),
    "compute_study_2020-02-03_14-05-09.csv": (
        "operation,chunk_size,chunk_per_worker,dataset_size,worker_per_node,threads_per_worker,"
        "num_nodes,chunking_scheme,machine,maxmemory_per_node,maxcore_per_node,spil,runtime\n"
        "global_mean,64MB,5,1.92 GB,2,1,3,temporal,ibis,96gb,12,False,2.5\n"
    ),
}


def times(runs):
    return sorted((run.input_bytes, s.engine, s.seconds) for run in runs for s in run.samples)


def test_each_distinct_row_is_one_unverified_sample(tmp_path):
    path = written(tmp_path / "p.csv", PANGEO)
    first, again = (command("import", path, "--json").json for _ in range(2))
    assert (first["samples_added"], first["samples_skipped"]) == (4, 1)
    assert (again["samples_added"], again["samples_skipped"]) == (0, 5)
    small, _ = sorted(stored(), key=lambda run: run.input_bytes)
    assert (small.site, small.source, small.input_bytes) == ("heron", "pangeo", 64_500_000)
    assert [(s.engine, s.repeat, s.seconds, s.status) for s in small.samples] == [
        ("anomaly", 1, 0.25, "unverified"),
        ("climatology", 1, 0.125, "unverified"),
        ("anomaly", 2, 0.75, "unverified"),
    ]


@pytest.mark.parametrize("name", WIDER)
def test_the_spec_has_our_shape_and_only_what_the_file_says(name, tmp_path):
    (found,) = imported(written(tmp_path / name, WIDER[name]))
    assert found.started_at == datetime(2020, 2, 3, 14, 5, 9, tzinfo=UTC)
    assert found.spec.keys() == Spec().model_dump().keys()
    assert {key: value for key, value in flattened(found.spec) if value is not None} == {
        "name": "pangeo",
        "site": "ibis",
        "cluster.workers": 6,
        "cluster.threads_per_worker": 1,
        "cluster.jobqueue.processes": 2,
        "cluster.jobqueue.cores": 12,
        "cluster.jobqueue.memory": 96 * 10**9,
        "workload.kind": "array",
        "workload.array.chunk_size": 64 * 10**6,
        "workload.array.chunks_per_worker": 5,
        "workload.array.chunking": "temporal",
        "workload.array.operations": ["global_mean"],
    }


def test_a_run_keeps_the_id_that_earlier_releases_gave_it(tmp_path):
    """Or else importing a file again, after an upgrade, would add its rows twice."""
    others = [SAMPLES / "merge.v1.json", SAMPLES / "merge.v1.txt"]
    done = command("import", written(tmp_path / "p.csv", PANGEO), *others, "--json")
    ids = [run_id[:8] for each in done.json["files"] for run_id in each["run_ids"]]
    assert ids == ["097f4dd3", "7eb808ad", "233db567", "86e3a9e2"]


def test_a_later_file_adds_only_the_rows_that_are_new(tmp_path):
    later = written(tmp_path / "compute_study_2019-06-02.csv", PANGEO)
    earlier = written(tmp_path / "compute_study_2019-06-01.csv", f"{HEADER}\n{ROWS[3]}\n")
    part = written(tmp_path / "undated.csv", f"{HEADER}\n{ROWS[0]}\n")
    outcomes = command("import", part, later, earlier, "--json").json["files"]
    assert [each["samples_added"] for each in outcomes] == [1, 3, 0]
    small, large = stored()
    assert (small.started_at.day, large.started_at.day, len(small.notes)) == (1, 2, 1)
    assert small.spec["workload"]["array"]["operations"] == ["anomaly", "climatology"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PANGEO.replace("\n", "\r\n"),
        "Results of May\n\n" + PANGEO + ",,,\n\n",
        PANGEO.replace(",", ";").replace(";0.", ";0,"),
        '"Results of May\n' + PANGEO,
        PANGEO.replace(",", "\t"),
        PANGEO.replace(",", ", ").replace("chunk_size", "Chunk Size"),
        PANGEO + PANGEO,
        f"```csv\n{PANGEO}```\n",
        PANGEO.replace("heron,2,anomaly", "Heron.,2,Anomaly", 1).replace(" MB", "\xa0MB"),
        "".join(f"{n or ''},{row}\n" for n, row in enumerate(PANGEO.splitlines())),
        PANGEO.replace("0.75", "0.7500000000000001"),
    ],
)
def test_a_file_saved_another_way_holds_the_same_samples(text, tmp_path):
    clean = times(imported(written(tmp_path / "clean.csv", PANGEO)))
    done = command("import", written(tmp_path / "saved.csv", text), "--json")
    assert (done.code, times(stored())) == (0, clean)
    assert done.json["samples_skipped"] >= 5


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("0.75", "fast", "line 5: runtime is 'fast'"),
        ("0.75", "0", "line 5: runtime"),
        ("0.75", "nan", "line 5: runtime"),
        ("0.75", '"1,250"', "line 5: runtime"),
        ("0.75", "", "line 5: runtime is empty"),
        ("0.75,4", "0.75", "line 5: it has 7 cells"),
        ("0.75", '"0.75', "line 5"),
        ("1.29 GB", "big", "line 6: dataset_size"),
        ("auto", "diagonal", "line 6: chunking_scheme"),
        ("runtime", "time", "line 1: Pangeo's columns runtime are missing"),
    ],
)
def test_a_bad_row_is_named_and_its_file_adds_nothing(old, new, said, tmp_path):
    assert said in refused(written(tmp_path / "p.csv", PANGEO.replace(old, new)))


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(ROWS), min_size=1, max_size=12))
def test_rows_in_any_order_and_number_give_their_distinct_samples(rows):
    text = "\n".join([HEADER, *rows])
    runs, repeated = pangeo.read(text, pangeo.find_header(text), "p.csv")
    assert sorted(s for *_, s in times(runs)) == sorted(float(r.split(",")[6]) for r in set(rows))
    assert repeated == len(rows) - len(set(rows))
