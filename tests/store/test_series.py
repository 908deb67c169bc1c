"""Series in the store, and `joinbench check`."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from joinbench.analysis.differences import differences
from joinbench.cli import app
from joinbench.common.errors import BadInput
from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.support.records import A, B, run, sample, worker

NOW = datetime.now(UTC)
NEVER_STARTED = {"workers": [], "engines": [], "samples": [], "device": None, "links": []}


def night(days_ago, seconds=1.0, spec=(), **changes):
    usual = {"started_at": NOW - timedelta(days=days_ago), "samples": [sample(seconds)]}
    return run({"track": True, **dict(spec)}, **usual | changes)


def both(**changes):
    return [worker(A, **changes), worker(B, **changes)]


def steady(first=14, last=4):
    Database().save(*(night(days_ago) for days_ago in range(first, last - 1, -1)))


def check(*arguments):
    done = CliRunner().invoke(app, ["check", "--json", *arguments], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


def standing(*arguments):
    code, found = check(*arguments)
    return code, [series["status"] for series in found]


def test_a_regression_says_how_much_since_when_and_what_changed():
    Database().save(*map(night, range(3, 13)), good := night(2))
    upgraded = both(versions={"dask": "2027.1.0", "numba": "0.64.0"}, node="n2", gpu_driver="590")
    Database().save(first := night(1, 1.5, workers=upgraded), night(0, 1.5, workers=upgraded))
    code, (series,) = check()
    assert (code, series["status"], series["change"]) == (3, "regression", pytest.approx(0.5))
    assert (series["began_run"], series["before_run"]) == (first.id, good.id)
    assert {each["what"] for each in series["differences"]} == {"dask", "nodes", "GPU driver"}
    text = CliRunner().invoke(app, ["check"]).stdout
    assert "50% slower" in text
    assert "dask: 2026.7.1 -> 2027.1.0" in text
    assert f"--accept {series['id']}" in text


def test_an_accepted_level_is_the_new_baseline():
    steady()
    Database().save(night(3, 1.5), night(2, 1.5))
    series_id = check()[1][0]["id"]
    assert standing("--accept", series_id[:4]) == standing() == (0, ["ok"])
    Database().save(night(1, 1.5))
    assert standing() == (0, ["ok"])
    with pytest.raises(BadInput, match="no regression to accept"):
        check("--accept", series_id)
    Database().save(night(0, 2))
    assert check()[1][0]["change"] == pytest.approx(1 / 3)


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


GPUS = {"device": "gpu", "workers": [worker(A, gpu_uuid="a"), worker(B, gpu_uuid="b")]}


@pytest.mark.parametrize(
    ("had", "has", "words"),
    [
        ({}, {"workers": [worker()]}, "1 worker, and had 2"),
        ({"workers": both(threads=4)}, {}, "2 threads, and had 8"),
        (GPUS, {}, "0 GPUs, and had 2"),
        (GPUS, GPUS | {"device": "emulated"}, "0 GPUs, and had 2"),
        ({"workers": both(protocol="ucx")}, {}, "0 UCX workers, and had 2"),
    ],
)
def test_a_cluster_that_lost_something_is_raised_from_its_first_night(had, has, words):
    database = Database()
    database.save(*(night(ago, **had) for ago in range(11, 30)), before := night(10, **had))
    database.save(first := night(9, **has))
    for ago in range(8, -1, -1):
        old, new = all_series(database, NOW - timedelta(days=ago + 1))
        assert (old.status, new.status) == ("superseded", "regression")
        assert (new.began.run_id, new.before_id) == (first.id, before.id)
        assert words in new.message
        assert new.verdict.change is None
        database.save(night(ago, **has))
    assert standing() == (3, ["superseded", "regression"])


@pytest.mark.parametrize(("option", "which"), [("--retire", 0), ("--accept", 1)])
def test_a_smaller_cluster_can_be_made_the_usual_one(option, which):
    steady(last=2)
    Database().save(night(1, workers=[worker()]))
    assert check(option, check()[1][which]["id"])[0] == 0
    Database().save(night(0, workers=[worker()]))
    assert check()[0] == 0


def test_a_cluster_that_comes_back_is_cleared_and_its_next_loss_is_news():
    steady()
    Database().save(night(3, workers=[worker()]), night(2))
    assert standing() == (0, ["ok", "superseded"])
    Database().save(again := night(1, workers=[worker()]))
    assert (check()[0], check()[1][1]["began_run"]) == (3, again.id)


def test_growth_and_a_change_that_was_asked_for_are_no_loss():
    steady(last=2)
    Database().save(night(1, workers=[*both(), worker("third")]))
    assert standing() == (0, ["superseded", "too-little-data"])
    Database().save(night(0.5), night(0, spec={"cluster": {"workers": 1}}, workers=[worker()]))
    assert standing() == (0, ["ok", "superseded", "too-little-data"])


def test_other_hardware_still_needs_a_person():
    steady()
    Database().save(*(night(ago, workers=both(cpu_model="Atom")) for ago in (1, 0)))
    assert standing() == (3, ["overdue", "too-little-data"])


@pytest.mark.parametrize(("chosen", "status"), [(None, "failing"), (["dask-tasks"], "ok")])
def test_a_default_engine_that_was_left_out_is_not_green(chosen, status):
    two = {"engines": ["dask-tasks", "radix"], "samples": [sample(), sample(engine="radix")]}
    Database().save(*(night(ago, **two) for ago in range(1, 9)))
    Database().save(night(0, spec={"workload": {"engines": chosen}}))
    assert standing()[1] == ["ok", status]


@pytest.mark.parametrize(
    ("size", "seconds", "status", "words"),
    [
        (1.5, 1.5, "ok", r"input grew by 50% .*from 1.00 GiB to 1.50 GiB.* 1.5 s for an input of"),
        (1.5, 1.2, "ok", "input grew by 50%"),
        (1.5, 1, "ok", r"input grew by 50% .*Last took 1 s, and usually 1 s\.$"),
        (1.5, 3, "regression", "input grew by 50% .*100% slower .*3 s, from 1.5 s for an input"),
        (0.5, 0.5, "ok", "input shrank by 50%"),
        (0.5, 2, "regression", "input shrank by 50% .*100% slower"),
    ],
)
def test_a_table_that_changed_in_size_is_not_judged_on_seconds_alone(size, seconds, status, words):
    files = {"workload": {"files": {"left": "a.csv", "right": "b.csv", "keys": "k"}}}
    Database().save(*(night(ago, spec=files, input_bytes=2**30) for ago in range(2, 22)))
    for ago in (1, 0):
        Database().save(night(ago, seconds, files, input_bytes=int(size * 2**30)))
        (series,) = check()[1]
        assert series["status"] == status
        assert re.search(words, series["message"])


def test_a_step_is_raised_in_a_table_that_grows_every_night():
    sizes = {ago: int(2**30 * 1.02 ** (40 - ago)) for ago in range(41)}
    Database().save(
        *(night(ago, sizes[ago] / 2**30, input_bytes=sizes[ago]) for ago in range(1, 41))
    )
    assert standing() == (0, ["ok"])
    Database().save(slow := night(0, 1.3 * sizes[0] / 2**30, input_bytes=sizes[0]))
    (series,) = check()[1]
    assert (series["began_run"], series["change"]) == (slow.id, pytest.approx(0.3))


@pytest.mark.parametrize(
    ("later", "words"),
    [
        ([(3, 1.1), (3, 1.1), (3, 1.1), (3, 3.3)], "3 s, from 1.1 s for an input of this size"),
        ([(1.5, 1.5)] * 7 + [(1.8, 1.5)] * 2 + [(3, 3)], "1.8 s, from 1.5 s for an input of"),
    ],
)
def test_the_figures_of_a_slow_night_are_for_the_size_that_it_had(later, words):
    pairs = [(1, 1)] * 10 + later
    runs = [
        night(len(pairs) - at, time_s, input_bytes=int(gib * 2**30))
        for at, (time_s, gib) in enumerate(pairs, 1)
    ]
    Database().save(*runs)
    (series,) = all_series(Database())
    assert words in series.message
    assert series.began.started_at <= series.newest.started_at


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"workers": both(os="Linux 7.3")}, "OS: none -> Linux 7.3"),
        ({"workers": both(nic="mlx5", nic_mtu=1500)}, "network card: none -> mlx5, MTU 1500"),
        ({"workers": both(node_cores=4, cpu_quota=0.5)}, "CPU quota: none -> 0.5 cores a worker"),
        ({"workers": both(memory_limit_bytes=2**30)}, "memory limit: 8.00 GiB -> 1.00 GiB"),
        ({"left_partitions": 64}, "left partitions: none -> 64"),
        ({"samples": [sample(1.5, plan="p2p shuffle")]}, "plans: task shuffle -> p2p shuffle"),
        ({"version": "0.2.0"}, "tool: joinbench 0.1.0 -> joinbench 0.2.0"),
    ],
)
def test_a_recorded_change_is_not_said_to_be_nothing(changes, words):
    steady(last=1)
    Database().save(night(0, 1.5, **changes))
    assert words in check()[1][0]["message"]


def edited(days_ago, seconds, code, **changes):
    return night(days_ago, seconds, code_checksum=code, **changes)


@pytest.mark.parametrize("times_s", [(19.7, 37.3), (19.7, 45), (37.3, 19.7), (12, 13, 30, 14)])
def test_a_regression_is_of_the_newest_night_and_of_what_that_one_changed(times_s):
    usual = [edited(ago, 8.5, "original") for ago in range(20, 9, -1)]
    undone = {"workers": both(versions={"dask": "undone", "numba": "0.64.0"})}
    slow = [edited(9 - at, time_s, "original", **undone) for at, time_s in enumerate(times_s[:-1])]
    Database().save(*usual, *slow, edited(0, times_s[-1], "second"))
    (series,) = check()[1]
    assert (series["status"], series["before_run"]) == ("regression", usual[-1].id)
    assert series["change"] == pytest.approx(times_s[-1] / 8.5 - 1)
    assert f": {times_s[-1]} s, from 8.5 s." in series["message"]
    assert series["differences"] == [
        {"what": "the job's code", "before": "original", "after": "second"}
    ]
    assert "original -> second" in series["message"] and "undone" not in series["message"]


def test_what_changed_after_a_regression_began_is_told_apart():
    steady()
    Database().save(edited(1, 2, "edit"), edited(0, 2, "edit", workers=both(node="n2")))
    assert "code: none -> edit. Changed later: nodes: n1 -> n2." in check()[1][0]["message"]


def test_a_spell_that_one_good_night_has_not_yet_cleared_says_what_that_night_took():
    steady(last=5)
    Database().save(night(4, 2), night(3, 2.1), last_slow := night(2, 2.2), night(1, 1.01))
    message = check()[1][0]["message"]
    assert f"120% slower in run {last_slow.id[:8]}: 2.2 s, from 1 s." in message
    assert "The last night took 1.01 s." in message


def test_an_improvement_that_has_become_the_baseline_is_still_of_the_newest_night():
    steady(first=30, last=9)
    Database().save(*(night(ago, 0.5) for ago in range(8, 0, -1)), night(0, 0.505))
    (series,) = check()[1]
    assert (series["status"], series["change"]) == ("improvement", pytest.approx(-0.495))
    assert "0.505 s, from 1 s" in series["message"]
