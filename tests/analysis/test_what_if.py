"""A recording's tasks, replayed on other numbers of workers."""

import json
import random
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from joinbench.analysis.what_if import Scaling, what_if
from joinbench.cli import app
from joinbench.store.database import Database
from tests.support.recordings import in_turn, recording, task


def times_s(record):
    return {each.workers: each.seconds.value for each in record.what_if}


def chained(tasks):
    return [each | {"needs": [at - 1] if at else []} for at, each in enumerate(tasks)]


def pairs_then_total(pairs):
    """As Dask orders them: each read, and at once what uses it."""
    tasks = in_turn([1] * (2 * pairs + 1))
    for at in range(1, 2 * pairs, 2):
        tasks[at]["needs"] = [at - 1]
    tasks[-1]["needs"] = list(range(1, 2 * pairs, 2))
    return tasks


SHAPES = {
    "even tasks": (in_turn([1] * 8), None, {2: 4, 4: 2}),
    "three tasks": (in_turn([2] * 3), None, {2: 4, 4: 2}),
    "a chain": (chained(in_turn([1] * 8)), None, {2: 8, 4: 8}),
    "chains that meet": (pairs_then_total(4), None, {2: 5, 4: 3}),
    "two uses of each read": (
        [
            each | {"needs": [at - at % 3] * (at % 3 > 0)}
            for at, each in enumerate(in_turn([1] * 12))
        ],
        None,
        {2: 6, 4: 3},
    ),
    "a long task that many need": (
        [each | {"needs": [0] * (at > 0)} for at, each in enumerate(in_turn([9] + [1] * 8))],
        None,
        {2: 13, 4: 11},
    ),
    "one long task": (in_turn([6, 1, 1, 1, 1]), None, {2: 6, 4: 6}),
    "the script's time before and after": (in_turn([1] * 8, at=3), 13, {2: 9, 4: 7}),
    "two computations": (in_turn([1] * 4) + in_turn([1] * 4, at=6), None, {2: 6, 4: 4}),
    "a loop that computes one task at a time": (
        [task(at, at + 0.9, submitted_s=at) for at in range(8)],
        None,
        {2: 7.9, 4: 7.9},
    ),
    "a script that submits a task every 0.55 s": (
        [task(at, at + 1, submitted_s=0.55 * at) for at in range(8)],
        None,
        {2: 4.85, 4: 4.85},
    ),
    "a script that keeps four tasks going": (
        [task(at, at + 1, submitted_s=max(at - 2.999, 0)) for at in range(12)],
        None,
        {2: 6, 4: 3},
    ),
    "a script that submits many tasks, one by one, as each ends": (
        [task(0, 1)]
        + [task(1 + at / 10, 1.1 + at / 10, submitted_s=1 + at / 2000) for at in range(40)],
        None,
        {2: 3, 4: 2},
    ),
    "a second worker that loads its modules too": (
        [task(2 + at, 3 + at, submitted_s=0.1 + at / 100) for at in range(4)],
        None,
        {2: 4, 4: 3},
    ),
    "tasks of 0.1 ms, which wait for the scheduler": (
        [task(at / 2000, at / 2000 + 1e-4) for at in range(2000)],
        None,
        {2: 1, 4: 1},
    ),
}


@pytest.mark.parametrize(("tasks", "seconds", "expected"), SHAPES.values(), ids=SHAPES)
def test_what_more_workers_gain_follows_from_the_job_s_shape(tasks, seconds, expected):
    assert times_s(recording(tasks, seconds)) == pytest.approx(expected, rel=0.02)


def test_half_twice_and_four_times_with_their_cost():
    record = recording(in_turn([1] * 8) + in_turn([1] * 8, on=1), workers=2)
    assert times_s(record) == pytest.approx({1: 16, 4: 4, 8: 2}, rel=0.01)
    for each in record.what_if:
        assert each.seconds.low < each.seconds.value < each.seconds.high
        assert each.worker_hours.high == pytest.approx(each.seconds.high * each.workers / 3600)


def test_a_worker_keeps_its_threads():
    tasks = in_turn([1] * 8) + in_turn([1] * 8)
    assert times_s(recording(tasks, of_worker={"threads": 2})) == pytest.approx({2: 4, 4: 2}, 0.01)


def test_results_that_one_worker_had_to_itself_must_move_between_two():
    def total_of_two(size_bytes):
        return recording([*in_turn([4, 4], output_bytes=size_bytes), task(8, 9, needs=[0, 1])])

    small, large = (total_of_two(size_bytes).what_if[0].seconds for size_bytes in (9, 2 * 10**8))
    assert (small.value, large.value) == pytest.approx((5, 7), rel=0.01)
    assert large.high / large.value > small.high / small.value


def test_a_transfer_that_was_recorded_is_spared_on_one_worker():
    total = task(10, 11, needs=[0, 1])
    total["spans"].insert(0, ["transfer", 4, 10])
    tasks = [task(0, 4, output_bytes=10**8), task(0, 4, on=1, output_bytes=10**8), total]
    assert times_s(recording(tasks, workers=2)) == pytest.approx({1: 9, 4: 11, 8: 11}, rel=0.01)


def test_workers_that_share_a_machine_s_cores():
    tasks = [each for on in range(4) for each in in_turn([2] * 4, on=on)]
    crowded = {"node": "one", "node_cores": 2, "cpu_s": 4, "task_cpu_wait_s": 4}
    half, twice, _ = (e.seconds for e in recording(tasks, workers=4, of_worker=crowded).what_if)
    assert half.value == pytest.approx(8, rel=0.01)
    assert twice.value < 5 < 8 <= twice.high


def test_fewer_workers_that_would_spill_have_no_upper_end():
    tasks, full = in_turn([1] * 4) + in_turn([1] * 4, on=1), {"peak_host_bytes": 2**32}
    found = recording(tasks, workers=2, of_worker=full).what_if
    assert [each.seconds.high is None for each in found] == [True, False, False]


def test_a_trace_that_was_cut_short_is_carried_on_with_a_wider_range():
    whole, cut = recording(in_turn([1] * 40)), recording(in_turn([1] * 40))
    cut.traces = [replace(cut.traces[0], task_stream=in_turn([1] * 8))]
    seconds = what_if(cut)[0].seconds
    assert seconds.value == pytest.approx(20, rel=0.01)
    assert whole.what_if[0].seconds.high < 30 < seconds.high


def test_a_job_with_no_timed_task_has_no_what_if():
    assert recording([]).what_if == recording([task(0, 1) | {"spans": []}]).what_if == []


@pytest.mark.parametrize("seed", range(20))
def test_any_job_keeps_its_recorded_time_and_gains_no_more_than_its_workers(seed):
    chance, tasks, free_s = random.Random(seed), [], [0.0, 0.0]
    for at in range(60):
        on, needs = chance.randrange(2), chance.sample(range(at), min(at, chance.randrange(3)))
        start = max([free_s[on], *(tasks[each]["spans"][0][2] for each in needs)])
        free_s[on] = start + chance.expovariate(1)
        tasks.append(task(start, free_s[on], on, needs, chance.choice([0, start])))
    scaling = Scaling(recording(tasks, workers=2))
    assert scaling.seconds(2).value == pytest.approx(max(free_s))
    for workers in (1, 4, 8, 10**6):
        seconds = scaling.seconds(workers)
        assert 0 < seconds.low <= seconds.value <= seconds.high
    assert scaling.seconds(1).value >= max(free_s) >= scaling.seconds(10**6).value


def plan(record, *options):
    Database().save(record)
    return CliRunner().invoke(app, ["plan", "--like", record.id, *options])


@pytest.mark.parametrize(
    ("options", "workers", "seconds"),
    [
        ("--workers 4", 4, 4),
        ("--workers 40 --scale 10", 40, 4),
        ("--scale 10", 1, 82),
        ("--scale 0.5", 1, 6),
    ],
)
def test_plan_takes_a_recording_of_any_input(options, workers, seconds):
    record = recording(in_turn([1] * 8, at=2), input_bytes=None)
    (found,) = json.loads(plan(record, "--json", *options.split()).stdout)["predictions"]
    assert found["workers"]["value"] == workers
    assert found["seconds"]["value"] == pytest.approx(seconds, rel=0.01)
    assert found["worker_hours"]["value"] == pytest.approx(seconds * workers / 3600, rel=0.01)
    assert "replayed" in plan(record, *options.split()).stdout


@pytest.mark.parametrize(
    "fault", [{"traces": []}, {"status": "failed"}, {"tasks": [task(0, 1, needs=[7])]}]
)
def test_plan_says_why_a_recording_cannot_be_replayed(fault):
    assert "Record it again" in str(plan(recording(**{"tasks": in_turn([1])} | fault)).exception)
