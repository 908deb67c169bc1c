"""Show that a NetworkPolicy holds, before anything listens behind it that could run code.

Kubernetes accepts a policy whether or not its network plug-in enforces any, and another policy
may let in what ours does not. So a pod that the policy should keep out tries one that it covers.
"""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from joinbench.clusters.kubernetes import manifests, pods, removal
from joinbench.clusters.kubernetes.layout import (
    CLIENT_PORT,
    CONTAINER,
    HTTP_PORT,
    RUN_LABEL,
    PodLayout,
)
from joinbench.clusters.kubernetes.pods import Json
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError

if TYPE_CHECKING:
    from joinbench.clusters.kubernetes.api import Api

OUTSIDER_LABEL = "joinbench-outsider"

TARGET = """
import socket, sys, time
listeners = [socket.create_server(("", int(port))) for port in sys.argv[1:]]
time.sleep(86400)
"""
# The port that the policy leaves open shows that silence on the other is the policy's doing.
OUTSIDER = """
import socket, sys, time
host, guarded, unguarded, tries = sys.argv[1:]
def answers(port):
    try:
        socket.create_connection((host, int(port)), 3).close()
        return True
    except OSError:
        return False
for _ in range(int(tries)):
    verdict = "unreachable"
    if answers(unguarded):
        verdict = "open" if answers(guarded) or answers(guarded) else "held"
    if verdict == "held" and answers(unguarded):
        break
    verdict = verdict.replace("held", "unreachable")
    time.sleep(1)
print("verdict:", verdict, flush=True)
time.sleep(86400)
"""
_TRIES = 10
"""A plug-in may take some seconds to cover a new pod."""
_FINDINGS = {
    "open": "a pod that it should keep out could connect. The network plug-in does not enforce "
    "policies, or another policy lets that pod in",
    "unreachable": "a second pod could not reach even the port that it leaves open",
}

WaitFor = Callable[[Callable[[], Any], Deadline, Callable[[], str]], Any]


def show_policy_holds(api: "Api", layout: PodLayout, deadline: Deadline, wait_for: WaitFor) -> None:
    """Raises unless it does. All that this makes has the run's label, for teardown to find."""
    timer = api.create(manifests.start_timer(layout, deadline.remaining_s))
    policy = manifests.network_policy(layout)
    policy["metadata"]["name"] += "-trial"
    api.create(manifests.owned_by(policy, timer))

    def start(role: str, labels: Json, script: str, *arguments: object) -> None:
        command = shlex.join(["exec", "python", "-c", script, *map(str, arguments)])
        pod = pods.small_pod(layout, command, labels)
        api.create(manifests.owned_by(manifests.job_of(layout, role, pod), timer))

    def address() -> str | None:
        found = (pod.get("status", {}) for pod in api.find("pods", layout.selector))
        return next((each.get("podIP") for each in found if each.get("phase") == "Running"), None)

    def verdict() -> str | None:
        found = api.find("pods", f"{OUTSIDER_LABEL}={layout.run_id}")
        logs = (api.log(pod["metadata"]["name"], CONTAINER, previous=False) for pod in found)
        return next((log.split()[-1] for log in logs if "verdict: " in log), None)

    def state() -> str:
        return "The pods that try the NetworkPolicy had not finished"

    start("target", {}, TARGET, CLIENT_PORT, HTTP_PORT)
    host = wait_for(address, deadline, state)
    outside = {RUN_LABEL: None, OUTSIDER_LABEL: layout.run_id}
    start("outsider", outside, OUTSIDER, host, CLIENT_PORT, HTTP_PORT, _TRIES)
    if (found := wait_for(verdict, deadline, state)) != "held":
        raise JoinbenchError(
            f"The NetworkPolicy was not shown to hold: {_FINDINGS.get(found, found)}. No cluster "
            "was started. Use tcp with cluster.kubernetes.protection tls, or set cluster.security "
            "to false to accept a cluster on which others could run code."
        )
    removal.remove(api, layout.selector, deadline)
