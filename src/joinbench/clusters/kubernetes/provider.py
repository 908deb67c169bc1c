"""Start, watch and stop a DaskCluster.

dask-kubernetes' own client, `KubeCluster`, is not used. It waits for ever on a bad image, and
deletes healthy clusters whose status the operator has left at Pending.
"""

import time
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from distributed.comm import unparse_host_port

from joinbench.clusters.base import Leftover
from joinbench.clusters.kubernetes import diagnosis, manifests, permissions, policy_trial, removal
from joinbench.clusters.kubernetes.layout import CLIENT_PORT, CONTAINER, PodLayout
from joinbench.clusters.kubernetes.pods import Json
from joinbench.clusters.managed import ManagedProvider
from joinbench.common.deadline import Deadline
from joinbench.common.errors import DeadlinePassed, JoinbenchError
from joinbench.common.extras import missing_extra

if TYPE_CHECKING:
    from joinbench.clusters.kubernetes.api import Api
    from joinbench.clusters.kubernetes.forward import PortForward

_CHECK_EVERY_S = 2.0
_CLEANUP_S = 120.0
_NOTES = {
    "tls": "Workers spoke TLS, which slows transfers. To time plain TCP, set "
    "cluster.kubernetes.protection to network-policy.",
    "network-policy": "A NetworkPolicy was to keep others out. No cluster starts until a trial has "
    "shown that it holds.",
}


class Kubernetes(ManagedProvider):
    poll_s = removal.POLL_S
    _forward: "PortForward | None" = None
    _is_started = False
    """Whether all was accepted, so that there is something to diagnose."""
    _told: str | None = None
    """The kind of cause that has been raised already."""
    _checked_at = 0.0
    _first_seen: dict[str, float]

    def configure(self) -> None:
        self._layout = PodLayout(self.spec, self.owner)
        self.workers, self.device = self._layout.workers, self._layout.device

    @cached_property
    def _api(self) -> "Api":
        from joinbench.clusters.kubernetes.api import Api

        return Api(self.spec.kubernetes.context, self.spec.kubernetes.namespace)

    @cached_property
    def place(self) -> dict[str, str] | None:
        api = self._api
        return {"server": api.server, "context": api.context or "", "namespace": api.namespace}

    @property
    def uses_tls(self) -> bool:
        return self._layout.protection == "tls"

    @property
    def protection(self) -> str:
        """A NetworkPolicy is not tried if an open cluster is accepted, and then does not count."""
        return "none" if self.exposure() or self.spec.security is False else self._layout.protection

    def exposure(self) -> str | None:
        return self._layout.exposure

    def faults(self) -> list[str]:
        return super().faults() + self._layout.faults()

    def machine_faults(self) -> list[str]:
        if missing := missing_extra("cluster.provider: kubernetes", "kubernetes", "kubernetes"):
            return missing
        try:
            self._api  # noqa: B018 (reads the credentials)
        except JoinbenchError as error:
            return [f"cluster.provider: {error}"]
        return []

    def notes(self) -> list[str]:
        layout = self._layout
        notes = [_NOTES[self.protection]] if self.protection in _NOTES else []
        if not self.spec.kubernetes.image:
            notes.append(f"The pods ran the stock image {layout.image}.")
        if self.spec.device == "auto" and layout.device == "cpu":
            notes.append("The pods asked for no GPU. For that, set cluster.device to gpu.")
        return notes

    def render(self) -> str:
        return manifests.render(self._layout)

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        api, layout = self._api, self._layout
        self._first_seen = {}
        # A NetworkPolicy keeps this pod out too, but not what comes through the API.
        forwards_port = not api.in_pod or layout.protection == "network-policy"
        self._check_allowed(forwards_port)
        self.on_stop(self._remove)
        if self.protection == "network-policy":
            policy_trial.show_policy_holds(api, layout, deadline, self.wait_for)
        self._create(deadline)
        pod = self.wait_for(
            self._ready_scheduler, deadline, lambda: "The scheduler had not started"
        )
        # From here on the operator can tell when the cluster is idle, so the timer lets go of it.
        api.drop_metadata("daskclusters", layout.name, "ownerReferences")
        api.delete("jobs", layout.name)
        host, port = pod["status"]["podIP"], CLIENT_PORT
        if forwards_port:
            from joinbench.clusters.kubernetes.forward import PortForward

            self._forward = PortForward(api, pod["metadata"]["name"], CLIENT_PORT)
            host, port = self._forward.socket.getsockname()
        return f"{layout.client_scheme}://{unparse_host_port(host, port)}"

    def _check_allowed(self, forwards_port: bool) -> None:
        """Before anything is made, so that nothing is made that could not be removed."""
        api = self._api
        needed = permissions.needed(self._layout.protection, forwards_port)
        if lacking := [" ".join(each) for each in needed if not api.may(each)]:
            raise JoinbenchError(
                f"The account {api.account()} may not {', '.join(lacking)} in the namespace "
                f"{api.namespace}. Have it given the role in infra/kubernetes/account.yaml, or set "
                "cluster.kubernetes.namespace to one where it has that."
            )
        if not api.serves("daskclusters"):
            raise JoinbenchError(
                f"The Dask operator is not installed: {api.server} knows no DaskCluster. "
                + diagnosis.INSTALL_OPERATOR
            )

    def _create(self, deadline: Deadline) -> None:
        api, layout = self._api, self._layout
        timer = api.create(manifests.start_timer(layout, deadline.remaining_s))
        cluster = api.create(manifests.owned_by(manifests.dask_cluster(layout), timer))
        if guard := manifests.guard(layout, "".join(self.credentials or ())):
            api.create(manifests.owned_by(guard, cluster))
        self._is_started = True

    def _ready_scheduler(self) -> Json | None:
        pods = self._api.find("pods", self._layout.selector)
        return next(filter(diagnosis.is_ready_scheduler, pods), None)

    def check(self) -> None:
        if (now := time.monotonic()) < self._checked_at + _CHECK_EVERY_S:
            return
        self._checked_at = now
        with suppress(ConnectionError):
            causes = self._causes(with_logs=False)
            self._first_seen = {each.kind: self._first_seen.get(each.kind, now) for each in causes}
            for cause in causes:
                lasted_s = now - self._first_seen[cause.kind]
                if cause.patience_s is not None and lasted_s >= cause.patience_s:
                    self._told = cause.kind
                    raise JoinbenchError(cause.message)

    def diagnose(self) -> list[str]:
        if not self._is_started:
            return []
        found = [each.message for each in self._causes(with_logs=True) if each.kind != self._told]
        if self._forward and self._forward.trouble:
            found.append(f"The port-forward to the scheduler failed: {self._forward.trouble}.")
        return found

    def _causes(self, with_logs: bool) -> list[diagnosis.Cause]:
        api, layout = self._api, self._layout
        pods = api.find("pods", layout.selector)
        telling = diagnosis.logs_to_read(pods, of_running=with_logs)
        seen = diagnosis.Evidence(
            cluster=next(iter(api.find("daskclusters", layout.selector)), None),
            pods=pods,
            events=api.find("events", fields="type!=Normal"),
            logs={name: api.log(name, CONTAINER, previous) for name, previous in telling},
        )
        causes = diagnosis.causes(layout, seen)
        # While the NetworkPolicy is tried, there is no cluster yet.
        return [cause for cause in causes if self._is_started or cause.kind != "removed"]

    def _remove(self, deadline: Deadline) -> None:
        forward, self._forward, self._is_started = self._forward, None, False
        if forward:
            forward.close()
        removal.remove(self._api, self._layout.selector, deadline)

    def leftovers(self) -> list[Leftover]:
        from joinbench.clusters.kubernetes.api import Api

        if not self.place:
            return []
        api = Api(self.place["context"] or None, self.place["namespace"])
        left = removal.remains(api, self._layout.selector)
        if not left and api.server != self.place["server"]:
            raise JoinbenchError(
                f"It was on {self.place['server']}, and these credentials are for {api.server}."
            )
        remove = partial(_remove_all, api, self._layout.selector)
        return [Leftover(f"{kind}/{name} in {api.namespace}", remove) for kind, name in left]


def _remove_all(api: "Api", selector: str) -> None:
    """A pod that was deleted alone would only be replaced."""
    try:
        removal.remove(api, selector, Deadline("cleanup", _CLEANUP_S))
    except DeadlinePassed:
        raise JoinbenchError("It is deleted, but has not gone yet. Is its node down?") from None
