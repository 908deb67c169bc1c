"""`compare --max-slowdown`, and the files that commands write for CI and monitoring."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from benchmarks.gate import trial
from joinbench.analysis.summary import summarise
from joinbench.cli import app
from joinbench.many_runs.sweep import Gating
from joinbench.report import ci
from joinbench.store.database import Database
from tests.support import command
from tests.support.records import run, sample

HOSTILE = 'a|b <i>"&" `c`\\ _d_'


def timed(*times_s, **changes):
    return run(samples=list(map(sample, times_s)), **changes)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def cases(content):
    """Each one's name, and how it ended. The totals must agree with them."""
    (suite,) = ElementTree.fromstring(content)
    found = {case.get("name"): case[0].tag.replace("system-out", "passed") for case in suite}
    counts = Counter(found.values())
    totals = [len(found), counts["failure"], counts["error"], counts["skipped"]]
    assert [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")] == totals
    return found


@pytest.mark.parametrize(
    ("after", "gate", "code", "standing", "words"),
    [
        (timed(1.02, 1.025, 1.03), "pass", 0, "passed", "+2.5% on A's"),
        (timed(0.5, 0.6, 0.55), "pass", 0, "passed", "within the 5% allowed"),
        (timed(1.14, 1.15, 1.16), "fail", 3, "failure", "past the 5% allowed"),
        (timed(0.9, 1.0, 1.2), "inconclusive", 4, "error", "not clearly"),
        (timed(1.0, 1.0), "inconclusive", 4, "error", "3 times of each side"),
        (timed(1, 1, 1, input_bytes=1), "inconclusive", 4, "error", "this same work"),
        (
            run(samples=[sample(1, status="unverified")] * 3),
            *("inconclusive", 4, "error", "checked no answer"),
        ),
    ],
)
def test_stored_runs_end_as_pass_fail_or_inconclusive(tmp_path, after, gate, code, standing, words):
    Database().save(before := timed(0.995, 1, 1.005), after)
    files = "--junit", tmp_path / "j.xml", "--markdown", tmp_path / "s.md"
    done = invoke("compare", before.id, after.id, "--max-slowdown", "5%", "--json", *files)
    assert (done.exit_code, json.loads(done.stdout)["gate"]) == (code, gate)
    assert cases((tmp_path / "j.xml").read_bytes()) == {"dask-tasks": standing}
    assert f"## Gate: {gate}" in (text := (tmp_path / "s.md").read_text())
    assert words in text
    assert invoke("compare", before.id, after.id).exit_code == 0


@pytest.mark.parametrize(("status", "code"), [("wrong", 3), ("rejected", 4)])
def test_an_engine_does_not_pass_by_having_no_times(status, code):
    def both(status):
        samples = [sample(seconds) for seconds in (1, 1.001, 1.002)]
        samples += [sample(seconds, engine="radix", status=status) for seconds in (1, 1.001, 1.002)]
        return run(engines=["dask-tasks", "radix"], samples=samples)

    Database().save(before := both("accepted"), after := both(status))
    assert invoke("compare", before.id, after.id, "--max-slowdown", "0.05").exit_code == code


@pytest.mark.parametrize(("engines", "code"), [(["dask-tasks", "radix"], 4), (["radix"], 0)])
def test_an_engine_that_b_left_out_is_missed_unless_another_took_its_place(engines, code):
    samples = [sample(seconds, engine=name) for name in engines for seconds in (1, 1.001, 1.002)]
    Database().save(before := run(engines=engines, samples=samples), after := timed(1, 1.001, 1))
    assert invoke("compare", before.id, after.id, "--max-slowdown", "5%").exit_code == code


def test_the_gate_seldom_errs():
    draw = random.Random(0)
    unchanged, slower = (
        Counter(trial(draw, slowdown)[0] for _ in range(300)) for slowdown in (0, 0.15)
    )
    assert (unchanged["fail"] < 3, slower["pass"] < 3) == (True, True)
    assert min(unchanged["pass"], slower["fail"]) > 290


def test_rounds_are_added_only_while_they_could_tell_and_fit_the_budget():
    def rounds(*after_s, **changes):
        sides = [("A", seconds) for seconds in (0.999, 1, 1.001)] + [
            ("B", seconds) for seconds in after_s
        ]
        return [
            timed(
                seconds,
                sweep_id="s",
                sweep_point={"side": side},
                **(changes if side == "B" else {}),
            )
            for side, seconds in sides
        ]

    gating, unsure = Gating(0.05, 100), (0.9, 1, 1.2)
    assert gating.wants_more(rounds(*unsure), 60, 40)
    assert not gating.wants_more(rounds(*unsure), 60, 41)
    assert not gating.wants_more(rounds(1, 1.001, 1.002), 1, 1)
    assert not gating.wants_more(rounds(*unsure, input_bytes=1), 1, 1)
    assert not gating.wants_more(rounds(*unsure, status="failed"), 1, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--max-slowdown", "5"], "such as 5% or 0.05"),
        (["--budget", "5m"], "this is for --max-slowdown"),
        (["--max-slowdown", "5%", "--budget", "5m"], "stored runs are compared as they are"),
        (["--junit", "/no/such/folder/j.xml"], "a folder that exists"),
        (["--junit", "/dev/null"], "must be a file"),
        (["--junit", "same", "--markdown", "./same"], "given to --junit too"),
    ],
)
def test_bad_flags_are_refused_before_any_run_is_read(arguments, words):
    assert words in str(invoke("compare", "aa", "bb", *arguments).exception)


def test_a_run_lists_its_answers_and_limits_and_its_text_stays_text():
    spec = {"name": HOSTILE, "limits": {"min_workers": 2, "min_throughput": "7GiB/s"}}
    samples = [sample(), sample(engine="radix", status="wrong", reason="it has 3 rows")]
    ended = {"status": "failed", "error": "\x1b[31mbad\x00\nmore", "fault": "wrong-answer"}
    summary = ci.of_run(
        summarise(run(spec, engines=["dask-tasks", "radix", "dask"], samples=samples, **ended))
    )
    assert cases(junit := ci.as_junit(summary)) == {
        "run": "error",
        "dask-tasks": "passed",
        "radix": "failure",
        "dask": "skipped",
        "limits.min_throughput": "failure",
        "limits.min_workers": "passed",
    }
    assert ElementTree.fromstring(junit)[0].get("name") == f"joinbench.{HOSTILE}"
    text = ci.as_markdown(summary).decode()
    assert "| min_workers | 2 | 2 | passed |" in text
    assert "| min_throughput | 7 GiB/s | 6.00 GiB/s | MISSED |" in text
    assert not any(mark in text for mark in ("<i>", "a|b", "`c`", "_d_"))


def test_check_writes_each_series_for_ci_and_prometheus(tmp_path):
    def nights(name, times_s):
        return [
            timed(seconds, spec={"track": True, "name": name}, started_at=now - timedelta(days=ago))
            for ago, seconds in enumerate(reversed(times_s))
        ]

    now = datetime.now(UTC)
    Database().save(
        *nights(HOSTILE, [1] * 9 + [2] * 3), *nights("calm", [1] * 9), *nights("new", [1])
    )
    paths = {flag: tmp_path / flag for flag in ("junit", "markdown", "prometheus")}
    done = invoke("check", *(word for flag in paths for word in (f"--{flag}", paths[flag])))
    assert done.exit_code == 3
    assert list(cases(paths["junit"].read_bytes()).values()) == ["failure", "passed", "skipped"]
    assert "Series that need a look: 1 of 3" in paths["markdown"].read_text()
    found = {
        family.name.removeprefix("joinbench_series_"): {
            sample.labels["name"]: sample.labels.get("status", sample.value)
            for sample in family.samples
            if sample.value or "status" not in sample.labels
        }
        for family in text_string_to_metric_families(paths["prometheus"].read_text())
    }
    assert found["status"] == {HOSTILE: "regression", "calm": "ok", "new": "too-little-data"}
    assert found["raised"] == {HOSTILE: 1, "calm": 0, "new": 0}
    assert found["last_seconds"] == {HOSTILE: 2, "calm": 1, "new": 1}
    assert found["change_ratio"] == {HOSTILE: pytest.approx(1)}


def test_a_check_that_judged_nothing_is_an_error_in_ci_too(tmp_path):
    Database().save(run())
    assert invoke("check", "--junit", tmp_path / "j.xml").exit_code == 2
    assert cases((tmp_path / "j.xml").read_bytes()) == {"series": "error"}


@pytest.mark.slow
def test_two_specs_get_three_rounds_even_on_a_spent_budget(prefect, tmp_path):
    spec = {"runner": "driver", "repeats": 1, "cluster": {"workers": 1}}
    spec["workload"] = {"rows": 1000, "engines": ["dask-tasks"]}
    (path := tmp_path / "spec.yaml").write_text(json.dumps(spec))
    flags = "--max-slowdown", "1%", "--rounds", "1", "--budget", "1s", "--junit", tmp_path / "j.xml"
    done = command.joinbench("compare", path, path, *flags, "--json")
    assert [len(point["run_ids"]) for point in done.json["points"]] == [3, 3]
    standing, code = {"pass": ("passed", 0), "fail": ("failure", 3)}.get(
        done.json["gate"], ("error", 4)
    )
    assert (done.code, cases((tmp_path / "j.xml").read_bytes())) == (code, {"dask-tasks": standing})
