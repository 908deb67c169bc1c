"""The Prefect server for a run: the user's if one is configured, else a private one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect import settings

from joinbench.common import home
from joinbench.common.child import Child
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError

_PRIVATE = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    # It shares cores with the join, so it does nothing but record the run.
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "false",
}


@dataclass(frozen=True)
class Served:
    """For a whole server that people use, with its UI and its scheduler."""

    port: int
    password: str


def configured_url() -> str | None:
    return settings.get_current_settings().api.url


class Server:
    """Making one starts a private server if need be, so that it boots while the flow loads."""

    def __init__(self, run_id: str, logs: Path, served: Served | None = None) -> None:
        self._child: Child | None = None
        self._served, self.log = served, logs / "prefect.log"
        if configured_url():
            return
        # Loopback is open to everyone on a login node.
        self._password = served.password if served else f"joinbench:{secrets.token_urlsafe()}"
        folder = home.folder("serve", "prefect") if served else home.folder("prefect")
        # The user's own settings could point it at their database.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        env |= _with_ui(folder) if served else _PRIVATE
        env |= {
            "PREFECT_HOME": str(folder),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_API_AUTH_STRING": self._password,
        }
        self._child = Child(
            "Prefect's server",
            "joinbench.orchestration.server_process",
            {"folder": str(folder), "run_id": run_id, "port": served and served.port},
            env,
            self.log,
        )

    @contextmanager
    def in_use(self, deadline: Deadline) -> Iterator[None]:
        if self._child is None:
            _check_answers()
            yield
            return
        address = self._child.address(deadline)
        ours: dict[Any, Any] = {
            "api.url": address,
            "api.auth_string": self._password,
            "api.key": None,
        }
        if self._served:
            ours["ui_url"] = address.removesuffix("/api") + "/v2"
        with settings.temporary_settings(ours):
            yield

    @property
    def has_ui(self) -> bool:
        """Nobody can look at a private server."""
        return not self._child or bool(self._served)

    def has_died(self) -> bool:
        return self._child is not None and self._child.has_ended()

    def stop(self) -> None:
        if self._child:
            self._child.stop()


def _with_ui(folder: Path) -> dict[str, str]:
    return {
        # Relative, so that the UI also works through a tunnel with another port.
        "PREFECT_SERVER_UI_API_URL": "/api",
        # Prefect would write the UI's files into its own package, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }


def _check_answers() -> None:
    from prefect import get_client

    with (
        settings.temporary_settings({"client.max_retries": 0}),
        get_client(sync_client=True) as client,
    ):
        if error := client.api_healthcheck():
            place = urlsplit(configured_url() or "").netloc.rpartition("@")[2]
            raise JoinbenchError(
                f"Prefect's server at {place} does not answer ({type(error).__name__}). "
                "Start it, or unset PREFECT_API_URL to have a private one started."
            )
