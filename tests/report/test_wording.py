"""That every output says which sample, stage, setting, unit, engine and worker it is about."""

import json
import re
from base64 import b64decode
from dataclasses import replace
from io import StringIO

import pytest
from pydantic_core import to_json
from rich.console import Console

from joinbench.analysis.summary import summarise
from joinbench.measure.task_stream import kept_part
from joinbench.report import ci
from joinbench.report.html.artifact import verdict_markdown
from joinbench.report.html.run_page import run_page
from joinbench.report.progress import RunProgress
from joinbench.report.tables import limit_rows
from joinbench.report.terminal import print_run
from joinbench.sharing.anonymous import Anonymiser
from joinbench.spec import Spec
from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.report import support
from tests.report.support import address, html_of, measured, named, racked, words
from tests.support.records import load, run, sample, worker

CUSTOM = {"workload": {"custom": {"entrypoint": "job.py:build"}}}


def terminal(record, width=200):
    print_run(Console(file=(screen := StringIO()), width=width), summarise(record))
    return screen.getvalue()


def artifact(record):
    text = verdict_markdown(record, summarise(record))
    return re.sub(r"base64,([\w+/=]+)", lambda image: b64decode(image[1]).decode(), text)


def outputs(record):
    for_ci = ci.as_markdown(ci.of_run(summarise(record))).decode()
    return words(html_of(run_page(record))), terminal(record), artifact(record), for_ci


def test_of_an_even_number_the_sample_that_is_shown_is_named_with_its_time():
    record = run(samples=[sample(11.5, repeat=1), sample(3.9, repeat=2)], traces=[])
    page, screen, plots, _ = outputs(record)
    for text in (page, screen):
        assert "7.700 s" in text and "repeat 2, which took 3.900 s. Of two samples in the" in text
    assert "repeat 2: 3.900 s" in plots


@pytest.mark.parametrize(
    ("first_s", "said"),
    [
        (2.0, "2.000 s before the first, in planning and sending the graph; 0.300 s after"),
        (0.0, "2.300 s before or after them, as in planning"),
    ],
)
def test_the_task_stream_covers_its_sample_and_names_the_time_outside_tasks(first_s, said):
    task = {
        "name": "merge",
        "worker": address(0),
        "spans": [["compute", 50 + first_s, 51.6 + first_s]],
    }
    record = measured(samples=[sample(3.9, loads={address(0): load(tasks=1)})])
    record.traces = [replace(record.traces[0], task_stream=kept_part([task], 50))]
    (chart,) = run_page(record).values["streams"]
    assert chart.note.startswith("1 task of repeat 1, which took 3.900 s.") and said in chart.note
    layout = chart.figure["layout"]
    assert layout["xaxis"]["range"] == pytest.approx([0, 3.9], abs=0.05)
    assert sum(band["x1"] - band["x0"] for band in layout["shapes"]) == pytest.approx(2.3)


def test_of_a_suite_the_winner_and_its_worst_queries_are_named_and_marked():
    for text in outputs(support.tpch()):
        assert re.search(r"winner 1\.[78]\d\d s", text)
        assert "q21 (slowest)" in text and "q9 (worst ratio)" in text
        assert re.search(r"slowest for radix was q21.* on q9, where it was 0\.[45]\d times", text)
    assert run_page(support.tpch()).values["verdict"].headline.startswith("radix was fastest")


def test_an_engine_has_one_colour_in_every_plot_and_run():
    colours = set()
    for record in (support.tpch(), measured(times_s={"radix": 1, "dask": 2})):
        values = run_page(record).values
        (samples,), (memory,) = values["samples"], values["memory"]
        bars = named(samples, "median")
        for hover, colour in zip(bars["hovertext"], bars["marker"]["color"], strict=True):
            colours.add((re.search(r"(\w+)<br>", hover)[1], colour))
        colours |= {(name, named(memory, name)["marker"]["color"]) for name in ("dask", "radix")}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) == 3


@pytest.mark.parametrize("others", [{"radix": 1}, {}])
def test_what_is_not_measured_of_an_engine_is_said_and_has_no_legend(others):
    record = support.outside_dask(measured(times_s=others | {"duckdb": 2}), "duckdb")
    assert all("duckdb ran outside Dask's tasks, so only" in text for text in outputs(record))
    for chart in run_page(record).values["memory"]:
        assert [each["name"] for each in chart.figure["data"]] == ["radix", "limit"]


@pytest.mark.parametrize(
    ("workload", "name"),
    [
        ({"kind": "TPCH"}, "TPC-H queries"),
        ({"array": {"chunking": "auto"}}, "array operations"),
        (CUSTOM["workload"], "custom job"),
        (None, "join"),
    ],
)
def test_a_run_with_no_name_is_called_after_its_kind_and_its_series_goes_on(workload, name):
    spec = {"workload": workload, "track": True}
    assert Spec.model_validate(spec).name == name
    (database := Database()).save(run(spec | {"name": "join"}), run(spec))
    assert [len(series.nights) for series in all_series(database)] == [2]


@pytest.mark.parametrize(
    ("name", "written", "required", "reached"),
    [
        ("min_link_bandwidth", "1Mbit/s", "1 Mbit/s", "8,000 Mbit/s"),
        ("min_link_bandwidth", "8 Gbps", "8 Gbps", "8 Gbps"),
        ("min_link_bandwidth", "1.001GB/s", "1.001 GB/s", "1.000 GB/s"),
        ("min_throughput", "5e2MB/s", "500 MB/s", "6,442 MB/s"),
        ("min_memory", "1TB", "1 TB", "0.0172 TB"),
        ("max_startup", "2m", "2 min", "0.500 min"),
        ("max_startup", "45", "45 s", "30 s"),
    ],
)
def test_a_limit_is_shown_in_the_unit_that_it_was_written_in(name, written, required, reached):
    # As a sweep, a search and a deployment read a spec again.
    stored = Spec.model_validate({"limits": {name: written}}).model_dump(mode="json")
    record = run(stored, workers=[replace(each, ready_s=30) for each in run().workers])
    for shown in (summarise(record), summarise(Anonymiser([])(record))):
        (row,), (limit,) = limit_rows(shown), shown.limits
        assert (row["required"], row["measured"]) == (required, reached)
        assert f"is {required}," in limit.message and reached in limit.message


def test_a_limit_that_is_written_anew_loses_its_old_unit():
    stored = Spec.model_validate({"limits": {"max_startup": "2m"}}).model_dump()["limits"]
    for value, units in {"1h": {"max_startup": "h"}, "9": {}, None: {}}.items():
        changed = {"limits": stored | {"max_startup": value}}
        assert Spec.model_validate(changed).limits.units == units


def test_the_verdict_names_the_settings_that_are_not_the_default():
    spec = {"name": "n", "cluster": {"memory_limit": "2GiB"}, "workload": {"skew": 0.1}}
    said = "Not the default: workload.skew=0.1, cluster.memory_limit=2.00GiB"
    assert all(re.search(f"{said}\\s(?!and)", text) for text in outputs(measured(spec)))
    for plain in ({"labels": {"a": "b"}}, {"workload": {"kind": "tpch"}}):
        assert "Not the default" not in terminal(run(plain))


@pytest.mark.parametrize("spec", [CUSTOM, {"workload": {"kind": "array"}}])
def test_only_a_join_has_a_join_stage(spec):
    record = run(spec, status="failed", stage="join", error="It broke.", engines=[], samples=[])
    record.stages, record.traces = [replace(record.stages[0], name="join")], []
    for text in outputs(record):
        assert "failed in measure" in text
        assert not re.search(r"in (its )?join|Stages join", text)


def test_ten_overlapping_runs_give_one_warning_as_it_runs_and_afterwards():
    text = "Run {:08} went on at the same time: each may have slowed the other."
    record = run(status="running", stages=[], traces=[])
    progress = RunProgress(Console(file=(screen := StringIO()), width=200))
    for numbers in (range(4), range(4, 10)):
        record.warnings += map(text.format, numbers)
        progress(record, "join", "")
    assert screen.getvalue().count("at the same time") == 1
    (warning,) = summarise(record).warnings
    assert warning.startswith("Runs 00000000, 00000001, 00000002 and 7 more went on")


def test_a_worker_goes_by_dask_s_name_and_its_host_and_one_with_less_stands_out():
    record = racked({"limits": {"min_memory": "3GiB"}})
    record.samples += [
        sample(None, status="rejected", reason=f"worker {address(1)} died", loads={})
    ]
    for each in record.samples[:-1]:
        each.loads.update({address(n): load(compute_s=1.9 if n == 3 else 0.5) for n in range(4)})
    for text in outputs(record):
        assert "vm #" not in text and "vm &#35;" not in text
        assert re.search(r"rack7-slot3 on vm \(tcp.*computed for", text)
        assert "memory: rack7-slot3 on vm has 400.00 MiB, where the usual is 600.00 MiB" in text
        assert "threads: rack7-slot3 on vm has 1, where the usual is 2" in text
    assert f"worker rack7-slot1 on vm ({address(1)}) died" in terminal(record)
    found = json.loads(to_json(summarise(record)))
    (node,), (missed,) = found["nodes"], found["missed_limits"]
    assert node["differs"] == ["worker memory", "worker threads"]
    assert {(each["worker"], each["host"]) for each in node["odd_workers"]} == {
        ("rack7-slot3", "vm")
    }
    assert found["results"][0]["bottleneck"]["worker_name"] == "rack7-slot3 on vm"
    assert "rack7-slot3 on vm has 400.00 MiB" in missed
    assert b"rack7" not in to_json(Anonymiser([])(record))


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["10", "2"], ["worker 2 on n1 (tcp://h:1)", "worker 10 on n1 (tcp://h:0)"]),
        (["tcp://h:0", "n1"], ["n1 (tcp://h:1)", "tcp://h:0 on n1"]),
        (["a", "a"], ["a on n1 #1 (tcp://h:0)", "a on n1 #2 (tcp://h:1)"]),
        ([None, None], ["n1 #1 (tcp://h:0)", "n1 #2 (tcp://h:1)"]),
    ],
)
def test_numbered_unnamed_restarted_and_released_workers_are_told_apart(names, shown):
    record = run(workers=[worker(f"tcp://h:{at}", name=name) for at, name in enumerate(names)])
    assert list(map(record.worker_name, record.worker_names())) == shown


def test_no_figure_is_split_on_a_terminal_of_80_columns():
    figures = {"shared_bytes": 150 * 2**20, "transfer_bytes": 2**29, "spilled_bytes": 2**28}
    loads = {address(0): load(**figures, cpu_s=12, compute_s=123.4)}
    record = run(engines=["dask-broadcast"], traces=[])
    record.samples = [sample(engine="dask-broadcast", loads=loads)]
    table = terminal(record, 80).partition("Where the time went")[2].partition("What one")[0]
    for cell in ("dask-broadcast", "150.00 MiB", "512.00 MiB", "123.4 s", "shared"):
        assert cell in table
