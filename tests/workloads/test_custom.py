"""A user's own job."""

import json
import re
from datetime import timedelta
from pathlib import Path
from textwrap import dedent

import pandas as pd
import pytest
from distributed import Client
from typer.testing import CliRunner

import joinbench
from joinbench.analysis.comparability import answer_change
from joinbench.analysis.summary import summarise
from joinbench.analysis.sweeps import compare_runs, summarise_sweep
from joinbench.cli import app
from joinbench.common.errors import BadInput
from joinbench.many_runs.tuning import exports
from joinbench.many_runs.tuning.space import Space, starting_point
from joinbench.report import ci
from joinbench.report.verdict import findings, outcome
from joinbench.single_run.preflight import check
from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.support import records
from tests.support.clusters import dask_cluster, traces_of_joinbench

JOB = """
    import dask.dataframe as dd
    import numpy as np
    import pandas as pd
    from prices import priced

    def build(rows=1000):
        ids = np.arange(rows)
        sales = dd.from_pandas(pd.DataFrame({"item": ids % 97, "units": ids / 7}), 4)
        items = dd.from_pandas(pd.DataFrame({"item": ids[:90], "shop": ids[:90] % 5}), 3)
        return sales.merge(items, on="item", how="left").map_partitions(priced)
"""
PRICES = """
    def priced(rows):
        return rows.assign(price=rows.units * {})
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text))


def spec(entrypoint="job.py:build", engines=None, **custom):
    return {"workload": {"engines": engines, "custom": {"entrypoint": entrypoint, **custom}}}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"workload": {"kind": "custom"}}, "entrypoint: missing"),
        (spec("job.py"), "write it as job.py:build"),
        (spec("https://example.org/job.py:build"), "write it as job.py:build"),
        (spec("none.py:build"), "none.py: No such file"),
        (spec("broken.py:build"), "broken.py, line 2: invalid syntax"),
        (spec(parameters={"api_token": "hunter2"}), "looks like a secret"),
        (spec(engines=["duckdb"]), "duckdb does not run the kind custom"),
        (spec() | {"limits": {"min_throughput": "1GB/s"}}, "has no throughput"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(given, words):
    write("job.py", "")
    write("broken.py", "\ndef build(: pass")
    with pytest.raises(BadInput, match=words) as refusal:
        check(given)
    assert "hunter2" not in str(refusal.value)


def test_only_the_modules_that_it_imports_travel():
    write("etl/job.py", "import json, tools.text\ndef build():\n    from late import x")
    used = ["late.py", "plain/used.py", "tools/__init__.py", "tools/text.py"]
    for name in (*used, "other.py", "plain/other.py"):
        write(f"etl/{name}", "from plain import used")
    code = check(spec("etl/job.py:build")).workload.code
    assert sorted(code.sources) == ["job.py", *used]
    assert check(spec("installed.jobs:build")).workload.code.sources == {}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("client = distributed.Client(processes=False)", "job.py, line 2, makes a Client"),
        ("from tools import cluster", "tools.py, line 1, makes a LocalCluster"),
    ],
)
def test_a_job_that_starts_a_cluster_as_it_is_imported_is_told_so(text, words, tmp_path):
    write("job.py", f"import distributed\n{text}\ndef build(): pass")
    write("tools.py", "import distributed; cluster = distributed.LocalCluster(processes=False)")
    workload, real = check(spec("job:build")).workload, Client.__init__
    with pytest.MonkeyPatch.context() as patch, pytest.raises(BadInput, match=words):
        patch.syspath_prepend(tmp_path)
        workload.load(None)
    assert Client.__init__ is real


def stored(sums="6.0 6.0", seconds=1.0, workers=2, **changes):
    samples = [
        records.sample(seconds + at / 100, engine="dask", sums=sums, rows_out=5) for at in range(3)
    ]
    cluster = [records.worker(at) for at in (records.A, records.B)[:workers]]
    usual = {"engines": ["dask"], "samples": samples, "input_bytes": None, "traces": []}
    return records.run(spec(), workers=cluster, **usual | changes)


def test_no_command_runs_the_code_that_a_shared_file_names(tmp_path, monkeypatch):
    write("job.py", "open('ran', 'w')")
    Database().save(run := stored(track=True))
    write("spec.yaml", json.dumps(run.spec))

    def command(*arguments):
        return CliRunner().invoke(app, arguments)

    assert command("export", "-o", "runs.json").exit_code == 0
    assert command("export", "-o", "anonymous.json", "--anonymous").exit_code == 0
    assert "6.0 6.0" not in (tmp_path / "anonymous.json").read_text()
    monkeypatch.setenv("JOINBENCH_HOME", str(tmp_path / "other"))
    assert command("import", "runs.json").exit_code == 0
    assert "the job job.py:build" in command("show", run.id).output
    for each in (["report"], ["check"], ["plan", "spec.yaml"], ["run", "spec.yaml", "--dry-run"]):
        assert command(*each).exit_code == 0, each
    assert "whose size is known" in str(command("plan", "--like", run.id).exception)
    assert not (tmp_path / "ran").exists()


def test_two_runs_have_a_ratio_only_if_their_answers_agree():
    same = compare_runs(stored(), stored("6.0000000001 6.0", 2))
    assert same.points[1].verdict == "slower"
    other = compare_runs(stored(), stored("7.0 7.0"), max_slowdown=0.05)
    assert "their answers differ" in other.incomparable[0]
    assert other.gate == "inconclusive"


def written(status="accepted", **answer):
    answer = {"sums": '{"sums":[],"written":true}', "rows_out": 5, "checksum": "a" * 16} | answer
    samples = [
        records.sample(1 + at / 1000, engine="dask", status=status, **answer) for at in range(3)
    ]
    return stored(samples=samples)


def test_what_was_not_checked_is_not_verified_and_passes_no_gate():
    # An earlier release accepted the None that `to_parquet` gives.
    earlier = written(sums="0.0 0.0", rows_out=1, checksum="139d1c0f40084512")
    unchecked = written("unverified", reason="What the job wrote was not checked.")
    assert compare_runs(written(), written(), max_slowdown=0.05).gate == "pass"
    for run in (earlier, unchecked):
        assert compare_runs(run, run, max_slowdown=0.05).gate == "inconclusive"
        assert outcome(summarise(run)).word == "unverified"
        assert b"<error" in ci.as_junit(ci.of_run(summarise(run)))
    assert "What the job wrote was not checked." in summarise(unchecked).warnings


def test_the_first_night_whose_writes_are_checked_is_no_change_of_answer():
    assert answer_change(stored(), written()) is None
    assert "6 rows, not 5" in answer_change(written(), written(rows_out=6))


def test_a_sweep_of_workers_gives_its_efficiency():
    runs = [
        stored(seconds=100 / n, workers=n, sweep_id="a" * 32, sweep_point={"cluster.workers": n})
        for n in (1, 2)
    ]
    swept = summarise_sweep(runs)
    assert (swept.scaling, round(swept.points[1].efficiency.value, 2)) == ("strong", 1)


def test_a_night_that_is_30_percent_slower_is_raised_with_the_change_of_code():
    for night, seconds in enumerate([10, 10.1, 9.9, 10, 10.2, 13]):
        started_at, code = records.NOON + timedelta(night), "new" if seconds == 13 else "old"
        Database().save(
            stored(seconds=seconds, track=True, started_at=started_at, code_checksum=code)
        )
    (series,) = all_series(Database(), started_at)
    assert series.status == "regression"
    assert "the job's code: old -> new" in series.message


def test_it_is_tuned_by_its_shuffle_and_its_workers():
    write("job.py", "")
    start = starting_point(check(spec()))
    options = Space(start, stored()).options()
    assert {"shuffle", "allocator", "threads"} <= options.keys() and "partitions" not in options
    assert [option["workload.engines"] for option in options["shuffle"][1:]] == [
        ["dask-tasks"],
        ["dask-p2p"],
    ]
    assert "def join" not in exports.python(start.spec)


def test_the_verdict_says_that_the_check_is_weaker():
    run = summarise(stored())
    assert run.results[0].checked_against == "other samples"
    assert any("weaker than a known answer" in finding.text for finding in findings(run))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as client:
        yield client


@pytest.fixture
def run_job(prefect, cluster):
    def run(*arguments, track=False, repeats=1, **options):
        rest = {"warmup": {"enabled": False}, "repeats": repeats, "track": track}
        address = {"cluster": {"address": cluster.scheduler.address}}
        return joinbench.run(spec(*arguments, **options) | address | rest)

    def jobs_left():
        import sys

        return [
            entry
            for entry in (*sys.path, *sys.modules)
            if re.search("joinbench.job|^jobs|^prices", entry)
        ]

    yield run
    assert traces_of_joinbench(cluster) == []
    assert [cluster.run_on_scheduler(jobs_left), *cluster.run(jobs_left).values()] == [[]] * 3


@pytest.mark.slow
def test_engines_agree_and_the_next_night_s_new_answer_is_reported(run_job):
    write("job.py", JOB)
    write("prices.py", PRICES.format(2))
    first = run_job(engines=["dask", "radix", "dask-tasks"], parameters={"rows": 500}, track=True)
    assert first.status == "completed", first.error
    assert [(result.verified, result.rows_out) for result in first.results] == [(True, 500)] * 3
    assert first.results[1].plan == "1 of 1 merge"
    assert all(result.bottleneck and result.breakdown.tasks for result in first.results)

    def changes():
        night = run_job(parameters={"rows": 500}, track=True)
        return night, [warning for warning in night.warnings if "answer has changed" in warning]

    second, unchanged = changes()
    write("prices.py", PRICES.format(3))
    _, (changed,) = changes()
    assert unchanged == []
    assert f"since run {second.id[:8]}: its floats are out" in changed
    assert (
        changed
        in next(series for series in all_series(Database()) if series.engine == "dask").message
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "rows"),
    [
        ("dask.array.arange(12.0, chunks=5).reshape(3, 4).cumsum(axis=1)", 12),
        ("dask.bag.range(9, 3).map(lambda n: {'half': n / 2})", 9),
        ("dask.delayed(dict)(total=dask.delayed(sum)([0.1, 0.2]))", 1),
        ("dask.datasets.timeseries(end='2000-01-03', freq='1h', seed=1).x.mean()", 1),
    ],
)
def test_any_collection_will_do(run_job, result, rows):
    write("jobs/etl.py", f"import dask, dask.array, dask.bag\ndef build(): return {result}")
    run = run_job("jobs.etl:build")
    assert (run.error, run.results[0].rows_out) == (None, rows)


@pytest.mark.slow
def test_no_repeat_is_spared_what_dask_remembers(run_job):
    write("job.py", JOB.replace("map_partitions(priced)", "set_index('units')"))
    write("prices.py", PRICES)
    rehearsal, repeat = Database().find(run_job().id).samples
    assert (
        len({sum(load.tasks for load in sample.loads.values()) for sample in (rehearsal, repeat)})
        == 1
    )


WRITER = """
    import dask, dask.dataframe as dd, numpy as np, pandas as pd

    def build(out, rows=100_021, seed=1, append=False):
        prices = np.random.default_rng(seed or None).random(rows)
        table = dd.from_pandas(pd.DataFrame({"price": prices}), 4)
        table.to_csv(f"{out}.csv", single_file=True)
        return table.to_parquet(out, append=append, ignore_divisions=True, compute=False)

    def unseen(out):
        return dask.delayed(lambda: np.arange(9).tofile(out))()
"""


@pytest.mark.slow
def test_a_change_that_writes_other_rows_or_cannot_be_checked_passes_no_gate(run_job, tmp_path):
    def run(name="build", **parameters):
        parameters["out"] = str(tmp_path / name)
        done = run_job(f"job.py:{name}", repeats=3, parameters=parameters)
        assert done.status == "completed", done.error
        return done.results[-1], Database().find(done.id)

    write("job.py", WRITER)
    (whole, before), (_, after), (unseen, unchecked) = run(), run(rows=4), run("unseen")
    assert (whole.verified, whole.rows_out, unseen.verified) == (True, 200_042, False)
    compared = compare_runs(before, after, max_slowdown=0.05)
    assert (compared.gate, compared.points[1].speedup) == ("inconclusive", None)
    assert compare_runs(unchecked, unchecked, max_slowdown=100).gate == "inconclusive"


@pytest.mark.slow
def test_a_job_that_writes_other_rows_each_time_fails_the_run(run_job, tmp_path):
    write("job.py", WRITER)
    run = run_job(parameters={"out": str(tmp_path / "out"), "rows": 99, "seed": 0})
    assert (run.fault, run.results[0].verified) == ("wrong-answer", False)
    assert "seed its random numbers" in run.error


@pytest.mark.slow
def test_a_job_that_appends_leaves_one_copy_of_its_rows(run_job, tmp_path):
    write("job.py", WRITER)
    with pytest.raises(BadInput, match="must not append"):
        run_job(parameters={"out": str(tmp_path / "out"), "rows": 16_000, "append": True})
    assert len(pd.read_parquet(tmp_path / "out")) == 16_000


@pytest.mark.slow
def test_an_error_in_a_task_shows_the_user_s_own_lines_once(run_job, tmp_path):
    write("job.py", JOB)
    write("prices.py", PRICES.format("(len(rows) < 9 or open('ftp://me:hunter2@nowhere'))"))
    run = run_job()
    assert f'File "{tmp_path}/prices.py", line 3, in priced\n    return rows.assign(' in run.error
    assert "FileNotFoundError" in run.error
    assert not any(text in run.error for text in ("hunter2", "distributed/", "joinbench/"))
    assert len(run.set_aside) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entrypoint", "text", "words"),
    [
        ("job.py:build", "def other(): pass", "job.py has no function build"),
        ("job.py:build", "def build(size): pass", "missing a required argument: 'size'"),
        ("job.py:build", "def build(): return 3", "leave out .compute"),
        (
            "job.py:build",
            "from distributed import Client\ndef build():\n    Client(processes=False)",
            "job.py, line 3, makes a Client.*joinbench record",
        ),
        ("absent.etl:build", "", "nor installed on the workers"),
    ],
)
def test_a_function_that_is_no_job_is_bad_input(run_job, entrypoint, text, words):
    write("job.py", text)
    with pytest.raises(BadInput, match=words):
        run_job(entrypoint)
