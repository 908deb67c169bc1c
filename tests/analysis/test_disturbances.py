"""What is said of other work beside a run, of tasks that wait, and of several runs at once."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from joinbench.analysis.bottleneck import find_bottleneck
from joinbench.analysis.sweeps import summarise_sweep
from joinbench.cli import app
from joinbench.measure import meter
from joinbench.store.database import Database
from tests.support.records import A, B, load, run, sample, worker


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("taken", "words"),
    [
        ({"other_tasks": 1}, "running other tasks too. Measure"),
        ({"other_tasks_s": 0.5}, "other tasks too, which took 1.500 s, or 25% of its threads"),
    ],
)
def test_the_warning_of_a_colleague_s_tasks_goes_wherever_the_run_is_used(taken, words, tmp_path):
    now = datetime.now(UTC)
    shared = run({"track": True}, started_at=now, samples=[sample(**taken)] * 3)
    Database().save(shared, quiet := run())
    for command in (["show"], ["plan", "--like"], ["compare", quiet.id]):
        assert words in json.dumps(json.loads(printed(*command, shared.id, "--json"))), command
    assert words in json.loads(printed("check", "--json"))[0]["message"]
    printed("report", shared.id, "-o", page := tmp_path / "run.html")
    assert words in page.read_text()


def test_a_colleague_s_cpu_time_and_transfers_are_taken_off_a_worker_s_figures():
    figures = {"cpu_s": 3.0, "transfer_bytes": 700, "transfer_s": 0.75}
    tasks = {
        "ours": meter.TaskProfile(1, 1, {"ours;f": 100}),
        "theirs": meter.TaskProfile(2, 1.5, {"theirs;f": 200}),
    }
    moved = {"ours": (200, 0.25), "their-input": (500, 0.5)}
    readout, others = meter.Readout(1, figures, 0, 0, tasks, moved), {"theirs", "their-input"}
    ours = readout.without(others)
    assert ours.figures == {"cpu_s": 1.5, "transfer_bytes": 200, "transfer_s": 0.25}
    assert (ours.profile(), readout.seconds_in(others)) == ({"ours;f": 100}, 2)


def test_threads_that_a_colleague_had_are_not_blamed_on_our_tasks_size():
    loads = {at: load(compute_s=0.3) for at in (A, B)}
    cause = find_bottleneck([sample(loads=loads, other_tasks_s=1.2)], run())
    assert (cause.kind, cause.setting) == ("starved", None)
    assert "Other clients' tasks had the threads 60% of the time" in cause.message


ASLEEP = {"compute_s": 3.0, "cpu_s": 0.1, "cpu_wait_s": 0.0, "wait_s": 0.0, "tasks": 1}
IDLE = ASLEEP | {"compute_s": 0.0, "tasks": 0}
BUSY_MACHINE = {"cpu_wait_s": 2.0, "task_cpu_wait_s": 0.01}


@pytest.mark.parametrize(
    ("threads", "first", "second", "kind", "words"),
    [
        (1, ASLEEP, ASLEEP, "waiting", "Tasks waited for 97% of their time, and wanted no CPU"),
        (1, ASLEEP, IDLE, "waiting", "wanted no CPU"),
        (8, ASLEEP, IDLE, "waiting", "wanted no CPU"),
        (1, ASLEEP | BUSY_MACHINE, IDLE | BUSY_MACHINE, "waiting", "wanted no CPU"),
        (4, *[ASLEEP | {"compute_s": 12.0, "cpu_s": 3.0}] * 2, "waiting", "GIL"),
        (1, *[ASLEEP | {"cpu_s": 2.9}] * 2, "compute", "Threads computed"),
        (1, *[ASLEEP | {"cpu_wait_s": 2.8, "task_cpu_wait_s": 2.7}] * 2, "starved", "Other prog"),
        (1, *[ASLEEP | {"compute_s": 1.0, "tasks": 999}] * 2, "overhead", "more to do"),
    ],
)
def test_tasks_that_wait_are_told_from_those_that_compute_or_lack_a_core(
    threads, first, second, kind, words
):
    record = run(workers=[worker(at, threads=threads) for at in (A, B)])
    cause = find_bottleneck([sample(3.1, loads={A: load(**first), B: load(**second)})], record)
    assert (cause.kind, words in cause.message) == (kind, True), cause.message


def swept(*runs):
    point = {"sweep_id": "ab" * 16, "sweep_point": {"repeats": 3}}
    warnings = summarise_sweep([replace(each, **point) for each in runs]).warnings
    return [warning for warning in warnings if warning.startswith("Run ")]


def test_figures_that_differ_between_runs_are_given_as_a_range():
    runs = [run(samples=[sample(1 - by), sample(1), sample(1 + by)]) for by in (0.15, 0.17, 0.13)]
    (warning,) = swept(*runs, run())
    assert warning.startswith(f"Run {runs[0].id[:8]} and 2 more: dask-tasks is noisy")
    assert "vary by 13 to 17%." in warning


def test_runs_that_overlapped_different_runs_are_not_all_said_to_overlap_the_first():
    text = "Run {} went on at the same time: each may have slowed the other."
    one, same, other = (run(warnings=[text.format(name * 4)]) for name in ("a1", "a1", "b2"))
    start = f"Run {one.id[:8]} and 1 more: "
    assert swept(one, same) == [start + text.format("a1" * 4)]
    assert swept(one, other) == [start + text.replace("Run {}", "Another run")]


@pytest.mark.parametrize(
    "texts",
    [
        ("q1/dask spilled.", "q21/dask spilled."),
        ("dask is 2026.7.1 on the workers.", "dask is 2026.11.0 on the workers."),
        ("The cluster went from 2 to 1 workers.", "The cluster went from 4 to 5 workers."),
    ],
)
def test_warnings_of_different_things_stay_apart(texts):
    runs = [run(warnings=[text]) for text in texts]
    assert swept(*runs) == [f"Run {each.id[:8]}: {each.warnings[0]}" for each in runs]
