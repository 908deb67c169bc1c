"""What a release stored and exported is whole in today's code, and its series go on."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from uuid import uuid4

import pytest
import yaml

import joinbench
from joinbench.analysis.choices import choose_engines
from joinbench.spec import Spec
from joinbench.store.database import Database
from joinbench.workloads import workload_of
from tests.releases.support import (
    changes,
    command,
    each_release,
    engine_of,
    interface_of,
    printed,
    restore,
    tables,
)

pytestmark = each_release


def unchanged_since_4499b95(fields):
    """One JSON object, less the values that later releases derive otherwise."""
    # A bottleneck's figures and the breakdown are of the median sample; of two, the faster.
    if (samples := len(fields.get("samples_s", ()))) > 1 and fields["bottleneck"]:
        fields["bottleneck"] = without(fields["bottleneck"], "message", "network_gain", "link_gain")
        return fields if samples % 2 else without(fields, "breakdown")
    # A ratio is that of the medians, and a comparison has more warnings.
    if "speedup" in fields:
        return without(fields, "speedup")
    return without(fields, "warnings") if "points" in fields else fields


UNCHANGED = {"4499b95": unchanged_since_4499b95}


def without(fields, *keys):
    return {key: value for key, value in fields.items() if key not in keys}


@pytest.fixture(params=["sqlite", "postgres"])
def new_database(request, tmp_path):
    def create():
        if request.param == "sqlite":
            return f"sqlite:///{tmp_path}/{uuid4().hex}.db"
        return request.getfixturevalue("postgres").new_database()

    return create


@pytest.fixture
def url(release, new_database):
    return restore(release, new_database())


def test_a_released_migration_is_never_edited(release):
    versions = files("joinbench.store") / "migrations/versions"
    for name, digest in interface_of(release)["migrations"].items():
        assert sha256((versions / name).read_bytes()).hexdigest() == digest, name


def test_every_stored_value_survives_the_migrations(url):
    before = tables(url)
    assert all(before.values())
    command("runs", "--db", url)
    assert list(changes(before, tables(url))) == []


def test_every_printed_field_keeps_its_value(release, url):
    for line in (release / "printed.jsonl").read_text().splitlines():
        arguments, old = json.loads(line, object_hook=UNCHANGED.get(release.name)).values()
        if arguments == ["check"]:  # These depend on how long ago the nights were.
            old = [without(series, "status", "message") for series in old]
        assert list(changes(old, printed(*arguments, "--db", url))) == [], arguments


def test_every_cell_of_the_csv_export_keeps_its_value(release, url, tmp_path):
    told = printed("export", "-o", tmp_path / "export.csv", "--db", url)
    assert {"file", "format", "runs", "samples"} <= set(told)
    old, new = (
        list(csv.DictReader((folder / "export.csv").read_text().splitlines()))
        for folder in (release, tmp_path)
    )
    assert list(changes(old, new)) == []


def test_the_export_imports_whole(release, url, new_database):
    expected = tables(url)
    for name in ("decisions", "alerts"):
        expected[name] = []
    # Its nights are in series of their own.
    kept = ("run_id", "engine", "setting", "seconds")
    expected["nights"] = [{key: night[key] for key in kept} for night in expected["nights"]]
    for row in (*expected["runs"], *expected.get("result_verdicts", ())):
        row["source"] = row["source"] or "joinbench"
    told = printed("import", release / "export.json", "--db", other := new_database())
    counts = [told[field] for field in ("runs_added", "samples_added", "samples_skipped")]
    assert counts == [len(expected["runs"]), len(expected["samples"]), 0]
    assert list(changes(expected, tables(other))) == []


def test_the_queries_in_the_docs_find_rows(release, url):
    command("runs", "--db", url)
    with engine_of(url).connect() as connection:
        for query in interface_of(release)["sql"]:
            assert connection.exec_driver_sql(query).all()


def test_its_runs_appear_in_the_views(url):
    runs = printed("runs", "--db", url)
    expected = {
        (run["id"], result["engine"], result["operation"], result["median_s"], result["verified"])
        for run in runs
        for result in run["results"]
    }
    with engine_of(url).connect() as connection:
        rows, limits, nights = (
            connection.exec_driver_sql(f"SELECT * FROM {view}").all()
            for view in ("run_results", "run_limits", "series_nights")
        )
    assert {row.run_id for row in rows} == {run["id"] for run in runs}
    assert {(r.run_id, r.engine, r.operation, r.median_s, r.verified) for r in rows} >= expected
    assert len(limits) == sum(len(run["limits"]) for run in runs)
    assert len(nights) == sum(series["nights"] for series in printed("check", "--db", url))
    assert all(night.verdict for night in nights)


def test_an_upgrade_that_was_stopped_is_finished_by_the_next_command(release, url, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("joinbench.store.verdicts.summarise", stop)
        Database(url)
    # The tables' own change is committed, so that nobody waits for the verdicts.
    assert len(tables(url)["stale_runs"]) == len(tables(url)["runs"])
    runs, after = printed("runs", "--db", url), tables(url)
    assert {row["run_id"] for row in after["result_verdicts"]} == {run["id"] for run in runs}
    assert not after["stale_runs"] and all(row["state"] for row in after["series_states"])


def test_a_retired_series_stays_retired(url):
    statuses = {series["engine"]: series["status"] for series in printed("check", "--db", url)}
    assert statuses["radix"] == "retired"


def last_night(url):
    return Database(url).find(printed("check", "--db", url)[0]["last_run"])


def assert_continues_the_series(night, url):
    before = {series["id"]: series["nights"] + 1 for series in printed("check", "--db", url)}
    Database(url).save(night)
    after = printed("check", "--db", url)
    assert {series["id"]: series["nights"] for series in after} == before
    assert {series["last_run"] for series in after} == {night.id}
    assert not {series["status"] for series in after} & {"retired", "superseded", "failing"}


def test_the_spec_as_it_is_read_today_continues_the_series(release, url):
    spec = Spec.model_validate(yaml.safe_load((release / "night.yaml").read_text()))
    now = datetime.now(UTC)
    anew = {"id": uuid4().hex, "started_at": now, "finished_at": now}
    night = replace(last_night(url), spec=spec.model_dump(mode="json"), **anew)
    assert_continues_the_series(night, url)


def test_a_spec_that_names_no_engines_continues_its_series_and_gains_one(release, url):
    before = {series["engine"]: series for series in printed("check", "--db", url)}
    given = yaml.safe_load((release / "night.yaml").read_text())
    del given["workload"]["engines"]
    spec = Spec.model_validate(given).model_dump(mode="json")
    last, now = last_night(url), datetime.now(UTC)
    engines, _ = choose_engines(workload_of(spec), "cpu", last.workers)
    assert engines == [*last.engines, "dask"]
    added = [replace(each, engine="dask") for each in last.samples if each.engine == "dask-tasks"]
    anew = {"id": uuid4().hex, "started_at": now, "finished_at": now}
    night = replace(last, spec=spec, engines=engines, samples=last.samples + added, **anew)
    Database(url).save(night)
    after = {series["engine"]: series for series in printed("check", "--db", url)}
    assert {series["status"] for series in after.values()} <= {"ok", "too-little-data"}
    assert after.pop("dask")["nights"] == 1
    assert {series["id"]: series["nights"] for series in after.values()} == {
        series["id"]: series["nights"] + 1 for series in before.values()
    }


@pytest.mark.slow
def test_a_real_night_continues_the_series(release, prefect, tmp_path):
    url = restore(release, f"sqlite:///{tmp_path}/old.db")
    run = joinbench.run(release / "night.yaml")
    assert run.status == "completed", run.error
    # Another CPU starts another series, and this machine need not have the recorded one.
    night, model = Database().find(run.id), last_night(url).workers[0].cpu_model
    night.workers = [replace(worker, cpu_model=model) for worker in night.workers]
    assert_continues_the_series(night, url)


@pytest.mark.parametrize("new_database", ["postgres"], indirect=True)
def test_a_reader_who_may_not_upgrade_the_database_is_told_what_to_do(release, new_database):
    restore(release, url := new_database())
    before = tables(url)
    with pytest.raises(ValueError, match=r"read-only.* open it once as a user who may alter them"):
        Database(f"{url}?options=-c default_transaction_read_only%3Don", create=False)
    assert tables(url) == before
