"""`plan --like`, on made-up runs whose laws are known; and whether a spec's data fits."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from joinbench.advisor.prediction import Range, forecast
from joinbench.advisor.resources.nodes import Node
from joinbench.analysis.summary import summarise
from joinbench.cli import app
from joinbench.common.errors import BadInput
from joinbench.store.database import Database
from tests.advisor.support import assert_finds, serious
from tests.report.support import address, imported, never_started
from tests.support.records import load, run, sample, worker

GIB = 2**30


def measured(gib=1, workers=2, work_s=None, **each):
    """Unless told otherwise, a GiB takes 8 s of one worker, and 2 GiB of memory. Add 0.5 s."""
    work_s = work_s or 8 * gib / workers
    usual = {"compute_s": work_s, "wait_s": 0, "idle_host_bytes": GIB // 2}
    usual["peak_host_bytes"] = GIB // 2 + 2 * gib * GIB // workers
    loads = {address(n): load(**usual | each) for n in range(workers)}
    return run(
        {"cluster": {"price": {"worker_hour": 36}}},
        input_bytes=gib * GIB,
        workers=[worker(at, memory_limit_bytes=5 * GIB) for at in loads],
        samples=[sample(work_s + 0.5, repeat=n, loads=loads) for n in (1, 2, 3)],
        sweep_point={"workload.rows": gib, "cluster.workers": workers},
    )


def predicted(records, scale, workers=None):
    found = forecast("id", records, scale, workers)
    (prediction,) = found.predictions
    return prediction, " ".join(finding.message for finding in found.findings)


def plan(*arguments):
    return CliRunner().invoke(app, ["plan", *map(str, arguments)], catch_exceptions=False)


def test_a_result_has_its_memory_above_idle_and_the_cost_of_one_sample():
    (result,) = summarise(measured()).results
    assert (result.above_idle_bytes, result.total_above_idle_bytes) == (GIB, 2 * GIB)
    assert (result.worker_hours, result.money) == pytest.approx((9 / 3600, 0.09))


def test_ten_times_the_data_takes_the_workers_that_hold_it():
    Database().save(record := replace(measured(), sweep_point=None))
    (found,) = json.loads(plan("--like", record.id[:6], "--scale", 10, "--json").stdout)[
        "predictions"
    ]
    # Each worker has 3 GiB to spare before it spills, and the join takes 20.
    expected = {"workers": 7, "seconds": 0.5 + 80 / 7, "peak_host_bytes": (0.5 + 20 / 7) * GIB}
    expected["money"] = 0.07 * expected["seconds"]
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected)
    assert all(found[name]["low"] < found[name]["value"] < found[name]["high"] for name in expected)
    text = plan("--like", record.id, "--scale", "10x").stdout
    assert "11.9 s" in text and "0.835 USD" in text and "Only 2 workers ran" in text


def test_too_few_workers_would_spill():
    found, said = predicted([measured()], 10, 2)
    assert (found.workers, found.seconds.high, found.money.high) == (Range(2, 2, 2), None, None)
    assert "would spill on 2 workers" in said and "memory of 7" in said


def test_a_sweep_shows_how_time_grows_with_the_data_and_falls_with_the_workers():
    def law(gib, workers):
        return 100 * gib**1.3 / workers**0.6

    runs = [measured(g, w, law(g, w)) for g in (1, 2) for w in (2, 4)]
    found, said = predicted(runs, 4, 16)
    assert (found.seconds.value, said) == (pytest.approx(law(8, 16), rel=0.02), "")
    assert predicted(runs[-1:], 4, 16)[0].seconds.value < 0.5 * law(8, 16)


def test_weak_scaling_is_carried_on():
    runs = [measured(w, w, 100 * w**0.2) for w in (1, 2, 4)]
    assert predicted(runs, 4, 16)[0].seconds.value == pytest.approx(100 * 16**0.2, rel=0.02)


@pytest.mark.parametrize(
    ("record", "scale", "words"),
    [
        (measured(spilled_bytes=9), 2, "The run spilled"),
        (measured(idle_host_bytes=None), 2, "no figures of its idle memory"),
        (measured(work_s=0.1), 2, "83% of its time was scheduling"),
        (measured(cpu_s=1, cpu_wait_s=3), 2, "starved"),
        (measured(), 1000, "these are guesses"),
        (replace(stored := measured(), samples=stored.samples[:1]), 2, "Under 3 samples"),
    ],
)
def test_it_says_when_it_has_too_little_to_go_on(record, scale, words):
    found, said = predicted([record], scale)
    assert words in said
    assert (found.peak_host_bytes == found.workers == Range()) == ("cannot be told" in said)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--like", "a" * 8], "too little to go on"),
        (["--like", "b" * 8], "too little to go on"),
        (["--like", "c"], "No run or sweep"),
        (["--like", ""], "give the id"),
        (["--like", "a", "--scale", "nan"], "--scale: write a number"),
        (["--like", "a", "--scale", "-1"], "--scale: write a number"),
        (["--like", "a", "spec.yaml"], "takes only"),
        (["spec.yaml", "--scale", "2"], "this is for --like"),
    ],
)
def test_bad_input_is_named(arguments, words):
    Database().save(never_started(id="a" * 32), replace(imported(), id="b" * 32))
    with pytest.raises(BadInput, match=words):
        plan(*arguments)


@pytest.mark.parametrize("provider", ["local", "slurm", "kubernetes", "yarn"])
def test_30_gib_of_data_on_2_gib_of_workers(plan_of, provider):
    cluster = f"cluster: {{provider: {provider}, device: cpu, workers: 2, memory_limit: 1GiB}}\n"
    spec = cluster + "workload: {rows: 1e9}"
    small, large = (plan_of(spec, node=Node(disk_bytes=gibibytes * GIB)) for gibibytes in (10, 100))
    assert_finds(small, "error", "workload", "2.00 GiB of memory", "free disk")
    assert_finds(large, "warning", "workload", "they will spill")
    assert_finds(plan_of(cluster + "workload: {rows: 1e12}", workers=1), "error", "workload")
    assert serious(plan_of(cluster + "workload: {rows: 1e6}")) == []
    if provider != "local":
        assert_finds(plan_of(spec), "warning", "workload", "GiB of free disk", "--node-disk")
