"""Which runs make a series, and when `joinbench check` calls one failing or overdue."""

from datetime import timedelta

import pytest
from typer.testing import CliRunner

from joinbench.analysis.differences import differences
from joinbench.cli import app
from joinbench.common.errors import BadInput
from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.store.support import NOW, both, check, night, standing, steady
from tests.support.records import sample, worker

NEVER_STARTED = {"workers": [], "engines": [], "samples": [], "device": None, "links": []}


@pytest.mark.parametrize("wrong", ["zz", "", "%"])
def test_one_wrong_id_decides_nothing(wrong):
    steady()
    with pytest.raises(BadInput, match="No series"):
        check("--retire", check()[1][0]["id"], "--retire", wrong)
    assert standing() == (3, ["overdue"])


@pytest.mark.parametrize(
    "other",
    [
        {"spec": {"name": "other"}},
        {"spec": {"site": "other"}},
        {"spec": {"workload": {"rows": 5}}},
        {"spec": {"workload": {"skew": 0.1}}},
        {"spec": {"cluster": {"memory_limit": "1GiB"}}},
        {"spec": {"cluster": {"gpu": {"rmm_pool_size": "1GiB"}}}},
        {"engines": ["radix"], "samples": [sample(engine="radix")]},
        {"runner": "driver"},
        {"workers": [worker()]},
        {"workers": both(threads=2)},
        {"workers": both(cpu_model="Xeon")},
        {"workers": both(gpu_model="H100")},
        {"workers": both(protocol="ucx")},
        {"workers": both(allocator="keep-heap")},
    ],
)
def test_what_makes_another_series(other):
    Database().save(night(1), night(0, **other))
    assert [len(series.nights) for series in all_series(Database())] == [1, 1]


def test_what_does_not():
    spec = {"repeats": 9, "workload": {"engines": ["dask-tasks"]}, "cluster": {"workers": 2}}
    workers = [*both(node="n9", memory_limit_bytes=2**33 - 4096), worker("late", late=True)]
    Database().save(night(1), night(0, spec=spec, workers=workers))
    assert [len(series.nights) for series in all_series(Database())] == [2]


def test_a_series_of_files_from_before_left_keys_goes_on_and_each_pair_of_keys_has_its_own():
    def of_files(days_ago, **keys):
        return night(days_ago, spec={"workload": {"files": {"left": "a", "right": "b", **keys}}})

    old, new = of_files(3, keys="k"), of_files(2, keys="k")
    for key in ("left_keys", "right_keys"):
        del old.spec["workload"]["files"][key]
    assert differences(old, new) == []
    Database().save(old, new, *(of_files(1, left_keys="k", right_keys=name) for name in "ij"))
    assert sorted(len(series.nights) for series in all_series(Database())) == [1, 1, 2]


def test_imported_runs_form_series_of_their_own_site_that_are_never_overdue():
    steady(last=0)
    for site, last_s in {None: 9, "north": 1, "south": 2}.items():
        times_s = [1] * 9 + [last_s] * 2
        theirs = {"spec": {"site": site}, "source": "joinbench"}
        Database().save(*(night(99 - at, seconds, **theirs) for at, seconds in enumerate(times_s)))
    code, found = check()
    assert code == 3
    assert {
        (series["site"], series["imported"]): (series["status"], series["nights"])
        for series in found
    } == {
        (None, False): ("ok", 15),
        (None, True): ("regression", 11),
        ("north", True): ("ok", 11),
        ("south", True): ("regression", 11),
    }
    assert standing("--own") == (0, ["ok"])


def test_only_tracked_completed_and_checked_times_are_judged():
    steady(last=1)
    Database().save(
        night(0.9, 9, track=False),
        night(0.7, 9, status="cancelled"),
        night(0.6, 9, status="running"),
        night(0.5, samples=[sample(9, status="rehearsal"), sample(9, status="rejected"), sample()]),
        night(0.4, 9, status="failed"),
    )
    code, (series,) = check()
    assert (code, series["status"], series["nights"], series["last_s"]) == (0, "ok", 15, 1)


@pytest.mark.parametrize("how", [{}, NEVER_STARTED], ids=["late", "before any worker"])
def test_two_failures_fail_the_check_until_a_run_completes(how):
    steady(last=2)
    database = Database()
    database.save(night(1, status="failed", **how))
    assert standing() == (0, ["ok"])
    database.save(killed := night(0.5, status="running", **how))
    database.mark_crashed(killed.id, "killed", NOW)
    assert standing() == (3, ["failing"])
    database.save(night(0))
    assert standing() == (0, ["ok"])


def test_a_spec_that_has_never_worked_is_failing_too():
    Database().save(*(night(ago, status="failed", **NEVER_STARTED) for ago in (2, 1)))
    assert standing() == (3, ["failing"])
    Database().save(night(0))
    assert standing() == (0, ["too-little-data"])


def test_an_overdue_series_fails_the_check_until_it_is_retired_and_a_run_revives_it():
    steady(last=3)
    assert standing() == (3, ["overdue"])
    assert standing("--retire", check()[1][0]["id"]) == standing() == (0, ["retired"])
    Database().save(night(0))
    assert standing() == (0, ["ok"])


@pytest.mark.parametrize(
    ("days_ago", "fine_for", "overdue_by"),
    [
        (range(10), 2.1, 2.3),
        (range(0, 70, 7), 14.1, 14.3),
        ([day for day in range(26) if day % 7 < 5], 4.1, 4.3),
        ([*range(5), *range(40, 55)], 2.1, 2.3),
    ],
    ids=["nightly", "weekly", "weekdays", "after an outage"],
)
def test_what_is_overdue_follows_from_the_series_rhythm(days_ago, fine_for, overdue_by):
    (database := Database()).save(*map(night, days_ago))
    for days, status in ((fine_for, "ok"), (overdue_by, "overdue")):
        assert all_series(database, NOW + timedelta(days=days))[0].status == status


def test_names_stay_text():
    Database().save(night(0, spec={"name": "[/bold] x"}))
    assert "[/bold] x" in CliRunner().invoke(app, ["check"]).stdout


def test_nothing_to_judge_is_not_green():
    assert check() == (2, [])
    Database().save(night(0, track=False), night(0, status="cancelled"))
    assert check() == (2, [])
    assert "nothing was judged" in CliRunner().invoke(app, ["check"]).stderr


def test_a_series_keeps_the_id_that_version_0_1_0_gave_it():
    Database().save(night(0))
    assert check()[1][0]["id"] == "6335f5b624a8"


def test_a_wrong_answer_or_a_first_run_that_fails_is_failing_at_once():
    Database().save(night(15, status="failed", **NEVER_STARTED))
    assert all_series(Database(), NOW - timedelta(days=15))[0].status == "failing"
    steady(last=1)
    Database().save(night(0, status="failed", fault="wrong-answer"))
    code, (series,) = check()
    assert (code, series["status"]) == (3, "failing")
    assert "gave a wrong answer" in series["message"]


def test_one_failed_night_is_said():
    steady(last=1)
    Database().save(night(0, status="failed"))
    assert "Its last run failed" in check()[1][0]["message"]


@pytest.mark.parametrize("nights", [1, 10])
@pytest.mark.parametrize("limit", [{"min_throughput": "7GiB/s"}, {"transport": "ucx"}])
def test_a_missed_limit_fails_the_check_until_a_night_meets_it(nights, limit):
    Database().save(*(night(1 + ago, spec={"limits": limit}) for ago in range(nights)))
    code, (series,) = check()
    assert (code, series["status"], len(series["missed_limits"])) == (3, "missed-limit", 1)
    assert f"limits.{next(iter(limit))} is" in series["message"]
    Database().save(night(0, spec={"limits": {"min_throughput": "5GiB/s"}}))
    assert check()[0] == 0


@pytest.mark.parametrize(("chosen", "status"), [(None, "failing"), (["dask-tasks"], "ok")])
def test_a_default_engine_that_was_left_out_is_not_green(chosen, status):
    two = {"engines": ["dask-tasks", "radix"], "samples": [sample(), sample(engine="radix")]}
    Database().save(*(night(ago, **two) for ago in range(1, 9)))
    Database().save(night(0, spec={"workload": {"engines": chosen}}))
    assert standing()[1] == ["ok", status]
