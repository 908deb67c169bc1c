"""What a run's charts plot. That a browser can draw them is in test_browser.py."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

from joinbench.analysis.summary import summarise
from joinbench.measure.records import Link, Trace
from joinbench.report.html.profile_charts import MOST_FRAMES
from joinbench.report.html.run_page import run_page
from joinbench.report.html.stream_charts import Span, busy_threads
from tests.report.support import (
    address,
    html_of,
    imported,
    measured,
    named,
)
from tests.support.records import load


def test_gpu_memory_is_set_against_the_gpus_own():
    record = measured(times_s={"dask-tasks": 1.0}, device="gpu")
    record.workers = [replace(each, gpu_memory_bytes=2**35) for each in record.workers]
    record.samples[2].loads[address(0)] = load(peak_device_bytes=2**34)
    _, on_gpu = run_page(record).values["memory"]
    assert (named(on_gpu, "dask-tasks")["y"], named(on_gpu, "limit")["y"]) == ([16], [32])
    assert "50% of its limit" in on_gpu.note


def test_the_breakdown_fills_the_median_sample():
    record = measured()
    (chart,) = run_page(record).values["breakdown"]
    parts = [part["x"] for part in chart.figure["data"]]
    assert parts[:2] == [[1.6, 0.4], [0.2, 0.05]]
    medians_s = [result.median_s for result in summarise(record).results]
    assert np.sum(parts, axis=0) == pytest.approx(medians_s, rel=1e-3)


def test_a_straggler_is_shown_beside_the_other_workers():
    record = measured(workers=4, times_s={"radix": 2.0})
    for each in record.samples:
        each.loads.update({address(n): load(compute_s=1.9 if n == 2 else 0.5) for n in range(4)})
    by_worker = run_page(record).values["breakdown"][1].figure
    assert by_worker["layout"]["yaxis"]["ticktext"][0] == "node1 #1"
    assert by_worker["data"][0]["x"] == [1.9, 0.5, 0.5, 0.5]


def test_tasks_that_ran_at_once_do_not_hide_each_other():
    spans = [(0, 2), (1, 3), (2, 4)]
    stream = [{"name": "merge", "worker": address(0), "spans": [["compute", *s]]} for s in spans]
    record = measured(times_s={"radix": 4.0})
    record.traces = [replace(each, task_stream=stream) for each in record.traces]
    first, second, third = named(run_page(record).values["streams"][0], "merge")["y"]
    assert first == third != second


@pytest.mark.parametrize("seed", range(5))
def test_busy_threads_are_the_overlap_of_each_span_with_each_slice(seed):
    random_ = random.Random(seed)
    ends = [sorted((random_.uniform(0, 10), random_.uniform(0, 10))) for _ in range(10 * seed)]
    edges = np.linspace(0, 10, 21)
    overlaps = [
        sum(max(min(stop, right) - max(start, right - 0.5), 0) for start, stop in ends) / 0.5
        for right in edges[1:]
    ]
    spans = [Span(start, stop, "w", "merge", True) for start, stop in ends]
    assert busy_threads(spans, edges) == pytest.approx(overlaps, abs=1e-9)


def test_a_flame_graph_keeps_the_users_function_that_only_waits_in_a_library():
    record = measured(times_s={"radix": 1.0})
    stack = "fetch;run (a/b.py:1);download (your script:5);get (c/d.py:2);recv (e/socket.py:3)"
    record.traces = [Trace(sample=1, task_stream=[], profile={stack: 300})]
    (flames,) = run_page(record).values["profiles"][0].chart.figure["data"]
    assert flames["labels"] == ["all tasks", "fetch", "download", "recv"]


@pytest.mark.parametrize("seed", range(3))
def test_a_flame_graph_is_bounded_and_no_frame_outweighs_its_caller(seed):
    random_, record = random.Random(seed), measured(times_s={"radix": 1.0})
    stacks = [random_.choices("abcd", k=random_.randint(1, 12)) for _ in range(1500)]
    profile = {";".join(stack): random_.randint(1, 9) for stack in stacks}
    record.traces = [Trace(sample=1, task_stream=[], profile=profile)]
    (flames,) = run_page(record).values["profiles"][0].chart.figure["data"]
    left = dict(zip(flames["ids"], flames["values"], strict=True))
    assert (len(left), left["0"]) == (MOST_FRAMES, sum(profile.values()))
    for parent, value in zip(flames["parents"][1:], flames["values"][1:], strict=True):
        left[parent] -= value
    assert min(left.values()) >= 0
    assert left["0"] == 0


def test_a_page_stays_small_and_still_shows_one_slow_link_among_65_280():
    record = measured(workers=256, tasks=100_000, times_s={"radix": 50.0})
    record.links[40_000] = replace(record.links[40_000], bytes_per_s=2**20)
    page = run_page(record)
    assert len(html_of(page)) < 700_000
    cells = page.values["links"][0].figure["data"][0]["z"]
    assert sorted(cell for row in cells for cell in row)[:2] == [1, pytest.approx(858, abs=9)]
    busy = page.values["streams"][0].figure["data"][0]["z"]
    assert np.mean(busy) == pytest.approx(80, abs=1)


def test_a_link_runs_from_its_row_to_its_column():
    link = Link(source="tcp://a:1", target="tcp://b:1", cold_s=None, bytes_per_s=2**21)
    (chart,) = run_page(imported(links=[link])).values["links"]
    (heat,) = chart.figure["data"]
    assert (heat["y"], heat["z"]) == (["a:1", "b:1"], [[None, 2], [None, None]])


def test_in_a_heat_map_darker_is_worse():
    def lightness(colour):
        return np.dot(list(bytes.fromhex(colour[1:])), (0.2126, 0.7152, 0.0722))

    maps = [
        chart for chart in run_page(measured()).values["links"] if "Darker is worse" in chart.note
    ]
    assert len(maps) == 3
    for chart in maps:
        (heat,) = chart.figure["data"]
        shades = [lightness(colour) for _, colour in heat["colorscale"]]
        assert shades == sorted(shades)
        assert heat["reversescale"] == ("Bandwidth" not in chart.title)


@pytest.mark.parametrize(
    "pattern",
    [
        "ip-192-168-10-1{}.eu-west-1.compute.internal",
        "worker.rack-{}.eu-west-1.compute.internal",
        "the-production-{}-of-the-pool-of-workers",
        "10.0.0.{}",
    ],
)
def test_a_worker_has_one_name_in_text_and_plots_and_no_other_has_it(pattern):
    record = measured(workers=4, times_s={"radix": 2.0})
    record.workers = [
        replace(worker, node=pattern.format(at // 2)) for at, worker in enumerate(record.workers)
    ]
    for each in record.samples:
        each.loads.update({address(n): load(compute_s=1.9 if n == 2 else 0.5) for n in range(4)})
    values = run_page(record).values
    names = values["breakdown"][1].figure["layout"]["yaxis"]["ticktext"]
    assert len(set(names)) == 4
    message = values["run"].results[0].bottleneck.message
    start, _, end = names[0].partition("…")
    assert re.match(f"{re.escape(start)}.*{re.escape(end)} \\({address(2)}\\)", message)
