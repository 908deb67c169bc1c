"""What the pages say and plot. That a browser can draw them is in test_browser.py."""

import random
import re
import time
from base64 import b64decode
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from joinbench.analysis.summary import summarise
from joinbench.analysis.sweeps import summarise_sweep
from joinbench.measure.records import Link, Trace
from joinbench.report.html.artifact import verdict_markdown
from joinbench.report.html.history_page import history_page
from joinbench.report.html.page import in_site
from joinbench.report.html.profile_charts import MOST_FRAMES
from joinbench.report.html.run_page import run_page
from joinbench.report.html.stream_charts import Span, busy_threads
from joinbench.report.html.sweep_page import sweep_page
from joinbench.report.series import findings_by_run
from joinbench.report.sweeps import sweep_markdown
from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.report import support
from tests.report.support import HOSTILE, address, documents, imported, measured, swept, words
from tests.support.records import load, run, sample


def html_of(page):
    return in_site(page, "../", "plots.js")


def named(chart, name):
    (found,) = (each for each in chart.figure["data"] if each.get("name") == name)
    return found


def test_a_run_has_its_verdict_first_and_then_each_kind_of_evidence():
    html = html_of(run_page(measured()))
    sections = ["verdict", "samples", "breakdown", "stream", "profile", "memory", "links"]
    sections += ["nodes", "about"]
    assert re.findall(r'<section id="(\w+)"', html) == sections
    assert re.search(r"radix joined in 0\.\d+ s, at [\d.]+ GiB/s verified", words(html))
    assert re.search(r"radix was [34]\.\d\d times as fast as dask-tasks \(95%", words(html))
    assert "An infinitely fast network could gain at most" in html
    assert "Bandwidth by the size of a message" in html


@pytest.mark.parametrize(
    ("radix_s", "pairs"),
    [
        (1, [("radix", "dask"), ("dask", "dask-tasks")]),
        (4, [("dask", "radix"), ("dask", "dask-tasks")]),
    ],
)
def test_radix_is_set_against_the_fastest_stock_engine_alone(radix_s, pairs):
    record = measured(times_s={"dask-tasks": 8, "radix": radix_s, "dask": 2})
    text = words(html_of(run_page(record)))
    assert re.findall(r"(\S+) was [\d.]+ times as fast as (\S+)", text) == pairs


def test_engines_that_are_alike_are_not_ranked():
    text = words(html_of(run_page(measured(times_s={"dask-tasks": 1, "dask-p2p": 1}))))
    assert "No difference shown between" in text


@pytest.mark.parametrize(
    ("record", "word", "said"),
    [
        (support.never_started(), "failed", "failed in its provision stage"),
        (support.never_started("crashed"), "crashed", "2 of 3 workers started."),
        (measured(status="cancelled", stage="join"), "cancelled", "cancelled in its join stage"),
        (measured(status="running", stage="join"), "running", "still in its join stage"),
        (measured({"limits": {"min_throughput": "1TB/s"}}), "missed a limit", "min_throughput"),
        (measured({"workload": {"kind": "array"}}), "verified", "2 operations took"),
        (imported(), "unverified", "checked no answer"),
        (imported("array"), "unverified", "imported from other-tool"),
        (
            run(
                status="failed",
                fault="wrong-answer",
                samples=[sample(), sample(status="wrong", reason="it has 5 rows")],
                traces=[],
            ),
            "wrong answer",
            "it has 5 rows",
        ),
    ],
)
def test_every_kind_of_run_says_how_it_ended(record, word, said):
    page = run_page(record)
    assert page.values["verdict"].word == word
    assert (page.values["verdict"].tone == "good") == (word == "verified")
    assert said in words(html_of(page))
    assert "None" not in words(html_of(page))
    assert page.values["verdict"].headline in verdict_markdown(record, summarise(record))


def test_what_was_not_measured_is_unknown_and_never_zero():
    text = words(html_of(run_page(imported())))
    assert "workers unknown hardware unknown transport unknown" in text
    assert "not kept: time breakdown, task stream, profile, memory, links." in text
    assert not re.search(r"(?<![\d.:-])0(\.0+)? (s|B)\b", text)

    record = measured(workers=3)
    record.links[0] = replace(record.links[0], bytes_per_s=None)
    for each in record.samples:
        each.loads[address(1)] = load(peak_host_bytes=None, spill_s=None)
    values = run_page(record).values
    (memory,), bandwidth = values["memory"], values["links"][0]
    assert named(memory, "radix")["y"] == [4, 4]
    assert "unknown for 1 more" in memory.note
    assert bandwidth.figure["data"][0]["z"][0][:2] == [None, None]
    assert "unknown for 1 pair" in bandwidth.note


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


def test_history_puts_regressions_first_and_marks_their_nights():
    database = Database()
    database.save(*support.nights([1.0] * 8, "calm"))
    database.save(*support.nights([1.0] * 8 + [None, 1.5, 1.5], "slowed"))
    page = history_page(all_series(database))
    assert "1 of 2 series to look at: 1 regression" in words(html_of(page))
    slowed, calm = (each.chart for each in page.values["shown"])
    marked, (band,) = named(slowed, "regression"), slowed.figure["layout"]["shapes"]
    assert (marked["y"], marked["x"]) == ([1.5, 1.5], [band["x0"], band["x1"]])
    assert named(slowed, "median")["y"] == [1.0] * 8 + [1.5, 1.5]
    assert len(named(slowed, "failed")["x"]) == 1
    assert calm.figure["layout"]["shapes"] == []


def test_users_text_is_never_markup():
    record = measured(text=HOSTILE, status="failed", error=f"{HOSTILE}\n# *a* [b](c) http://d.e")
    html = html_of(run_page(record))
    assert "<img" not in html
    assert HOSTILE in words(html)
    assert not re.search(r"<(a|img)\b|a</", str(documents(html)))

    markdown = verdict_markdown(record, summarise(record))
    shown = MarkdownIt().render(re.sub(r"\n!\[.*", "", markdown))
    assert set(re.findall(r"<(\w+)", shown)) == {"h2", "p", "ul", "li", "strong", "code"}
    images = re.findall(r"base64,([\w+/=]+)", markdown)
    tags = {e.tag.split("}")[1] for i in images for e in ElementTree.XML(b64decode(i)).iter()}
    assert (len(images), tags) == (3, {"svg", "rect", "text", "circle"})


def test_the_ratio_of_two_engines_is_that_of_the_medians_in_the_table():
    times_s = {"dask-tasks": (1.7, 1.71, 2.9), "radix": (0.5, 0.567, 0.57)}
    samples = [sample(s, engine=name) for name, repeats_s in times_s.items() for s in repeats_s]
    text = words(html_of(run_page(run(engines=list(times_s), samples=samples, traces=[]))))
    assert re.search(r"radix was 3\.02 times as fast as dask-tasks .*1\.710 s .*0\.567 s", text)


def test_a_sweep_that_compared_nothing_is_not_green():
    page = sweep_page(swept("workload.rows", {1: 1.0, 2: 2.0}, sizes_bytes={1: 2**20, 2: 2**21}))
    verdict = page.values["verdict"]
    assert (verdict.tone, verdict.word, page.values["ratios"]) == ("warn", "not compared", [])
    assert "different work" in verdict.headline


def test_an_efficiency_that_could_be_anything_is_no_headline():
    runs = swept("cluster.workers", {1: 1.0, 2: 1.5})
    runs[-1].samples = [sample(4.0)]
    assert "nothing shown, as it may be" in sweep_page(runs).values["verdict"].headline


def test_a_night_on_a_smaller_cluster_is_not_green():
    *earlier, last = support.nights([1.0] * 9)
    last.workers.pop()
    (database := Database()).save(*earlier, last)
    found = all_series(database)
    assert "1 worker, and had 2" in words(html_of(history_page(found)))
    verdict = run_page(last, findings_by_run(found)[last.id]).values["verdict"]
    assert (verdict.tone, verdict.headline[:20]) == ("bad", "On a smaller cluster")


def test_engines_are_compared_only_on_the_same_operation():
    times_s = {"q1/dask": 2.0, "q1/radix": 1.0, "q2/dask": 4.0, "q2/radix": 8.0}
    record = measured(times_s=times_s)
    record.spec["workload"]["kind"] = "from-another-package"
    values = run_page(record).values
    assert re.fullmatch(
        r"2 operations took [45]\.\d+ s on their fastest engines, q2/dask the longest",
        values["verdict"].headline,
    )
    compared = [each.text for each in values["findings"] if each.label == "compared"]
    pairs = [re.findall(r"q\d/\w+", text) for text in compared]
    assert pairs == [["q1/radix", "q1/dask"], ["q2/dask", "q2/radix"]]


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


def test_a_run_that_ended_in_its_rehearsal_has_no_plot_of_samples():
    page = run_page(run(status="failed", samples=[sample(status="rehearsal")], traces=[]))
    assert page.values["samples"] == []
    assert "In rehearsal, dask-tasks took 1.000 s." in words(html_of(page))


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


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Pacific/Kiritimati"])
def test_a_night_has_one_date_in_any_zone(zone):
    for night in (runs := support.nights([1.0] * 8 + [1.5, 1.5])):
        night.started_at = night.started_at.replace(hour=3 if "America" in zone else 21)
    Database().save(*runs)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            (shown,) = history_page(all_series(Database())).values["shown"]
            message = shown.series.message
    finally:
        time.tzset()
    assert f"since {named(shown.chart, 'regression')['x'][0][:10]} UTC" in message
