"""A cluster is closed to strangers while it lives, and ends however its run does."""

import os
import socket
import time
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from distributed import Client, Security

from joinbench.common.deadline import Deadline
from joinbench.common.errors import DeadlinePassed
from tests.support import command
from tests.support.command import joinbench
from tests.testbeds.kubernetes import testbed
from tests.testbeds.kubernetes.testbed import cluster_spec, get, spec_file, started, wait_until

pytestmark = pytest.mark.clusters
OURS = ("-l", f"joinbench-run,joinbench-run!={'b' * 32}")


def test_a_scheduler_that_speaks_first_is_always_heard_through_the_port_forward():
    with started(cluster_spec(workers=1, security=False)) as connection:
        address = urlsplit(connection.address)
        for _ in range(200):
            with socket.create_connection((address.hostname, address.port), timeout=20) as call:
                assert call.recv(1)


def test_a_network_policy_that_the_plug_in_does_not_enforce_is_refused():
    spec = cluster_spec(workers=1, protocol="ucx")
    assert "a pod that it should keep out could connect" in testbed.failure_of(spec)
    wait_until(lambda: not get("pods", "-l", "joinbench-outsider"), "the outsider to go")
    wait_until(lambda: not get("pods,jobs,daskclusters,netpol", *OURS), "the trial to go")


def test_cleanup_lists_then_removes_what_a_killed_run_left(tmp_path, prefect):
    process = command.start("run", spec_file(tmp_path, cluster_spec()))
    try:
        wait_until(lambda: len(get("pods", *OURS)) == 3, "the pods")
    finally:
        process.kill()
        process.communicate()
    listed = joinbench("cleanup", "--dry-run", "--json").json
    kinds = [finding["what"].partition("/")[0] for finding in listed]
    assert {"daskclusters", "services"} <= set(kinds)
    assert kinds.count("pods") == len(get("pods", *OURS)) == 3
    assert not any("bbbbbbbb" in finding["what"] or finding["removed"] for finding in listed)

    done = joinbench("cleanup", "--json")
    assert done.code == 0
    assert done.json
    assert all(finding["removed"] for finding in done.json)
    assert not get("pods,services,jobs,daskclusters", *OURS)
    assert joinbench("cleanup").out == "Nothing was left.\n"


def test_cluster_refuses_strangers_stays_for_a_quiet_run_and_ends_without_one():
    with started(cluster_spec({"idle_timeout": "20s"}, workers=1)) as cluster:
        quiet_since = time.monotonic()
        (scheduler,) = get("pods", "-l", f"{OURS[1]},dask.org/component=scheduler")
        host = scheduler["status"]["podIP"]
        for scheme, security in (("tcp", None), ("tls", Security.temporary())):
            with pytest.raises((OSError, RuntimeError)):
                Client(f"{scheme}://{host}:8786", security=security, timeout=2)
        for route in ("api/v1/retire_workers", "json/identity.json"):
            with pytest.raises(HTTPError, match="404"):
                urlopen(f"http://{host}:8787/{route}")

        # The operator looks every 5 s.
        time.sleep(max(quiet_since + 27 - time.monotonic(), 0))
        assert cluster.client.submit(sum, [1, 2]).result() == 3
        cluster.client.close()
        wait_until(lambda: not get("pods,services,daskclusters", *OURS), "the cluster to end")


def test_abandoned_cluster_ends_even_if_its_scheduler_never_starts():
    cluster = cluster_spec({"idle_timeout": "15s", "node_selector": {"pool": "none"}})
    with pytest.raises(DeadlinePassed):
        testbed.provider(cluster).start(Deadline("deadlines.provision", 0.01), None, [])
    assert get("daskclusters", *OURS)
    wait_until(lambda: not get("pods,services,jobs,daskclusters", *OURS), "the cluster to end")


@pytest.mark.timeout(900)
@pytest.mark.skipif(not os.getenv("STARTS"), reason="takes minutes: make test-kubernetes STARTS=10")
def test_starts_in_a_row_all_succeed():
    for _ in range(int(os.environ["STARTS"])):
        began = time.monotonic()
        with started(cluster_spec()) as cluster:
            ready = time.monotonic()
            assert len(cluster.running_workers()) == 2
        print(f"up in {ready - began:.1f} s, gone in {time.monotonic() - ready:.1f} s")
