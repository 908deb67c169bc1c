"""Lend workers the flow's settings for an object store, in memory only.

A pod, a container, and a job of PBS or Grid Engine inherit nothing from the flow's environment.
"""

import os
from collections.abc import Iterable

from distributed import Client, Worker, WorkerPlugin
from fsspec import get_filesystem_class
from fsspec.config import apply_config, conf
from fsspec.core import split_protocol

_S3 = ("s3", "s3a")
_AWS_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"),
)
_AWS_IDENTITIES = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
)


class Credentials(WorkerPlugin):
    """For one location's store. What a worker has of its own stays."""

    def __init__(self, location: str) -> None:
        self.protocol = split_protocol(location.rpartition("::")[2])[0]
        # As fsspec works them out, whichever of the store's names its configuration uses.
        self.settings = apply_config(get_filesystem_class(self.protocol), {})
        names = _AWS_VARIABLES if self.protocol in _S3 else ()
        self.variables = {name: os.environ[name] for name in names if name in os.environ}

    def setup(self, worker: Worker) -> None:
        overriding = [
            n for n in _AWS_IDENTITIES if os.environ.get(n) not in (None, self.variables.get(n))
        ]
        if overriding and self.protocol in _S3:
            return
        for name, value in self.variables.items():
            os.environ.setdefault(name, value)
        conf.setdefault(self.protocol, self.settings)


def lend(client: Client, locations: Iterable[str], prefix: str) -> None:
    for protocol, plugin in {
        credentials.protocol: credentials for credentials in map(Credentials, locations)
    }.items():
        if plugin.settings or plugin.variables:
            client.register_plugin(plugin, name=f"{prefix}-credentials-{protocol}")
