"""A node with a bad link, among nodes that are network namespaces."""

import re

import pytest

from tests.support import namespaces
from tests.support.command import joinbench

pytestmark = pytest.mark.clusters


def test_the_throttled_one_of_four_nodes_is_named(prefect, tmp_path):
    with namespaces.cluster(tmp_path, 4) as (client, nodes, _):
        nodes[2].throttle("150mbit")
        done = joinbench(
            *("run", "--address", client.scheduler.address, "--json", "--repeats", "1"),
            *("--set", "limits.min_link_bandwidth=25MB/s"),
            *("--set", "workload.array={operations: rechunk, chunks_per_worker: 1}"),
        )
    run = done.json
    assert (done.code, run["status"], len(run["links"])) == (3, "completed", 12)
    (missed,) = run["missed_limits"]
    assert re.search(r"tcp://10.77.0.12:\d+ on node2", missed)
    assert any(re.search(r"links of \S+ on node2 ", warning) for warning in run["warnings"])
    cause = run["results"][0]["bottleneck"]
    assert (cause["kind"], cause["worker"].split(":")[1]) == ("network", "//10.77.0.12")
    assert cause["network_gain"] >= cause["link_gain"] > 1
