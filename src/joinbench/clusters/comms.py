"""How Dask's processes listen, connect and prove who they are."""

from collections.abc import Sequence
from functools import partial

from distributed import Client, Scheduler, Security

from joinbench.common.background import in_background

LOOPBACK_PORT = "127.0.0.1:0"
"""With no address, Dask's HTTP servers listen on every interface, even with no dashboard."""
NO_DASHBOARD = f"--no-dashboard --dashboard-address {LOOPBACK_PORT}"
NO_PAGES: dict[str, list[str]] = {
    f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")
}
"""Dask's settings for HTTP servers that show nothing. TLS does not cover them."""
NO_PAGES_VARIABLES = {f"DASK_{key.replace('.', '__').upper()}": "[]" for key in NO_PAGES}
# Stages run clients on the workers, and Dask's TLS flags leave that role out.
_ROLES = ("scheduler", "worker", "client")


def tls_security(certificate: str, key: str) -> Security:
    parts = {"cert": certificate, "key": key}
    by_role = {f"tls_{role}_{part}": text for role in _ROLES for part, text in parts.items()}
    return Security(require_encryption=True, tls_ca_file=certificate, **by_role)


def tls_variables(certificate: str, key: str, *, roles: Sequence[str] = _ROLES) -> dict[str, str]:
    """The same as environment variables, from the names of files, and with no pages."""
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": certificate}
    for role in roles:
        settings |= {f"TLS__{role}__CERT": certificate, f"TLS__{role}__KEY": key}
    variables = {f"DASK_DISTRIBUTED__COMM__{key.upper()}": value for key, value in settings.items()}
    return variables | NO_PAGES_VARIABLES


async def listen_for_client(scheduler: Scheduler) -> str:
    """The address for a client on this machine. Over UCX, it would keep a core busy polling."""
    if scheduler.address.startswith("ucx"):
        await scheduler.listen(f"tcp://{LOOPBACK_PORT}")
    return str(scheduler.listeners[-1].contact_address)


def connect(address: str, security: Security | None, timeout_s: float) -> Client:
    # A default client would override the address that Prefect's task runner is given.
    make = partial(Client, address, set_as_default=False, timeout=timeout_s, security=security)
    # Dask's timeout is for each of three steps, and not for a handshake that never comes.
    return in_background(make).result(3 * timeout_s + 1)
