"""What a run's account must be allowed to do. infra/kubernetes/account.yaml grants just this."""

from typing import NamedTuple

GROUPS = {
    "daskclusters": "kubernetes.dask.org",
    "daskworkergroups": "kubernetes.dask.org",
    "jobs": "batch",
    "networkpolicies": "networking.k8s.io",
    "secrets": "",
    "pods": "",
    "services": "",
    "events": "",
}
"""The API group of each resource that a run uses."""

_ALWAYS = {
    "daskclusters": "create list patch delete",
    "daskworkergroups": "list delete",
    "jobs": "create list delete",
    "pods": "list",
    "pods/log": "get",
    "services": "list",
    "events": "list",
}
_GUARDS = {"tls": {"secrets": "create"}, "network-policy": {"networkpolicies": "create"}}


class Permission(NamedTuple):
    verb: str
    resource: str


def needed(protection: str, forwards_port: bool) -> list[Permission]:
    # A WebSocket begins with a GET, and from 1.35 on Kubernetes asks for create as well.
    forward = {"pods/portforward": "get create"} if forwards_port else {}
    table = _ALWAYS | _GUARDS.get(protection, {}) | forward
    return [
        Permission(verb, resource) for resource, verbs in table.items() for verb in verbs.split()
    ]
