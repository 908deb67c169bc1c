"""The keys under `cluster.yarn`."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from joinbench.spec.section import Section
from joinbench.spec.units import Count, Label, Location, Memory, Names, Seconds, no_secret


def _archive(location: str) -> str:
    if not location.endswith((".tar.gz", ".tgz", ".zip")):
        raise ValueError(
            "name a .tar.gz, .tgz or .zip file. For an environment that is on the nodes, "
            "set cluster.yarn.python"
        )
    if re.search(r"[?#]", location):
        raise ValueError("skein cannot read a path that holds ? or #")
    return location


def _as_text(given: object) -> object:
    if isinstance(given, dict):
        return {
            name: str(value) if isinstance(value, int | float) else value
            for name, value in given.items()
        }
    return given or {}


def _variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if "\0" in value:
            raise ValueError(f"{name} holds a null character")
    if odd := [name for name in variables if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)]:
        raise ValueError(f"{odd[0]!r} is no variable's name: use letters, digits and underscores")
    return variables


_Vcores = Annotated[Count, Field(ge=1, le=4096)]


class YarnSpec(Section):
    """A worker's container has `cluster.memory_limit`, and 256 MiB for its nanny. The application
    master takes 1 GiB. With GPUs, the scheduler's container also holds workers."""

    queue: Label = "default"
    """The queue to submit to."""
    node_label: Label | None = None
    """The label of the nodes for every container. Unset: the queue's."""
    gpus: Annotated[Count, Field(ge=0, le=64)] | None = None
    """The GPUs of each container with workers. Each has a worker, so `cluster.workers` must be a
    multiple. Unset: 1 if the device is `gpu`."""
    vcores: _Vcores | None = None
    """The vcores for each container's workers. Ask for over half of a node's to spread the
    containers. Unset: one to a thread."""
    scheduler_memory: Memory = 2 * 2**30
    """The memory of the scheduler."""
    scheduler_vcores: _Vcores = 1
    """The vcores of the scheduler."""
    environment: Annotated[Location, AfterValidator(_archive)] | None = None
    """A packed Python environment: a `.tar.gz`, `.tgz` or `.zip` here, or at a URL that Hadoop can
    read."""
    python: Label | None = None
    """The interpreter on the nodes, if nothing is packed. Unset: at the same path as this one."""
    variables: Annotated[
        dict[str, str],
        BeforeValidator(_as_text),
        no_secret("Put it in a file on the nodes, or in the packed environment"),
        AfterValidator(_variables),
    ] = Field(default_factory=dict)
    """Environment variables for the containers."""
    principal: Label | None = None
    """The Kerberos principal."""
    keytab: Location | None = None
    """Its path on this machine. Without it and `principal`, the ticket from `kinit` is used.
    Reading a failed container's logs always needs that ticket."""
    file_systems: Names = ()
    """Those, beside the default one, for which the containers need delegation tokens."""
    security: bool | None = None
    """The same as `cluster.security`."""
    idle_timeout: Annotated[Seconds, Field(ge=5)] = 300
    """The application ends itself when its run has been silent for this long."""
