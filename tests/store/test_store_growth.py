"""The store's work grows with what is added, and a long write lets others in.

These count work. benchmarks/imports.py times it.
"""

import logging
import math
import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest
import sqlalchemy as sa

from joinbench.sharing import json_export
from joinbench.sharing.inbox import import_new
from joinbench.store.database import Database
from joinbench.store.recovery import recover
from joinbench.store.series import all_series, decide
from tests.sharing.support import command
from tests.support.records import NOON, run, sample


def nights(count, name="nightly", first=0, seconds=None, **changes):
    times_s = seconds or [1 + day % 3 / 100 for day in range(count)]
    bare = {"links": [], "stages": [], "traces": [], **changes}
    return [
        run(
            {"name": name, "track": True},
            started_at=NOON + timedelta(days=day),
            samples=[sample(time_s, loads={})],
            **bare,
        )
        for day, time_s in enumerate(times_s, first)
    ]


def exported(path, runs):
    with path.open("wb") as file:
        json_export.write(runs, file)
    return path


@contextmanager
def on(event, listener):
    sa.event.listen(sa.Engine, event, listener)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, event, listener)


@pytest.fixture
def work(monkeypatch):
    """Counts the statements, and the nights judged: the detector takes the logarithm of each."""
    counts = Counter()

    def counted_log(value):
        counts["judged"] += 1
        return math.log(value)

    monkeypatch.setattr("joinbench.analysis.regression.log", counted_log)
    with on("before_execute", lambda *_: counts.update(["statements"])):
        yield counts


def assert_stored_verdicts_are_those_of_check(database):
    query = sa.text("SELECT series, run_id, verdict, baseline_s FROM series_nights")
    assert set(map(tuple, database.query(query))) == {
        (series.id, night.run_id, night.verdict.status, night.verdict.baseline_s)
        for series in all_series(database)
        for night in series.timed
    }


def test_an_import_judges_each_night_once_and_lets_a_run_be_stored_meanwhile(
    url, tmp_path, work, caplog, monkeypatch
):
    def between_transactions(_):
        if not busy and not stored_at:
            busy.append(True)
            if 0 < (count := len(Database(url).headers())) < len(runs):
                Database(url).save(ours)
                stored_at.append(count)
            busy.clear()

    runs, ours, busy, stored_at = [*nights(75, "a"), *nights(75, "b")], run(), [], []
    random.Random(0).shuffle(runs)
    path, database = exported(tmp_path / "e.json", runs), Database(url)
    monkeypatch.setattr(logging.getLogger("joinbench.progress"), "propagate", True)
    work.clear()
    with on("engine_connect", between_transactions), caplog.at_level("INFO", "joinbench.progress"):
        assert command("import", path, "--db", url, "--json").json["runs_added"] == 150
    assert work["judged"] == 150 > work["statements"]
    assert stored_at and database.find(ours.id, traces=True) == ours
    assert "store 150 runs of" in caplog.text
    assert_stored_verdicts_are_those_of_check(database)


def test_a_long_write_to_sqlite_stands_aside_with_no_lock_held(tmp_path, monkeypatch):
    def pause(_):
        Database().save(run())
        pauses.append(len(Database().headers()))

    pauses, path = [], exported(tmp_path / "e.json", nights(101))
    Database()
    monkeypatch.setattr("joinbench.store.locks.TURN_S", 0)
    monkeypatch.setattr("joinbench.store.locks.sleep", pause)
    assert command("import", path).code == 0
    assert pauses == [1, 102]


def test_a_fault_at_the_end_of_a_long_file_stops_all_of_it(tmp_path):
    swept = {"sweep_id": "ab" * 16, "sweep_point": {"repeats": 1}}
    Database().save(run(**swept))
    done = command(
        "import", exported(tmp_path / "e.json", nights(100) + nights(1, first=100, **swept))
    )
    assert (done.code, len(Database().headers())) == (2, 1)
    assert "a sweep that was made here" in done.err


def test_one_more_night_costs_the_same_however_long_its_series_is(url, work):
    database, costs = Database(url), []
    for name, length in {"short": 6, "long": 70}.items():
        *earlier, last = nights(length, name)
        database.save(*earlier)
        work.clear()
        # As a run does.
        for state in (replace(last, status="running"), last, replace(last, torn_down=True)):
            database.save(state)
        costs.append(dict(work))
    assert costs[0] == costs[1] and costs[1]["judged"] == 1
    assert_stored_verdicts_are_those_of_check(database)


def test_an_inbox_whose_nights_come_newest_first_is_not_judged_after_each_file(url, tmp_path, work):
    (inbox := tmp_path / "inbox").mkdir()
    for number, night in enumerate(reversed(nights(12))):
        exported(inbox / f"{number:02}.json", [night])
    database = Database(url)
    assert len(list(import_new(database, str(inbox)))) == 12
    assert work["judged"] <= 13
    assert_stored_verdicts_are_those_of_check(database)


def test_the_next_command_judges_what_a_stopped_import_left():
    early, late = nights(4), nights(4, first=4)
    (database := Database()).save(*late)
    with pytest.raises(KeyboardInterrupt), database.adding_many():
        database.save(*early)
        raise KeyboardInterrupt
    recover(database)
    assert_stored_verdicts_are_those_of_check(database)


@pytest.mark.parametrize("seed", range(3))
def test_night_by_night_gives_the_verdicts_of_the_whole_series(seed):
    rng, database = random.Random(seed), Database()
    levels = [1] * 7 + [level for _ in range(4) for level in [rng.choice([0.6, 1, 1.4, 4])] * 6]
    runs = nights(0, seconds=[level * rng.gauss(1, 0.02) for level in levels])
    for night in runs[rng.randrange(40) :]:
        night.input_bytes *= 2
    runs.insert(20, runs.pop(9))
    for at, night in enumerate(runs):
        database.save(night)
        if at in (15, 25) and (series := all_series(database)[0]).verdict.status == "regression":
            decide(database, accept=[series.id])
        if at in (8, 19):
            assert_stored_verdicts_are_those_of_check(database)
    assert_stored_verdicts_are_those_of_check(database)
