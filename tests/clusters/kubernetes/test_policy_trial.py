"""No cluster starts behind a NetworkPolicy that was not shown to hold."""

import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from joinbench.clusters.kubernetes.provider import Kubernetes
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.spec import ClusterSpec


class ClusterMadeError(Exception):
    pass


class StandInApi:
    """Each Job's pod runs at once, and the outsider's log has this verdict."""

    in_pod, namespace = False, "bench"

    def __init__(self, verdict):
        self.verdict, self.made, self.jobs = verdict, [], {}

    def may(self, _):
        return True

    serves = may

    def create(self, manifest):
        self.made.append(manifest)
        if manifest["kind"] == "DaskCluster":
            raise ClusterMadeError
        if manifest["kind"] == "Job":
            assert manifest["metadata"]["name"] not in self.jobs
            self.jobs[manifest["metadata"]["name"]] = manifest
        return manifest | {"metadata": manifest["metadata"] | {"uid": "1"}}

    def find(self, resource, labels="", fields=""):
        pods = [
            {
                "metadata": job["spec"]["template"]["metadata"] | {"name": name, "uid": name},
                "status": {"phase": "Running", "podIP": "192.0.2.7"},
            }
            for name, job in self.jobs.items()
            if job["spec"].get("parallelism", 1)
        ]
        found = {"jobs": list(self.jobs.values()), "pods": pods}.get(resource, [])
        return [each for each in found if tuple(labels.split("=")) in labels_of(each).items()]

    def log(self, pod, container, previous):
        return f"a banner\nverdict: {self.verdict}\n" if pod.endswith("outsider") else ""

    def delete(self, resource, name):
        del self.jobs[name]


def labels_of(manifest):
    return manifest["metadata"]["labels"]


POLICY = {"kubernetes": {"protection": "network-policy"}}


def provider_on(api, **keys):
    provider = Kubernetes(ClusterSpec(**keys))
    provider._api, provider.poll_s = api, 0
    return provider


@pytest.mark.parametrize("keys", [POLICY, {"protocol": "ucx"}])
@pytest.mark.parametrize("verdict", ["open", "unreachable"])
def test_a_policy_that_does_not_hold_is_refused_and_nothing_is_left(keys, verdict):
    provider = provider_on(api := StandInApi(verdict), **keys)
    with pytest.raises(JoinbenchError, match=r"not shown to hold.* cluster\.security to false"):
        provider.start(Deadline("", 60), Path(), [])
    provider.stop(Deadline("", 60))
    assert api.jobs == {}


def test_a_cluster_starts_once_a_pod_outside_the_policy_was_kept_from_one_inside():
    provider = provider_on(api := StandInApi("held"), protocol="ucx")
    with pytest.raises(ClusterMadeError):
        provider.start(Deadline("", 60), Path(), [])
    _, policy, target, outsider, timer, _ = api.made
    covered = policy["spec"]["podSelector"]["matchLabels"].items()
    assert covered <= labels_of(target["spec"]["template"]).items()
    assert not covered <= labels_of(outsider["spec"]["template"]).items()
    (container,) = outsider["spec"]["template"]["spec"]["containers"]
    assert " 192.0.2.7 8786 8787 " in container["args"][-1]
    assert (list(api.jobs.values()), provider.protection) == ([timer], "network-policy")


def test_an_open_cluster_that_is_accepted_is_not_tried_and_is_stored_as_open():
    provider = provider_on(api := StandInApi("open"), security=False, **POLICY)
    with pytest.raises(ClusterMadeError):
        provider.start(Deadline("", 60), Path(), [])
    assert (len(api.made), provider.protection) == (2, "none")


@pytest.mark.parametrize(
    ("answering", "verdict"), [((0, 1), "open"), ((1,), "held"), ((), "unreachable")]
)
def test_the_outsider_tells_a_policy_from_a_broken_network(answering, verdict):
    from joinbench.clusters.kubernetes.policy_trial import OUTSIDER

    with ExitStack() as stack:
        ports = [stack.enter_context(socket.socket()) for _ in range(2)]
        for number, port in enumerate(ports):
            port.bind(("127.0.0.1", 0))
            if number in answering:
                port.listen()
        numbers = [str(port.getsockname()[1]) for port in ports]
        script = f"import time; time.sleep = id\n{OUTSIDER}"
        said = subprocess.check_output([sys.executable, "-c", script, "127.0.0.1", *numbers, "2"])
    assert said.decode() == f"verdict: {verdict}\n"
