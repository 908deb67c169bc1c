"""An export may come from anyone. It is refused with its line, or every view can show it."""

import gzip
import io
import json
import random
from copy import deepcopy

import pytest
from rich.console import Console

from joinbench.analysis.summary import summarise
from joinbench.analysis.sweeps import compare_runs
from joinbench.report.html.page import in_site
from joinbench.report.html.run_page import run_page
from joinbench.report.html.sweep_page import sweep_page
from joinbench.report.terminal import print_run, print_runs
from joinbench.sharing import formats, json_export, locations, sample_table
from joinbench.sharing.anonymous import Anonymiser
from joinbench.sharing.untrusted import BadFile
from joinbench.store.database import Database
from tests.sharing.support import (
    PANGEO,
    SAMPLES,
    command,
    export_of,
    full_run,
    imported,
    refused,
    stored,
    written,
)
from tests.support.records import A

GONE = object()
OTHER_METRICS = ["samples", 2, "loads", A, "other_metrics"]
ODD = [
    None,
    GONE,
    0,
    -1,
    1e-300,
    1e-9,
    1e300,
    2**31,
    2**62,
    2**64,
    0.5,
    True,
    "",
    "x",
    [],
    {},
    [{}],
]


@pytest.fixture
def document():
    return json.loads((SAMPLES / "export-1.json").read_text())


def changed(document, where, value):
    *parents, last = where
    holder = document = deepcopy(document)
    for step in parents:
        holder = holder[step]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    return document


def places(value, where=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*where, key)
            yield from places(item, (*where, key))


@pytest.mark.parametrize(
    ("where", "value", "said"),
    [
        (["id"], "../../index", "32 hex digits"),
        (["status"], "running", "has not ended"),
        (["started_at"], "2026-12-01T12:00:00", "with a zone"),
        (["source"], "pangeo", "must be unverified"),
        (["colour"], "red", "upgrade"),
        (["left_partitions"], 2**31, "out of range"),
        (["spec", "limits"], [], "spec.limits"),
        (["spec", "cluster", "price", "gpu_hour"], "dear", "gpu_hour"),
        (["samples", 2, "seconds"], float("nan"), "samples[2].seconds"),
        (["samples", 2, "seconds"], None, "time above 0"),
        (OTHER_METRICS, {"reads": float("inf")}, "other_metrics.reads: it is out of range"),
        (OTHER_METRICS, {"seed": 2**64}, "other_metrics.seed: it is out of range"),
        (OTHER_METRICS, {"reads": "many"}, "other_metrics.reads"),
        (OTHER_METRICS, {"x" * 201: 1}, "1 to 200 characters"),
        (OTHER_METRICS, {f"m{n}": n for n in range(1001)}, "limit of 1,000"),
        (["workers", 0, "threads"], 0, "at least 1"),
        (["traces", 0, "task_stream", 0, "spans"], [[1]], "task_stream[0]"),
    ],
)
def test_a_bad_run_is_named_with_its_line_and_its_file_adds_nothing(
    document, tmp_path, where, value, said
):
    good = document["runs"][0] | {"id": "f" * 32}
    bad = changed(document["runs"][0], where, value)
    head = json.dumps(document | {"runs": []}).removesuffix("]}")
    text = f"{head}\n{json.dumps(good)},\n{json.dumps(bad)}\n]}}"
    message = refused(written(tmp_path / "e.json", text))
    assert said in message and "e.json, line 3: runs[1]" in message


def test_the_line_is_right_in_an_export_that_was_indented(document, tmp_path):
    text = json.dumps(changed(document, ["runs", 0, "samples", 3, "seconds"], -7.5), indent=2)
    line = text[: text.index("-7.5")].count("\n") + 1
    assert f"line {line}: " in refused(written(tmp_path / "e.json", text))


def test_what_is_not_a_whole_export_of_a_known_format_is_refused(document, tmp_path):
    text = (SAMPLES / "export-1.json").read_text()
    cases = {
        "newer.json": (json.dumps({**document, "version": 2, "runs": "?"}), "Upgrade joinbench"),
        "cut.json": (text[:-4], "cut short"),
        "cut.json.gz": (gzip.compress(text.encode())[:-9], "not a whole gzip"),
        "twice.json": (json.dumps({**document, "runs": document["runs"] * 2}), "an earlier run"),
        "keys.json": (text.replace('"site":', '"site":"a","site":', 1), "twice"),
        "deep.json": ('{"a":' * 10**5, "nested too deeply"),
        "empty.json": ("\n", "empty"),
        "latin.json": (b"\n\n\xe9", "line 3: this is not UTF-8"),
        "other.txt": ("hello", "not a joinbench export"),
    }
    for name, (content, said) in cases.items():
        assert said in refused(written(tmp_path / name, content))
    assert "no such file" in refused(tmp_path / "absent.json")


def test_the_limit_is_on_what_a_packed_file_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(json_export, "MOST_BYTES", 2**20)
    path = written(tmp_path / "e.json.gz", gzip.compress(b" " * 2**22))
    assert path.stat().st_size < 2**14 and "limit of 1 MiB" in refused(path)


def test_the_runs_of_a_sweep_must_vary_the_same_keys(tmp_path):
    runs = [full_run(sweep_id="ab" * 16, sweep_point={key: 1}) for key in ("repeats", "track")]
    assert "varies other keys" in refused(export_of(tmp_path / "e.json", *runs))


def test_a_bad_file_does_not_stop_the_others(tmp_path):
    bad, good = written(tmp_path / "a.csv", "?"), written(tmp_path / "b.csv", PANGEO)
    done = command("import", bad, good, "--json")
    assert (done.code, done.json["samples_added"], len(stored())) == (2, 4, 2)
    assert [bool(each["error"]) for each in done.json["files"]] == [True, False]


def test_escape_codes_never_reach_a_terminal(document, tmp_path):
    noisy = changed(document, ["runs", 0, "warnings"], ["\x1b]0;owned\x07\x00\x9b two\nlines"])
    noisy = changed(noisy, ["runs", 0, *OTHER_METRICS], {"\x1b[2Jreads": 1})
    (found,) = imported(written(tmp_path / "e.json", json.dumps(noisy)))
    assert found.samples[2].loads[A].other_metrics == {"\ufffd[2Jreads": 1}
    assert found.warnings == ["\ufffd]0;owned\ufffd\ufffd\ufffd two\nlines"]
    assert "\x1b" not in command("import", written(tmp_path / "\x1b[2J.csv", "?")).err


def test_a_spec_key_that_an_older_release_lacked_is_null(document, tmp_path):
    older = changed(document, ["runs", 0, "spec", "cluster", "price"], GONE)
    (found,) = imported(written(tmp_path / "e.json", json.dumps(older)))
    assert found.spec["cluster"]["price"] == dict.fromkeys(["worker_hour", "gpu_hour", "currency"])


def test_other_tools_runs_are_listed_shown_and_compared(tmp_path):
    others = [written(tmp_path / "p.csv", PANGEO), SAMPLES / "merge.v1.json", SAMPLES / "older.txt"]
    assert (
        command("import", *others, export_of(tmp_path / "e.json", record := full_run())).code == 0
    )
    assert command("runs").code == 0
    for listed in command("runs", "--json").json:
        shown = command("show", listed["id"])
        assert shown.code == 0 and "None" not in shown.out
        results = command("show", listed["id"], "--json").json["results"]
        assert {result["verified"] for result in results} == {listed["id"] == record.id}
        assert all(result["median_s"] for result in results)


def show_everywhere(record, other):
    console = Console(file=io.StringIO())
    print_run(console, summarise(record))
    print_runs(console, [summarise(record)])
    compare_runs(other, record)
    if record.sweep_id and record.sweep_point.keys() == other.sweep_point.keys():
        in_site(sweep_page([other, record]), "", "plots.js")
    in_site(run_page(record), "", "plots.js")
    sample_table.write_parquet([Anonymiser([])(record)], io.BytesIO())


def mutations(document, tmp_path, count, seed):
    """Of those that import takes."""
    limits = {"min_throughput": 1e15, "min_link_bandwidth": 1e15, "max_startup": 0.1}
    first = document["runs"][0]
    first |= {"sweep_id": "ab" * 16, "sweep_point": {"cluster.workers": 2}}
    first["spec"]["limits"] |= limits | {"min_gpus": 3, "transport": "tcp"}
    cases = [(where, value) for where in places(first, ("runs", 0)) for value in ODD]
    cases = [(("version",), 1), *random.Random(seed).sample(cases, min(count, len(cases)))]
    for where, value in cases:
        path = written(tmp_path / "e.json", json.dumps(changed(document, where, value)))
        try:
            (record,), _ = formats.read(*locations.named([str(path)]))
        except BadFile as error:
            assert error.line == 1
        else:
            yield record


@pytest.mark.slow
def test_whatever_import_takes_can_be_stored_and_shown(document, tmp_path):
    records = list(mutations(document, tmp_path, 150, seed=1))
    for number, record in enumerate(records):
        record.id = f"{number:032x}"
        show_everywhere(record, records[0])
    Database().save(*records)
    assert 20 < len(stored()) == len(records) < 150
