"""One whole run from the command line, on a cluster of its own, and all that it must leave."""

import os
import platform
from datetime import datetime

import pytest

from joinbench.store.database import Database
from tests.support import command

NAME = "[bold]<b>'night'"


@pytest.fixture(scope="module")
def finished(prefect_url, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JOINBENCH_HOME", str(home))
        patch.setenv("PREFECT_API_URL", prefect_url)
        result = command.joinbench(
            *("run", "--json", "--rows", "2e5", "--repeats", "2", "--device", "cpu"),
            *("--set", f"name='{NAME.replace(chr(39), 2 * chr(39))}'"),
            *("--set", "limits={min_throughput: 1PB/s, min_link_bandwidth: 1kB/s}"),
            *("--set", "limits.min_disk_bandwidth=1kB/s", "--set", "labels.commit=007"),
        )
    result.home = home
    return result


@pytest.fixture
def record(finished, monkeypatch):
    monkeypatch.setenv("JOINBENCH_HOME", str(finished.home))
    return Database().find(finished.json["id"], traces=True)


def test_the_default_engines_give_verified_results(finished):
    run = finished.json
    assert (run["status"], run["runner"], run["spec"]["name"]) == ("completed", "cluster", NAME)
    assert [result["engine"] for result in run["results"]] == ["dask-tasks", "radix", "dask"]
    for result in run["results"]:
        assert (result["verified"], result["rows_out"], len(result["samples_s"])) == (
            True,
            60_000,
            2,
        )
        assert result["input_bytes"] == 2 * 200_000 * 16
        assert result["throughput_bytes_per_s"] == result["input_bytes"] / result["median_s"]
        assert result["bottleneck"].keys() >= {"kind", "worker", "message"}
        assert result["bottleneck"]["network_gain"] >= result["bottleneck"]["link_gain"] >= 1
    assert datetime.fromisoformat(run["started_at"]) < datetime.fromisoformat(run["finished_at"])


def test_the_hardware_and_the_cpu_time_are_this_machines(finished):
    (node,) = (run := finished.json)["nodes"]
    assert (node["cores"], node["nic"]) == (len(os.sched_getaffinity(0)), "lo")
    assert platform.release() in node["os"]
    assert run["limits"][-1]["measured"] == node["disk_bytes_per_s"] > 1000
    assert run["labels"] == {"commit": "007"}
    for result in run["results"]:
        figures = result["breakdown"]
        assert figures["cpu_s"] > 0 <= min(figures[name] for name in ("cpu_wait_s", "steal_s"))
        assert 0 < result["above_idle_bytes"] < figures["peak_host_bytes"]
        assert result["above_idle_bytes"] < result["total_above_idle_bytes"]


def test_a_missed_limit_exits_3(finished):
    assert finished.code == 3
    assert "limits.min_throughput" in finished.err


def test_engines_are_rehearsed_and_then_take_turns_to_go_first(record):
    assert [(sample.engine, sample.status) for sample in record.samples] == [
        *[("dask-tasks", "rehearsal"), ("radix", "rehearsal"), ("dask", "rehearsal")],
        *[("radix", "accepted"), ("dask", "accepted"), ("dask-tasks", "accepted")],
        *[("dask", "accepted"), ("dask-tasks", "accepted"), ("radix", "accepted")],
    ]
    assert {sample.checksum for sample in record.samples} == {record.expected_checksum}


def test_dask_left_to_itself_takes_p2p_whose_bytes_are_counted(record):
    samples = [sample for sample in record.samples if sample.engine == "dask"]
    assert [sample.plan for sample in samples] == ["p2p shuffle"] * 3
    for sample in samples:
        assert sum(load.transfer_bytes for load in sample.loads.values()) > record.input_bytes


def test_radix_passes_its_rows_through_shared_memory_and_says_so(record):
    for sample in record.counted("radix"):
        loads = sample.loads.values()
        assert 0 <= sum(load.transfer_bytes for load in loads) < record.input_bytes
        assert sum(load.shared_bytes for load in loads) > 0


def test_every_link_is_warmed_on_loopback(record):
    first, second = (worker.address for worker in record.workers)
    assert {(link.source, link.target) for link in record.links} == {
        (first, second),
        (second, first),
    }
    assert all(link.cold_s > 0 and link.bytes_per_s > 0 for link in record.links)
    assert first.startswith("tcp://127.0.0.1:")
    assert record.protection == "loopback"


def test_each_sample_s_time_and_memory_are_captured(record):
    assert [trace.sample for trace in record.traces] == list(range(9))
    stock = [
        (s, t)
        for s, t in zip(record.samples, record.traces, strict=True)
        if s.engine == "dask-tasks"
    ]
    for sample, trace in stock:
        assert sample.plan == "task shuffle"
        for load in sample.loads.values():
            assert 0 < load.compute_s < sample.seconds
            assert min(load.transfer_s, load.serialize_s) > 0
            assert load.peak_host_bytes > 2**26
            assert (load.spilled_bytes, load.peak_device_bytes) == (0, None)
        assert sum(load.transfer_bytes for load in sample.loads.values()) > record.input_bytes / 3
        assert sum(load.tasks for load in sample.loads.values()) == len(trace.task_stream)
        assert sum(load.shared_bytes for load in sample.loads.values()) == 0
    names = [sorted(task["name"] for task in trace.task_stream) for _, trace in stock]
    assert names[0] == names[1] == names[2], "no repeat may find part of its work done"
    assert not any("checksum" in name for name in names[0]), "the check is off the clock"
    stacks = [stack for trace in record.traces for stack in trace.profile]
    assert stacks
    assert not any("hosting.py" in stack for stack in stacks)


def test_the_stages_and_the_environment_are_stored(record):
    assert [stage.name for stage in record.stages] == [
        *("start", "provision", "inspect", "warmup", "generate"),
        *("answer", "join", "store", "teardown"),
    ]
    for worker in record.workers:
        assert worker.cpu_model and worker.name in ("0", "1")
        assert (worker.threads, worker.protocol, worker.allocator) == (1, "tcp", "stock")
        assert {"python", "dask", "pandas", "numba"} <= worker.versions.keys()


def test_a_task_stream_is_timed_from_its_sample_s_start(record):
    starts_s = [
        min(start for task in trace.task_stream for _, start, _ in task["spans"])
        for trace in record.traces
    ]
    assert max(starts_s) > 0 and min(starts_s) >= 0


def test_prefect_has_named_tasks_logs_and_the_results(record, prefect):
    from prefect.client.schemas.filters import ArtifactFilter, LogFilter

    flow_state, tasks = command.prefect_states(prefect, record.flow_run_id)
    assert {flow_state} | {state for _, state in tasks} == {"COMPLETED"}
    assert len(tasks) == 16
    assert {"provision", "join and verify: radix, repeat 2", "store", "tear down"} <= dict(
        tasks
    ).keys()
    assert prefect.read_flow_run(record.flow_run_id).name == f"{NAME} {record.id[:8]}"
    of_run = {"flow_run_id": {"any_": [record.flow_run_id]}}
    logs = [log.message for log in prefect.read_logs(LogFilter(**of_run), limit=200)]
    assert sum("the answer is right" in message for message in logs) == 9
    artifacts = {a.key: a for a in prefect.read_artifacts(artifact_filter=ArtifactFilter(**of_run))}
    assert artifacts.keys() == {"joinbench-progress", "joinbench-results", "joinbench-verdict"}
    table = artifacts["joinbench-results"]
    assert "dask-tasks" in table.data
    assert "60,000" in table.data


def test_show_and_runs_give_the_same_run(finished, record):
    assert command.joinbench("show", record.id[:8], "--json").json == finished.json
    (listed,) = command.joinbench("runs", "--json").json
    bulky = {key: finished.json[key] for key in ("links", "transfers", "readings")}
    assert listed | bulky == finished.json
    screen = command.joinbench("show", record.id).out
    assert screen.startswith(f"{NAME}  run {record.id[:8]}  completed")
    assert all(words in screen for words in ("yes, 2x", "Where the time went", "Use more repeats"))


def test_nothing_is_left(finished):
    assert command.processes_of(finished.home) == []
    assert [path.name for path in finished.home.glob("*/*") if path.is_file()] == []
