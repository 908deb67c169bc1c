"""What batch systems and MPI share: a scheduler here, workers elsewhere, and a folder for both.

The scheduler lives in a child process (`hpc_process`), which removes everything if the run is
killed. If the child is killed too, the workers lose their scheduler and end.
"""

import os
import shutil
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from distributed import Security

from joinbench.clusters import worker_logs
from joinbench.clusters.base import TLS_NOTE, Leftover, Provider, idle_settings
from joinbench.clusters.environment import NO_GPU, ucx_environment, worker_environment
from joinbench.common import home
from joinbench.common.child import GRACE_S, Child
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.common.extras import missing_extra

IDLE_S = 3600
"""Beyond the provisioning deadline, since Dask counts the wait for workers as idle too."""


class Hpc(Provider):
    _child: Child | None = None
    _has_folder = False

    @property
    @abstractmethod
    def section_security(self) -> bool | None:
        """What this provider's own section says."""

    @property
    def asked_security(self) -> bool | None:
        return self.section_security if self.spec.security is None else self.spec.security

    @property
    def uses_tls(self) -> bool:
        return self.spec.protocol == "tcp" and self.asked_security is not False

    @property
    def protocol(self) -> str:
        return "tls" if self.uses_tls else self.spec.protocol

    @property
    def label(self) -> str:
        return f"joinbench-{self.owner.run_id}"

    def shared_folder(self) -> Path:
        return home.folder("clusters")

    @cached_property
    def place(self) -> dict[str, str] | None:  # type: ignore[override]
        return {"shared": str(self.shared_folder())}

    @property
    def folder(self) -> Path:
        """Only the user can read it, and every node must see it."""
        return Path(self.place["shared"] if self.place else self.shared_folder(), self.label)

    @property
    def scheduler_file(self) -> Path:
        return self.folder / "scheduler.json"

    @property
    def tls_files(self) -> tuple[str, str]:
        """The certificate, which is its own authority, and its key."""
        return str(self.folder / "certificate.pem"), str(self.folder / "key.pem")

    def faults(self) -> list[str]:
        return idle_settings(self.spec, self.device)

    def machine_faults(self) -> list[str]:
        if self.spec.protocol != "ucx":
            return []
        extra = "ucx-cu12 or ucx-cu13"
        return missing_extra("cluster.protocol: ucx", extra, "ucxx", "distributed_ucxx")

    def notes(self) -> list[str]:
        return [TLS_NOTE] if self.uses_tls else []

    def worker_environment(self) -> dict[str, str]:
        return worker_environment(self.spec, self.device)

    def start_scheduler(
        self, deadline: Deadline, logs: Path, options: dict[str, Any]
    ) -> tuple[str, str]:
        """On this machine. Gives its address for the workers, and that for the flow."""
        for_workers, for_flow = self.start_child(logs, options).address(deadline).split()
        return for_workers, for_flow

    def start_child(self, logs: Path, scheduler_options: dict[str, Any] | None) -> Child:
        """Make the folder and the credentials. With no options, the child has no scheduler."""
        self.protection = "tls" if self.uses_tls else "none"
        settings = {
            "spec": self.spec.model_dump(mode="json"),
            "run_id": self.owner.run_id,
            "place": self.place,
            "tls_files": self.tls_files if self.uses_tls else None,
            "scheduler": scheduler_options,
        }
        self._make_folder()
        env = os.environ | NO_GPU | ucx_environment(self.spec)
        module, self._child_log = "joinbench.clusters.hpc_process", logs / "scheduler.log"
        self._child = Child("The scheduler", module, settings, env, self._child_log)
        return self._child

    def idle_end(self) -> list[str]:
        """The diagnosis, if the scheduler ended the cluster. Its workers would only mislead."""
        cause = worker_logs.idle_end(worker_logs.tail([self._child_log]))
        return [f"The cluster {cause}"] if cause else []

    def scheduler_options(self, deadline: Deadline, interface: str | None) -> dict[str, Any]:
        return {
            "interface": interface,
            "protocol": self.protocol,
            "port": 0,
            "dashboard": False,
            # With None, it would listen on every interface.
            "dashboard_address": "127.0.0.1:0",
            "idle_timeout": deadline.seconds + IDLE_S,
        }

    def stop_child(self, deadline: Deadline) -> None:
        """The scheduler tells its workers to end."""
        child, self._child = self._child, None
        if child:
            child.stop(min(deadline.remaining_s, GRACE_S))

    def remove_folder(self) -> None:
        if self._has_folder:
            # On NFS, a file that is still open elsewhere keeps its folder for a moment.
            shutil.rmtree(self.folder, ignore_errors=True)
        self._has_folder = False

    def leftovers(self) -> list[Leftover]:
        return folder_left(self.folder)

    def _make_folder(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise JoinbenchError(
                f"Cannot make {self.folder}: {error.strerror}. "
                "The cluster needs a folder that you can write to and every node can read."
            ) from error
        self._has_folder = True
        if self.uses_tls:
            self.security = made = Security.temporary()
            for path, text in zip(
                self.tls_files, (made.tls_worker_cert, made.tls_worker_key), strict=True
            ):
                Path(path).touch(mode=0o600)
                Path(path).write_text(text)


def folder_left(folder: Path) -> list[Leftover]:
    if not folder.exists():
        return []
    return [Leftover(f"the folder {folder}", lambda: shutil.rmtree(folder))]


def tls_variables(role: str, certificate: str, key: str) -> dict[str, str]:
    """Dask's configuration, as environment variables, for a WORKER or a SCHEDULER."""
    return {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": certificate,
        f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT": certificate,
        f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY": key,
    }


def interface_faults(key: str, interface: str | None, remedy: str = "") -> Iterator[str]:
    if interface and interface not in (known := psutil.net_if_addrs()):
        yield (
            f"{key}: the scheduler runs on this machine, which has no {interface}, only "
            f"{', '.join(known)}.{remedy}"
        )
