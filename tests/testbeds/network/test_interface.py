"""A local cluster on an interface of this network namespace."""

import psutil
import pytest
from distributed import Client, Security

from joinbench.clusters.connection import Connection
from joinbench.clusters.local import LocalProvider
from joinbench.common.deadline import Deadline
from joinbench.spec import ClusterSpec
from tests.support.command import SMALL, assert_no_process_left, joinbench
from tests.support.namespaces import HUB

pytestmark = pytest.mark.clusters


def test_every_port_off_loopback_wants_the_runs_own_credentials(tmp_path):
    cluster = Connection(
        LocalProvider(ClusterSpec(device="cpu", workers=1, interface="hub")), tmp_path
    )
    try:
        cluster.open(Deadline("", 120), [])
        listeners = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
        exposed = [each for each in listeners if each.ip != "127.0.0.1"]
        # The scheduler, the nanny and the worker. Their HTTP servers are on loopback.
        assert [each.ip for each in exposed] == [HUB] * 3
        assert [address[:6] for address in cluster.workers()] == ["tls://"]
        for scheme, security in (("tcp", None), ("tls", Security.temporary())):
            with pytest.raises(OSError):
                address = cluster.address.replace("tls", scheme)
                Client(address, security=security, timeout=2, set_as_default=False)
    finally:
        cluster.close(Deadline("", 30))


@pytest.mark.parametrize("runner", ["cluster", "driver"])
def test_a_join_on_an_interface_runs_over_tls(prefect, home, runner):
    run = joinbench(
        *("run", *SMALL, "--device", "cpu", "--json"),
        *("--set", "cluster.interface=hub", "--set", f"runner={runner}"),
    ).json
    assert (run["error"], run["protection"]) == (None, "tls")
    assert [worker["protocol"] for worker in run["workers"]] == ["tls", "tls"]
    assert [result["verified"] for result in run["results"]] == [True]
    assert not any("open to everyone" in warning for warning in run["warnings"])
    assert_no_process_left(home)
