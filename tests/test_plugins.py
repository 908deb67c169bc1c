"""An engine, a workload, a metric and a provider from another package, examples/plugin."""

import csv
import io
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.clusters import dask_cluster
from tests.support.command import assert_no_process_left, joinbench

TOYS = Path(__file__).parents[1] / "examples" / "plugin"
QUICK = ("--repeats", "1", "--set", "warmup.enabled=false", "--json")


def cases(run):
    return [(each["operation"], each["engine"], each["verified"]) for each in run["results"]]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """As pip would, but only for the commands that a test starts."""

    def install(**other_points):
        project = tomllib.loads((TOYS / "pyproject.toml").read_text())["project"]
        (info := tmp_path / "site" / "joinbench_toys-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1\n")
        with (info / "entry_points.txt").open("w") as file:
            for group, points in project["entry-points"].items():
                points |= other_points.get(group.removeprefix("joinbench."), {})
                print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
        monkeypatch.setenv("PYTHONPATH", f"{info.parent}:{TOYS}")
        return info.parent

    return install


@pytest.mark.slow
@pytest.mark.usefixtures("prefect")
def test_they_are_run_stored_shown_exported_and_reported(install, home, tmp_path, monkeypatch):
    install()
    engines = ("--rows", "2e4", "--engine", "pandas,dask-tasks")
    joined = joinbench("run", *engines, "--set", "cluster.provider=toy", *QUICK).json
    assert [worker["protocol"] for worker in joined["workers"]] == ["tls", "tls"]
    assert_no_process_left(home)
    sums = joinbench("run", "--set", "workload.sums.length=5000", *QUICK).json
    assert cases(joined) == [
        (None, "pandas", True),
        (None, "dask-tasks", True),
    ]
    assert cases(sums) == [
        ("doubles", "dask", True),
        ("squares", "dask", True),
    ]
    assert sums["results"][0]["input_bytes"] == 40_000
    assert {"tzdata", "joinbench-toys"} <= joined["workers"][0]["versions"].keys()
    switches = sums["results"][1]["breakdown"]["context_switches"]
    assert switches > 0

    with closing(sqlite3.connect(home / "joinbench.db")) as database:
        (stored,) = database.execute(
            "SELECT sum(other_metrics ->> 'context_switches') FROM loads JOIN samples "
            "USING (run_id, position) WHERE engine = 'squares/dask' AND repeat = 1"
        ).fetchone()
    assert stored == switches

    page, export = tmp_path / "run.html", tmp_path / "export.json"
    assert joinbench("report", sums["id"], "-o", page).code == 0
    for text in (joinbench("show", sums["id"]).out, page.read_text()):
        assert all(word in text for word in ("squares/dask", "switches", f"{switches:,}"))
    assert joinbench("report", joined["id"], "-o", page).code == 0
    assert "pandas" in page.read_text()

    rows = csv.DictReader(io.StringIO(joinbench("export", "--format", "csv").out))
    counted = {(row["operation"], row["engine"]): row for row in rows if row["repeat"] == "1"}
    assert counted["", "pandas"]["rows_out"] == "6000"
    assert counted["squares", "dask"]["context_switches"] == str(switches)
    assert joinbench("export", "-o", export).code == 0
    other = ("--db", f"sqlite:///{tmp_path}/other.db")
    assert joinbench("import", export, "--site", "here", *other).code == 0
    assert joinbench("show", sums["id"], "--json", *other).json["results"] == sums["results"]

    monkeypatch.delenv("PYTHONPATH")
    uninstalled = joinbench("show", sums["id"], "--json").json["results"]
    assert [each["median_s"] for each in uninstalled] == [r["median_s"] for r in sums["results"]]


@pytest.mark.slow
@pytest.mark.usefixtures("prefect")
def test_workers_that_lack_the_package_or_one_that_it_needs_are_refused(install, tmp_path):
    with dask_cluster(tmp_path, workers=1) as client:
        site = install(engines={"needy": "needy:ENTRY"})
        (site / "needy.py").write_text(
            "from joinbench import EngineEntry\n"
            "ENTRY = EngineEntry('toy_engine:Pandas', needs={'cpu': ('tzdata', 'no-such-thing')})"
        )
        run = joinbench("run", "--address", client.scheduler.address, "--engine", "needy", *QUICK)
    assert run.code == 2
    assert "needy needs joinbench-toys and no-such-thing on every worker" in run.json["error"]


def test_their_settings_are_checked_as_our_own_are(install):
    install()
    settings = ("kind=sums", "sums.lenght=5", "engines=radix", "how=left")
    refused = joinbench("run", *(f"--set=workload.{setting}" for setting in settings))
    assert refused.code == 2
    assert "Did you mean workload.sums.length?" in refused.err
    assert "radix does not run the kind sums. Choose from dask." in refused.err
    assert "workload.how: this is for joins" in refused.err


@pytest.mark.parametrize(
    ("points", "words"),
    [
        ({"engines": {"radix": "toy_engine:ENTRY"}}, "joinbench.engines, is taken"),
        ({"metrics": {"cpu-time": "toy_metric:METRIC"}}, "must match [a-z][a-z0-9_]*"),
        ({"metrics": {"lost": "toy_lost:METRIC"}}, "cannot be loaded: ModuleNotFoundError"),
    ],
)
def test_a_faulty_package_is_named(install, points, words):
    install(**points)
    refused = joinbench("run", "--engine", "radix")
    assert refused.code == 2
    assert "the package joinbench-toys" in refused.err
    assert words in refused.err
