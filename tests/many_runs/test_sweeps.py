"""`sweep` and `compare`."""

import json
import math
import random
import re
import signal
import socket
from pathlib import Path

import pytest
from typer.testing import CliRunner

from joinbench.analysis.intervals import ratio_of
from joinbench.analysis.sweeps import summarise_sweep
from joinbench.cli import app
from joinbench.common.errors import BadInput
from joinbench.many_runs.sweep import candidates, turns
from joinbench.spec.reading import read_file, read_values
from joinbench.store.database import Database
from tests.support import command
from tests.support.records import run, sample, worker
from tests.support.servers import wait_for

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"
ON_CPU = {"cluster": {"device": "cpu"}}


def at(point, seconds, workers=2, engine="dask-tasks", **changes):
    samples = [sample(seconds * factor, engine=engine) for factor in (0.99, 1, 1.01)]
    usual = {"workers": [worker(f"w{n}") for n in range(workers)], "links": []}
    return run(
        sweep_id="s", sweep_point=point, samples=samples, engines=[engine], **usual | changes
    )


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a.b=1,2", ["1", "2"]),
        (" a.b = [1, 2] ", ["1", "2"]),
        ("a.b=[x,y],[z]", [["x", "y"], ["z"]]),
        ("a.b=null,4GiB,'x,y'", [None, "4GiB", "x,y"]),
        ("a.b=tcp://h:1,tcp://h:2", ["tcp://h:1", "tcp://h:2"]),
    ],
)
def test_values_are_read_as_typed(text, values):
    assert read_values(text) == ("a.b", values)


def test_every_combination_is_checked_and_none_is_tracked():
    given = {**ON_CPU, "track": True, "workload": {"rows": 10}}
    found = candidates(
        given, {"cluster.workers": ["1", "2"], "workload.rows_per_worker": ["1e3", 5]}
    )
    assert [list(each.settings.values()) for each in found] == [
        [1, 1000],
        [1, 5],
        [2, 1000],
        [2, 5],
    ]
    assert {(each.checked.spec.track, each.checked.spec.workload.rows) for each in found} == {
        (False, None)
    }


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ({}, "at least two values"),
        ({"repeats": [1]}, "at least two values"),
        ({"cluster.wokers": [1, 2]}, "Did you mean cluster.workers"),
        ({"repeats": [1, "x", 0]}, r"(?s)'x' will not do.*0 will not do"),
        ({"workload.rows": ["1e3", "1000"]}, "listed twice"),
        ({"repeats": list(range(1, 30)), "workload.seed": list(range(30))}, "the limit is 200"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(vary, words):
    with pytest.raises(BadInput, match=words):
        candidates(ON_CPU, vary)


@pytest.mark.parametrize("name", ["warmup-on-off", "strong-scaling", "weak-scaling"])
def test_the_shipped_sweeps_are_sound(name):
    given = read_file(DEPLOYMENTS / f"{name}.yaml")
    assert len(candidates(given, given["vary"])) > 1


def test_the_order_goes_back_and_forth():
    assert [which for _, which in turns(2, 4)] == [0, 1, 1, 0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("sizes", "times_s", "scaling", "efficiency"),
    [
        ([8, 8, 8], [8, 4, 4], "strong", [1, 1, 0.5]),
        ([1, 2, 4], [1, 1.25, 2], "weak", [1, 0.8, 0.5]),
    ],
)
def test_scaling_has_its_efficiency(sizes, times_s, scaling, efficiency):
    records = [
        at({"cluster.workers": count}, seconds, count, input_bytes=size * 2**30)
        for count, size, seconds in zip([1, 2, 4], sizes, times_s, strict=True)
    ]
    swept = summarise_sweep(records * 2)
    assert swept.scaling == scaling
    assert [point.efficiency.value for point in swept.points] == pytest.approx(efficiency)


def test_noise_between_runs_is_rarely_called_a_difference_and_a_real_one_is():
    draw = random.Random(0).lognormvariate

    def verdict(factor):
        sides = [("A", 1), ("B", factor)] * 3
        records = [at({"side": side}, time * draw(0, 0.08)) for side, time in sides]
        return summarise_sweep(records).points[1].verdict

    assert [verdict(1) for _ in range(100)].count("no difference shown") >= 90
    assert [verdict(1.5) for _ in range(40)].count("slower") >= 36


def test_engines_are_compared_where_they_are_what_varies():
    records = [at({"workload.engines": [name]}, s, engine=name) for name, s in (("a", 2), ("b", 1))]
    swept = summarise_sweep(records)
    assert swept.points[1].speedup.value == pytest.approx(2)
    assert "one run a side" in swept.warnings[0]


def test_failed_runs_and_changed_nodes_are_said():
    moved = at({"x": 2}, 1)
    moved.workers[0] = worker("w0", node="other")
    failed = at({"x": 3}, 1, status="failed", error="Out of memory.")
    swept = summarise_sweep([at({"x": 1}, 1), moved, failed])
    assert [(each.settings, each.error) for each in swept.failures] == [
        ({"x": 3}, "Out of memory.")
    ]
    assert len(swept.points) == 2
    assert "the same nodes" in swept.warnings[-1]


def test_stored_runs_are_compared_with_what_differs():
    ours = run({"site": "here"})
    theirs = run({"site": "[b]there"}, samples=[sample(2), sample(2.1)], source="joinbench")
    theirs.workers = [worker(versions={"dask": "2025.1.0", "numba": "0.64.0"})] * 2
    for record in (ours, theirs):
        Database().save(record)
    text = CliRunner().invoke(app, ["compare", ours.id[:8], theirs.id[:8]]).output
    for words in (
        "site: here -> [b]there",
        "dask: 2026.7.1 -> 2025.1.0",
        "not interleaved",
        "slower",
    ):
        assert words in text
    found = json.loads(CliRunner().invoke(app, ["compare", ours.id, theirs.id, "--json"]).stdout)
    assert (found["interleaved"], found["points"][1]["verdict"]) == (False, "slower")


ATTACHED = {"cluster": {"address": "tcp://127.0.0.1:1"}}


@pytest.mark.parametrize(
    ("given", "vary", "words"),
    [
        (ATTACHED, {"cluster.workers": [1, 2]}, "cluster.workers: .* attached cluster"),
        (ATTACHED, {"cluster.protocol": ["tcp", "ucx"]}, "cluster.protocol: .* attached cluster"),
        (ATTACHED, {"cluster.ucx.rdmacm": [True, False]}, "cluster.ucx"),
        (ON_CPU, {"track": [True, False]}, "track cannot be varied"),
    ],
)
def test_a_key_that_could_not_take_effect_is_refused(given, vary, words):
    with pytest.raises(BadInput, match=words):
        candidates(given, vary)


def test_a_varied_key_replaces_the_one_that_would_override_it():
    given = ON_CPU | {"workload": {"array": {"size": "64MiB", "chunk_size": "1MiB"}}}
    found = candidates(given, {"workload.array.chunks_per_worker": [2, 4]})
    small, large = (each.checked.workload.sized(2).field.size_bytes for each in found)
    assert large == pytest.approx(2 * small, rel=0.01)


def test_attached_clusters_can_be_compared_with_each_other_but_not_with_a_part(tmp_path):
    addresses = {"cluster.address": ["tcp://127.0.0.1:1", "tcp://127.0.0.1:2"]}
    assert len(candidates(ATTACHED, addresses | {"workload.rows": [10, 20]})) == 4
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = {"address": f"tcp://127.0.0.1:{closed.getsockname()[1]}"}
        for count in (1, 2):
            spec = {"cluster": cluster | {"workers": count}}
            (tmp_path / f"{count}.yaml").write_text(json.dumps(spec))
        done = CliRunner().invoke(app, ["compare", *map(str, tmp_path.iterdir())])
    assert "attached cluster" in str(done.exception)


@pytest.mark.parametrize(
    ("key", "idle", "real"),
    [
        ("cluster.workers", 1, 2),
        ("cluster.threads_per_worker", 4, 1),
        ("cluster.memory_limit", 2**40, 2**33),
        ("cluster.allocator", "keep-heap", "stock"),
        ("workload.partitions", 9, 4),
    ],
)
def test_a_run_that_did_not_have_its_setting_is_a_failure_and_no_point(key, idle, real):
    swept = summarise_sweep([at({key: each}, 1, left_partitions=4) for each in (idle, real)])
    (failure,), (point,) = swept.failures, swept.points
    assert failure.error == f"{key}={idle} did not take effect: the run had {real}."
    assert (point.settings, point.efficiency, swept.scaling) == ({key: real}, None, None)


def test_a_cluster_that_shrinks_during_a_sweep_is_in_no_ratio():
    swept = summarise_sweep([at({"workload.skew": 0}, 1), at({"workload.skew": 0.1}, 2, workers=1)])
    assert "from 2 to 1" in swept.failures[0].error
    assert [point.verdict for point in swept.points] == [None]


def test_an_engine_that_was_wrong_in_one_round_is_not_ranked_by_the_others():
    wrong = at({"x": 2}, 1, status="failed")
    wrong.samples.append(sample(status="wrong"))
    swept = summarise_sweep([at({"x": 1}, 2), at({"x": 2}, 1), wrong])
    assert [point.settings for point in swept.points] == [{"x": 1}]


def compared(first, second, *options):
    Database().save(first, second)
    done = CliRunner().invoke(app, ["compare", first.id, second.id, *options])
    assert done.exit_code == 0, done.exception
    return json.loads(done.stdout) if options else done.stdout


def rows(count):
    return {"left_rows": count, "right_rows": count}


def array(operation="rechunk", **changes):
    samples = [sample(seconds, engine=operation) for seconds in (1, 1.01)]
    return run({"workload": {"kind": "array"}}, engines=[operation], samples=samples, **changes)


FILES = {"workload": {"files": {"left": "a.csv", "right": "b.csv", "keys": "k"}}}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (run(**rows(500_000)), run(**rows(10**6)), "500,000 rows against 1,000,000 with"),
        (run(), run({"workload": {"how": "outer"}}), "workload.how inner against outer"),
        (run(), run({"workload": {"key_type": "string"}}), "dense against string"),
        (run(FILES, **rows(9)), run(FILES, **rows(9), input_bytes=2**40), "1.00 TiB of input"),
        (run(FILES, expected_rows=5), run(FILES, expected_rows=50), "a result of 5 rows"),
        (run(), array(), "join against array"),
        (array(), array(input_bytes=2**30), "6.00 GiB of input against 1.00 GiB"),
        (array(), array(input_bytes=None), "not known"),
        (array(), array("anomaly"), "other operations"),
    ],
)
def test_runs_that_did_different_work_get_no_ratio_and_that_comes_first(first, second, words):
    text = compared(first, second)
    assert words in text.splitlines()[1]
    assert not re.search(r"\dx|slower|faster|no difference", text)
    points = compared(first, second, "--json")["points"]
    assert [(point["speedup"], point["verdict"]) for point in points] == [(None, None)] * 2


def test_a_point_is_set_against_the_first_of_its_own_size():
    times_s = {(1, "stock"): 1, (1, "other"): 0.5, (8, "stock"): 9, (8, "other"): 3}
    swept = summarise_sweep(
        [at({"workload.rows": n, "x": x}, s, **rows(n)) for (n, x), s in times_s.items()]
    )
    speedups = [point.speedup and point.speedup.value for point in swept.points]
    assert speedups == [None, pytest.approx(2), None, pytest.approx(3)]
    assert swept.points[3].reference == {"workload.rows": 8, "x": "stock"}


def test_weak_scaling_is_not_called_slower_for_doing_more():
    swept = summarise_sweep(
        [
            at({"cluster.workers": n}, 1 + n / 10, n, input_bytes=n * 2**30, **rows(n))
            for n in (1, 2)
        ]
    )
    assert (swept.points[1].verdict, swept.incomparable) == (None, [])
    assert swept.points[1].efficiency.value == pytest.approx(1.1 / 1.2)


@pytest.mark.parametrize("status", ["cancelled", "crashed", "failed"])
def test_a_run_that_was_cut_short_is_compared_by_its_checked_samples(status):
    short = run(status=status, samples=[sample(2), sample(2.02)])
    found = compared(run(), short, "--json")
    assert (found["points"][1]["verdict"], found["failures"]) == ("slower", [])
    assert any(f"{short.id[:8]} is {status}" in warning for warning in found["warnings"])
    Database().save(empty := run(status=status, samples=[]))
    done = CliRunner().invoke(app, ["compare", short.id, empty.id])
    assert "has no times" in str(done.exception)


def test_a_comparison_that_shows_nothing_says_what_it_could_not_see_and_what_would():
    records = [at({"side": side}, s) for side, s in zip("ABBA", (0.7, 1.2, 2.4, 1.4), strict=True)]
    for record in records[1:3]:
        record.samples.append(sample(2 * record.samples[0].seconds))
    swept = summarise_sweep(records)
    ratio, (unsettled, noisy) = swept.points[1].speedup, swept.warnings
    assert f"from {ratio.low:.2f}x to {ratio.high:.2f}x" in unsettled
    assert f"Run {records[1].id[:8]} and 1 more: dask-tasks is noisy" in noisy

    rounds, draw = int(re.search(r"About (\d+) rounds", unsettled)[1]), random.Random(0)
    noise = math.log(2) / math.sqrt(2)

    def times_s(level):
        return [level * draw.lognormvariate(0, noise) for _ in range(rounds)]

    shown = [ratio_of(times_s(ratio.value), times_s(1)).verdict == "slower" for _ in range(400)]
    assert sum(shown) / 400 == pytest.approx(0.8, abs=0.08)


def test_a_speed_up_is_the_ratio_of_the_medians_beside_it():
    times_s = {"A": (1.71, 1.7, 2.9), "B": (0.567, 0.56, 0.6)}
    first, second = summarise_sweep(
        [at({"side": side}, seconds) for side in "AB" for seconds in times_s[side]]
    ).points
    assert second.speedup.value == first.median_s / second.median_s == 1.71 / 0.567


@pytest.mark.slow
def test_an_interrupted_sweep_resumes_and_takes_turns(prefect, home):
    arguments = ["sweep", "--vary", "cluster.workers=1,2", "--rounds", "2", "--json"]
    arguments += ["--set", "runner=driver", "--set", "workload.kind=array", "--repeats", "2"]
    arguments += ["--set", "workload.array={operations: rechunk, chunk_size: 1MB}"]

    def completed():
        return [each.id for each in Database().newest(9) if each.status == "completed"][::-1]

    process = command.start(*arguments)
    wait_for(lambda: completed() and Database().running(), "the second run")
    process.send_signal(signal.SIGINT)
    stopped, before = command.finish(process), completed()
    assert (stopped.code, "resumes" in stopped.err) == (1, True)

    done = command.joinbench(*arguments)
    assert (done.code, done.json["scaling"], done.json["failures"]) == (0, "weak", [])
    one, two = (point["run_ids"] for point in done.json["points"])
    assert completed() == [one[0], *two, one[1]]
    assert completed()[: len(before)] == before
    assert done.json["points"][1]["efficiency"]["value"] > 0
    (result,) = command.joinbench("show", two[0], "--json").json["results"]
    assert (result["operation"], result["engine"], result["rows_out"]) == ("rechunk", None, None)
    assert result["verified"]
    command.assert_no_process_left(home)
