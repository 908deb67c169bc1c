"""TPC-H's queries, on every engine."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from rich.console import Console

import joinbench
from joinbench.analysis.summary import summarise
from joinbench.clusters import upload
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, WrongAnswer
from joinbench.measure import inputs, sample
from joinbench.report.html.run_page import run_page
from joinbench.report.terminal import print_run
from joinbench.report.verdict import findings
from joinbench.single_run.preflight import check
from joinbench.workloads.base import Problem
from joinbench.workloads.tpch import data
from tests.support import records
from tests.support.clusters import dask_cluster, on_workers, traces_of_joinbench
from tests.support.engines import CPU, workload

SCALE = 0.05


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"tpch": {"queries": [23]}}, "from 1 to 22"),
        ({"tpch": {"queries": "3,q3"}}, "3 is listed twice"),
        ({"tpch": {"scale": 0}}, "workload.tpch.scale"),
        ({"tpch": {"path": "s3://bucket/tpch"}}, "cannot be a URL"),
        ({"kind": "tpch", "rows": 10}, "workload.rows: this is for joins"),
        ({"kind": "tpch", "engines": ["dask-broadcast"]}, "does not run the kind tpch"),
    ],
)
def test_a_mistake_is_refused(given, words):
    with pytest.raises(BadInput, match=words):
        check({"workload": given})


@pytest.mark.parametrize("queries", ["3, Q5", ["q3", 5]])
def test_queries_are_read_as_people_write_them(queries):
    assert workload(tpch={"queries": queries}).operations == ["q3", "q5"]


def test_rows_must_be_in_order_but_for_ties():
    def answer(keys, values):
        rows = pd.DataFrame({"ps_partkey": keys, "value": values})
        return tpch.answer_of_rows(Problem(tpch, CPU, "q11", []), rows)

    tpch = workload(kind="tpch")
    assert (
        answer([1, 2, 3], [5.0, 5.0, 4.0]).checksum == answer([2, 1, 3], [5.0, 5.0, 4.0]).checksum
    )
    with pytest.raises(WrongAnswer, match="not in the order of value"):
        answer([3, 1, 2], [4.0, 5.0, 5.0])


def timed(**medians_s):
    return summarise(record_of(**medians_s))


def record_of(**medians_s):
    samples = [
        records.sample(seconds * noise, engine=f"q{number}/{engine}")
        for engine, of_engine in medians_s.items()
        for number, seconds in enumerate(of_engine, 1)
        for noise in (0.98, 1, 1.02)
    ]
    names, spec = (
        list(dict.fromkeys(sample.engine for sample in samples)),
        {"workload": {"kind": "tpch"}},
    )
    return records.run(spec, engines=names, samples=samples, traces=[])


@pytest.mark.parametrize(
    ("duckdb_s", "verdict"),
    [
        ([1, 1], "One machine would do: duckdb took 1.000 s"),
        ([9, 9], "The cluster pays: duckdb took 9.000 s"),
        ([2, 2.01], "no gain over one machine"),
    ],
)
def test_engines_are_judged_by_their_geometric_means(duckdb_s, verdict):
    run = timed(dask=[2, 8], radix=[1, 4], duckdb=duckdb_s)
    assert [round(mean.median_s, 9) for mean in run.geometric_means[:2]] == [4, 2]
    assert {result.throughput_bytes_per_s for result in run.results} == {None}
    assert [finding.text for finding in findings(run) if verdict in finding.text]


@pytest.mark.parametrize(("compute_s", "kind"), [(0.95, "compute"), (1.7, "straggler")])
def test_a_worker_that_read_its_data_itself_is_not_blamed_for_being_given_less(compute_s, kind):
    loads = {
        records.A: records.load(compute_s=compute_s, task_input_bytes=9),
        records.B: records.load(),
    }
    samples = [records.sample(compute_s + 0.1, engine="q1/dask", loads=loads)]
    run = records.run({"workload": {"kind": "tpch"}}, engines=["q1/dask"], samples=samples)
    assert summarise(run).results[0].bottleneck.kind == kind


def test_the_page_has_every_query_s_time_and_plots_of_the_longest():
    page = run_page(record_of(dask=[1, 9, 2, 8, 7], radix=[1] * 5)).values
    assert (len(page["grid"]), page["plotted"], len(page["times"])) == (6, "q2, q4, q5", 6)


def test_the_terminal_has_a_row_for_each_query_and_few_findings():
    with (console := Console(width=200)).capture() as shown:
        print_run(console, timed(dask=[4] * 22, radix=[2] * 22))
    lines = shown.get().splitlines()
    assert "geometric mean 4.000 s winner 2.000 s" in [" ".join(line.split()) for line in lines]
    assert "radix was 2.00 times as fast as dask" in shown.get()
    assert len(lines) < 45


@pytest.mark.slow
@pytest.mark.parametrize("are_workers_left", [True, False])
def test_the_tables_outlast_a_worker_and_not_the_run(tmp_path, monkeypatch, are_workers_left):
    def blind_scheduler():
        data.asyncio = SimpleNamespace(to_thread=lambda remove: asyncio.sleep(0))

    def close(worker):
        client.retire_workers([worker], close_workers=True)
        folder = Path(folders[worker])
        Deadline("exit", 60).wait_until(lambda: not folder.exists(), lambda: "It is still there")

    monkeypatch.setattr(data, "files_at", lambda scale: [data.File(scale, "nation", 1, 1)])
    with dask_cluster(tmp_path) as client:
        folders = client.run(lambda dask_worker: dask_worker.local_directory)
        first, second = folders
        upload.upload_source(client, "joinbench-7f3a")
        data.generate(client, 0.01, None, "joinbench-7f3a")
        [table] = tmp_path.rglob("*.parquet")
        close(first)
        assert table.exists()
        if are_workers_left:
            client.run_on_scheduler(blind_scheduler)
        else:
            close(second)
        client.run_on_scheduler(upload.remove_source, "joinbench-7f3a")
        assert not list(tmp_path.rglob("*-tpch"))


def test_an_uploaded_source_outlasts_one_of_the_workers_that_share_a_process(tmp_path, monkeypatch):
    (shared := tmp_path / "joinbench-source-1/runs").mkdir(parents=True)
    (source := shared.parent / "joinbench/__init__.py").parent.mkdir()
    source.touch()
    monkeypatch.setattr(upload, "find_spec", lambda name: SimpleNamespace(origin=source))
    monkeypatch.setattr(upload, "_forget_imports", lambda package: None)
    monkeypatch.syspath_prepend(shared.parent)
    sources = {"joinbench": {source.name: b""}}
    plugins = [upload._WorkerSource("joinbench-7f3a", sources) for _ in range(2)]
    for number, plugin in enumerate(plugins):
        plugin.setup(SimpleNamespace(id=number, local_directory=tmp_path))
    for plugin in plugins:
        assert source.exists()
        plugin.teardown(None)
    assert not source.exists()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tpch")


@pytest.fixture(scope="module")
def cluster(folder):
    with dask_cluster(folder) as client:
        yield client


@pytest.fixture(scope="module")
def job(cluster, folder):
    path = str(folder / "kept [here] 'too'")
    made = inputs.Job("test", "cpu", workload(tpch={"scale": SCALE, "path": path}).prepared(None))
    with cluster.as_current():
        inputs.generate(cluster, made)
    yield made
    cluster.unpublish_dataset("test-inputs")


@pytest.mark.slow
@pytest.mark.parametrize("query", workload(kind="tpch").operations)
def test_every_engine_gives_duckdb_s_answer(cluster, job, query):
    with cluster.as_current():
        right, *others = (
            sample.answer_by(cluster, job, f"{query}/{engine}")
            for engine in ("duckdb", "polars", "dask", "radix")
        )
    assert right.rows and all(right.sums[1::2])
    assert [other.difference_from(right, 1e-12, "rows") for other in others] == [None] * 3


@pytest.fixture
def run_queries(prefect, cluster):
    def run(engines, **tpch):
        return joinbench.run(
            {
                "cluster": {"address": cluster.scheduler.address},
                "warmup": {"enabled": False},
                "workload": {"engines": engines, "tpch": {"scale": SCALE, **tpch}},
                "repeats": 1,
            }
        )

    return run


@pytest.mark.slow
def test_a_run_has_a_result_for_each_query_and_leaves_no_tables(run_queries, cluster, folder):
    before = traces_of_joinbench(cluster)
    run = run_queries(["radix", "duckdb"], scale=0.01, queries=[6, 14])
    assert run.status == "completed", run.error
    assert [(result.operation, result.engine, result.verified) for result in run.results] == [
        (query, engine, True) for query in ("q6", "q14") for engine in ("radix", "duckdb")
    ]
    assert [mean.engine for mean in run.geometric_means] == ["radix", "duckdb"]
    assert not list(folder.rglob("*-tpch"))
    assert traces_of_joinbench(cluster) == before


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dask", "duckdb"])
def test_a_broken_query_is_caught_and_duckdb_never_judges_itself(run_queries, cluster, job, engine):
    def without_discounts(patch):
        patch.setattr(
            "joinbench.workloads.tpch.in_dask._revenue", lambda lines: lines.l_extendedprice
        )

    files = sorted(Path(job.workload.folder).rglob("*.parquet"))
    written = [file.stat().st_mtime_ns for file in files]
    with on_workers(cluster, without_discounts):
        run = run_queries([engine], queries=[14], path=job.workload.folder)
    assert run.fault == "wrong-answer"
    assert f"q14/{engine} gave a wrong answer: its floats are out" in run.error
    assert [file.stat().st_mtime_ns for file in files] == written


@pytest.mark.slow
def test_a_file_that_is_not_ours_is_never_used_or_replaced(run_queries, tmp_path):
    theirs = tmp_path / f"scale-{SCALE}/nation/part-00001-of-00001.parquet"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    with pytest.raises(BadInput, match="is not joinbench's"):
        run_queries(["dask"], path=str(tmp_path))
    assert theirs.read_text() == "mine"
