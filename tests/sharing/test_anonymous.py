import getpass
import json
import re
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from joinbench.measure.records import Link, Trace, Transfer, WorkerReading
from joinbench.sharing.anonymous import Anonymiser
from joinbench.store.database import Database
from tests.report.support import report
from tests.sharing.support import SAMPLES, command, full_run, imported, task, written
from tests.support.records import load, run, sample, worker

A, B = "ucx://10.11.12.13:4001", "tls://[fe80::dead:beef]:4002"
SECRETS = [
    *(
        "annika",
        "borys",
        "gpu07",
        "gpu08",
        "gpu09",
        "login3",
        "lab.example",
        "10.11.12",
        "dead:beef",
    ),
    *("teamns", "prodctx", "harbor", "proj123", "ghost", "GPU-5e1f", "1840123579", "exporter"),
]


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "exporter")
    monkeypatch.setattr(socket, "gethostname", lambda: "login3")


def telling_run():
    kubernetes = {
        "context": "prodctx",
        "namespace": "teamns",
        "image": "harbor.lab.example/annika/dask:1",
        "node_selector": {"ghost.lab.example/pool": "ghost2"},
        "tolerations": [{"key": "ghost3"}],
        "pod_patch": {"spec": {"securityContext": {"runAsUser": 1840123579}}},
    }
    jobqueue = {"cores": 8, "account": "proj123", "job-script-prologue": ["ssh ghost4 true"]}
    spec = {
        "name": "Annika-gpu07-nightly",
        "cluster": {
            "address": "tcp://sched.lab.example:8786",
            "kubernetes": kubernetes,
            "jobqueue": jobqueue,
            "mpi": {"launcher": "mpirun -H ghost5"},
        },
        "workload": {
            "files": {"left": "/home/annika/a.csv", "right": "s3://ghost6/b", "keys": "k"}
        },
    }
    return full_run(
        spec,
        host="login3.lab.example",
        place={"server": "https://api.lab.example:6443", "namespace": "teamns"},
        error="sbatch: error: borys may not use ghost7",
        sweep_id="ab" * 16,
        sweep_point={"cluster.jobqueue.account": "proj123", "cluster.workers": 2},
        notes=["Left out /data/borys/x and ~borys/y, as exporter said. Set cluster.device."],
        warnings=["Teardown did not finish: ghost8 is down", "GPU08 and gpu09 ran hot in proj123."],
        workers=[
            worker(A, node="gpu07.lab.example", gpu_uuid="GPU-5e1f", versions={"dask": "1+borys"}),
            worker(B, node="gpu08"),
        ],
        links=[Link(source=A, target=B, cold_s=0.1, bytes_per_s=1e9)],
        transfers=[
            Transfer(source=B, target=A, memory="host", size_bytes=8, together=False, seconds=0.1)
        ],
        readings=[
            WorkerReading(worker=A, test="disk", fault="failed: OSError: ghost7 is full"),
            WorkerReading(worker=A, test="link", fault=f"was given changed data by worker {B}"),
        ],
        samples=[
            sample(1.0, loads={A: load(compute_s=0.95), B: load(compute_s=0.1)}),
            sample(None, status="rejected", reason=f"worker {B} died or left", loads={}),
        ],
        traces=[
            Trace(
                task_stream=[task(A)],
                profile={"t;f (borys/job.py:3)": 2, "t;f (annika/job.py:3)": 1},
            )
        ],
    )


def test_no_name_is_left_and_every_figure_is(tmp_path):
    original = telling_run()
    Database().save(original, run(workers=[worker(node="gpu09")]))
    plain = command("export", original.id).out
    text = command("export", original.id, "--anonymous").out
    assert [name for name in SECRETS if name not in plain] == []
    assert [name for name in SECRETS if name.lower() in text.lower()] == []
    assert "gpu07" not in command("export", "--anonymous", "--format", "csv").out

    other = ("--db", f"sqlite:///{tmp_path}/other.db")
    assert command("import", "-", *other, stdin=text).code == 0
    before, after = (command("show", original.id, "--json", *db).json for db in ((), other))
    for key in ("samples_s", "throughput_bytes_per_s", "breakdown"):
        assert after["results"][0][key] == before["results"][0][key]
    (shared,) = json.loads(text)["runs"]
    first, second = (each["address"] for each in shared["workers"])
    assert first.startswith("ucx://host-") and first.endswith(":4001") and first != second
    assert after["results"][0]["bottleneck"]["worker"] == first == shared["links"][0]["source"]
    assert shared["traces"][0]["task_stream"][0]["worker"] == first
    assert shared["samples"][1]["reason"] == f"worker {second} died or left"
    assert shared["traces"][0]["profile"] == {"t;f (job.py:3)": 3}
    assert shared["spec"]["cluster"]["jobqueue"] == {"cores": 8}
    assert shared["notes"][0].endswith("Set cluster.device.")
    assert (shared["site"], shared["name"][-8:]) == ("north", "-nightly")


@pytest.mark.parametrize(
    "name",
    [
        *("192.168.7.21", "2001:db8:0:1:1:1:1:77", "fe80::77", "zed.corp.example", "zed:8786"),
        *("zed@corp", "/mnt/zed/x", "~zed/x", "./zed/x", r"C:\Users\zed\x", "gs://zed/x"),
        *("zed/image:1", "hdfs://zed:8020/user/zed", "zed.csv"),
    ],
)
def test_a_name_that_no_field_holds_is_known_by_its_form(name):
    (note,) = Anonymiser([])(run(notes=[f"It used {name}, at 2.5 GiB/s with dask 2026.7.1."])).notes
    assert name not in note and "zed" not in note
    assert note.startswith("It used ") and note.endswith(", at 2.5 GiB/s with dask 2026.7.1.")


def test_another_package_s_metrics_keep_their_figures_but_no_host_s_name():
    metrics = load(other_metrics={"reads": 3, "gpu07_watts": 0.5})
    (shared,) = Anonymiser(["gpu07"])(run(samples=[sample(loads={A: metrics})])).samples
    (found,) = shared.loads.values()
    plain, aliased = found.other_metrics
    assert list(found.other_metrics.values()) == [3, 0.5]
    assert plain == "reads" and aliased.startswith("host-") and aliased.endswith("_watts")


def test_a_host_named_like_a_setting_changes_no_setting():
    record = run({"cluster": {"device": "gpu"}}, host="gpu", workers=[worker(node="merge")])
    shared = Anonymiser(["dask", "tcp"])(record)
    assert (shared.spec, shared.engines) == (record.spec, ["dask-tasks"])
    assert shared.workers[0].protocol == "tcp"


def test_an_alias_lasts_at_one_site_and_differs_at_another(home, tmp_path, monkeypatch):
    first, second = (Anonymiser([])(telling_run()).workers[0].node for _ in range(2))
    assert (home / "aliases.key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("JOINBENCH_HOME", str(tmp_path))
    assert first == second != Anonymiser([])(telling_run()).workers[0].node


def test_other_tools_addresses_go_too(tmp_path):
    imported(SAMPLES / "merge.v1.json")
    text = command("export", "--anonymous").out
    assert "127.0.0.1" in command("export").out and "127.0.0.1" not in text
    assert command("import", written(tmp_path / "e.json", text)).code == 0


def test_no_name_is_left_in_any_report_or_in_a_site_that_had_them(tmp_path):
    told = telling_run()
    told = replace(told, track=True, spec=told.spec | {"track": True})
    Database().save(told, run(workers=[worker(node="gpu09")]))

    def pages(*flags):
        for what in (told.id, told.sweep_id, "history", "site"):
            folder = tmp_path / ("site" if what == "site" else "files")
            report(what, "-o", f"{folder}/", *flags)
        files = [path for path in tmp_path.rglob("*.*") if path.suffix != ".js"]
        # Without Plotly, whose source has all sorts of words.
        return [re.sub(r"(?s)<script>.*?</script>", "", path.read_text()).lower() for path in files]

    plain, anonymous = pages(), pages("--anonymous")
    assert len(plain) == len(anonymous) > 7
    assert all(name in "".join(plain) for name in ("annika", "gpu07", "borys", "proj123"))
    assert [name for name in SECRETS if any(name.lower() in page for page in anonymous)] == []
    assert "host-" in "".join(anonymous)


def test_an_anonymous_report_gives_no_ratio_to_jobs_whose_floats_differ(tmp_path):
    spec = {"workload": {"custom": {"entrypoint": "job.py:build"}}}
    sides = [
        run(spec, sweep_id="ab" * 16, sweep_point={"side": side}, samples=[sample(sums=sums)] * 3)
        for side, sums in {"A": "4171.5 4171.5", "B": "8393.5 8393.5"}.items()
    ]
    Database().save(*sides)
    page = Path(report("abab", "--anonymous", "-o", f"{tmp_path}/")["path"]).read_text()
    assert "their answers differ" in page
    assert "4171.5" not in page
