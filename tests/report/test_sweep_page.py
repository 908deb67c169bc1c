"""What a sweep's page says and plots."""

import re
from dataclasses import replace

import pytest

from joinbench.analysis.sweeps import summarise_sweep
from joinbench.report.html.sweep_page import sweep_page
from joinbench.report.sweeps import sweep_markdown
from tests.report.support import (
    html_of,
    named,
    swept,
    words,
)
from tests.support.records import sample


@pytest.mark.parametrize(
    ("sizes_bytes", "times_s", "kind", "ideal"),
    [
        (None, {1: 8.0, 2: 5.0, 4: 4.0}, "Strong", [1, 0.5, 0.25]),
        ({1: 2**30, 2: 2**31, 4: 2**32}, {1: 2.0, 2: 2.5, 4: 4.0}, "Weak", [1, 1, 1]),
    ],
)
def test_scaling_is_set_against_the_ideal(sizes_bytes, times_s, kind, ideal):
    page = sweep_page(swept("cluster.workers", times_s, sizes_bytes=sizes_bytes))
    times, efficiency = page.values["scaling"]
    first_s = named(times, "dask-tasks")["y"][0]
    assert named(times, "ideal")["y"] == pytest.approx([first_s * x for x in ideal], rel=1e-3)
    assert named(efficiency, "dask-tasks")["y"] == pytest.approx([1, 0.8, 0.5], rel=0.05)
    assert re.search(rf"{kind} scaling to 4 workers: (49|5\d)% of the ideal", words(html_of(page)))


@pytest.mark.parametrize(
    ("seconds", "verdict"), [(1.0, "faster"), (4.0, "slower"), (2.0, "no difference shown")]
)
def test_a_ratio_comes_with_its_interval(seconds, verdict):
    page = sweep_page(swept("cluster.protocol", {"tcp": 2.0, "ucx": seconds}, rounds=3))
    dot = named(page.values["ratios"][0], verdict)
    (value,), (above,), (below,) = dot["x"], dot["error_x"]["array"], dot["error_x"]["arrayminus"]
    assert value - below < 2.0 / seconds < value + above
    assert verdict in page.values["verdict"].headline.lower()


def test_a_sweep_that_failed_throughout_says_why():
    runs = swept("cluster.workers", {1: 1, 2: 1}, rounds=1, status="failed", error="No pod came.")
    text = words(html_of(sweep_page(runs)))
    assert "No run of this sweep completed 2 failed" in text
    assert "No pod came." in text


def test_a_sweep_that_compared_nothing_is_not_green():
    page = sweep_page(swept("workload.rows", {1: 1.0, 2: 2.0}, sizes_bytes={1: 2**20, 2: 2**21}))
    verdict = page.values["verdict"]
    assert (verdict.tone, verdict.word, page.values["ratios"]) == ("warn", "not compared", [])
    assert "different work" in verdict.headline


def test_an_efficiency_that_could_be_anything_is_no_headline():
    runs = swept("cluster.workers", {1: 1.0, 2: 1.5})
    runs[-1].samples = [sample(4.0)]
    assert "nothing shown, as it may be" in sweep_page(runs).values["verdict"].headline


def test_a_sweep_of_engines_sets_each_operation_against_itself():
    runs = swept("workload.engines", {"dask": 1, "radix": 1})
    for each in runs:
        engine = each.sweep_point["workload.engines"]
        times_s = {f"q1/{engine}": 1.0, f"q2/{engine}": 10.0}
        each.engines = list(times_s)
        each.samples = [sample(seconds, engine=name) for name, seconds in times_s.items()]
    points = sweep_page(runs).values["sweep"].points
    ratios = {point.name: point.speedup.value for point in points if point.speedup}
    assert ratios == {"q1/radix": 1, "q2/radix": 1}


def test_a_sweep_that_was_stopped_and_resumed_is_complete():
    first, second = swept("cluster.protocol", {"tcp": 2.0, "ucx": 1.0}, rounds=1)
    first.sweep_point, second.sweep_point = {"repeats": 1}, {"repeats": 2}
    stopped = replace(second, id="0" * 32, status="cancelled")
    assert sweep_page([first, stopped]).values["verdict"].word == "1 of 2 runs completed"
    assert sweep_page([first, stopped, second]).values["verdict"].word == "verified"


def test_a_sweep_in_prefect_says_what_its_ratio_is():
    text = sweep_markdown(summarise_sweep(swept("repeats", {1: 2.0, 2: 1.0}, rounds=3)))
    assert "| repeats | work | median | speed-up | verdict |" in text
    assert "against the first row with the same work; 95% intervals" in text
