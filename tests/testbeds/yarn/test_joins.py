"""Clusters that come up."""

import os

import psutil
import pytest
import yaml
from distributed import Client, Security

from tests.support.command import SMALL, joinbench
from tests.testbeds.slurm.support import seconds
from tests.testbeds.yarn import testbed

pytestmark = [pytest.mark.clusters, pytest.mark.timeout(600)]


def test_verified_join_on_yarn(tmp_path, prefect):
    cluster = {
        "provider": "yarn",
        "memory_limit": "1GiB",
        "allocator": "keep-heap",
        "price": {"worker_hour": 2},
        # A node has 5 vcores, and so room for one of the two workers.
        "yarn": {"vcores": 3, "variables": {"PYTHONPATH": testbed.SKEIN}},
    }
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump({"cluster": cluster}))
    run = joinbench("run", "spec.yaml", *SMALL, "--json").json

    assert run["status"] == "completed", run["error"]
    assert [(result["verified"], result["rows_out"]) for result in run["results"]] == [(True, 6000)]
    keys = ("node", "protocol", "allocator", "memory_limit_bytes")
    assert sorted([worker[key] for key in keys] for worker in run["workers"]) == [
        ["node1", "tls", "keep-heap", 2**30],
        ["node2", "tls", "keep-heap", 2**30],
    ]
    assert (run["protection"], run["runner"]) == ("tls", "driver")
    stages = {stage["name"]: stage["seconds"] for stage in run["stages"]}
    assert 0 < run["queue_s"] < stages["provision"]
    assert run["cost"]["money"] == pytest.approx(2 * run["cost"]["worker_hours"])
    record = testbed.application_of(run["id"])
    assert (record["name"], record["finalStatus"]) == (f"joinbench-{run['id']}", "SUCCEEDED")


def test_gpus_are_in_the_resource_managers_records_and_strangers_are_kept_out(connect):
    variables = {"PYTHONPATH": testbed.WITH_GPU_LIBRARIES, "STANDIN_GPUS": 1}
    cluster = connect({"workers": 2, "interface": "net0"}, gpus=1, variables=variables)
    cluster.open(seconds(300), [])

    record = testbed.application_of(cluster.provider.owner.run_id)
    (usage,) = record["resourceInfo"]["resourceUsagesByPartition"]
    used = usage["used"]["resourceInformations"]["resourceInformation"]
    assert {each["name"]: each["value"] for each in used}["yarn.io/gpu"] == 2
    # dask-cuda gives each worker its GPU in this way.
    assert list(cluster.client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["0", "0"]
    places = cluster.client.run(os.getenv, "SKEIN_CONTAINER_ID")
    assert sorted(places.values()) == ["scheduler_0", "worker_0"]
    assert all(address.startswith("tls://10.79.0.1:") for address in places)

    scheduler = psutil.Process(cluster.client.run_on_scheduler(os.getpid))
    for process in [scheduler, *map(psutil.Process, cluster.client.run(os.getpid).values())]:
        hosts = [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
        assert sorted(hosts) == ["10.79.0.1", "127.0.0.1"]
    with pytest.raises(OSError):
        Client(cluster.address, security=Security.temporary(), timeout=1, set_as_default=False)
    with pytest.raises(OSError):
        Client(cluster.address.replace("tls", "tcp"), timeout=1, set_as_default=False)

    # A container outlives a worker that its nanny restarts, so running ones' logs are read too.
    cluster.client.run(print, "Worker exceeded 95% memory budget. Restarting...", flush=True)
    causes = cluster.provider.diagnose()
    assert [cause.split()[1] for cause in causes] == ["scheduler_0", "worker_0"]
    assert all("ran out of memory" in cause for cause in causes)
