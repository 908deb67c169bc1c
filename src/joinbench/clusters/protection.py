"""Whoever can connect to Dask can run code on it, so a cluster is open only if its user says so."""

from collections.abc import Iterator

from joinbench.clusters.base import Provider


def protection_faults(provider: Provider) -> Iterator[str]:
    spec = provider.spec
    given = {
        "cluster.jobqueue.security": spec.jobqueue.get("security"),
        "cluster.mpi.security": spec.mpi.security,
        "cluster.yarn.security": spec.yarn.security,
    }
    said = {"cluster.security": spec.security} | given
    said = {key: value for key, value in said.items() if isinstance(value, bool)}
    if len(set(said.values())) > 1:
        yield f"{list(said)[-1]}: it contradicts cluster.security. Leave one of them out."
    elif spec.protocol == "ucx" and provider.asked_security:
        key = next(iter(said), "cluster.security")
        yield f"{key}: UCX has no TLS. Use tcp, or set this to false to accept an open cluster."
    elif provider.asked_security is not False and (why := provider.exposure()):
        yield (
            f"{why}, so anyone on that network could run code as you while the run lasts. "
            "To accept that, set cluster.security to false."
        )
