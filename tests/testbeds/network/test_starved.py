"""Workers under a real CPU quota. That takes root, as the namespaces do."""

import pytest

from tests.support import namespaces
from tests.support.cgroups import cpu_quota
from tests.support.command import joinbench

pytestmark = pytest.mark.clusters


def test_a_quota_is_reported_and_named_as_the_bottleneck(prefect, tmp_path):
    with (
        namespaces.cluster(tmp_path, 1) as (client, _, (worker,)),
        cpu_quota(0.4, [worker.pid]),
    ):
        done = joinbench(
            *("run", "--address", client.scheduler.address, "--json", "--repeats", "1"),
            *("--rows", "5e5", "--engine", "dask-tasks", "--set", "limits.min_cores=1"),
        )
    (result,), (limit,) = done.json["results"], done.json["limits"]
    assert (done.code, limit["measured"], result["bottleneck"]["kind"]) == (3, 0.4, "starved")
    assert "CPU quota" in result["bottleneck"]["message"]
