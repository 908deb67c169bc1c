"""A series whose cluster changed under the same spec."""

from datetime import timedelta

import pytest

from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.store.support import NOW, both, check, night, standing, steady
from tests.support.records import A, B, worker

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
