"""What batch systems and MPI share: a scheduler here, workers elsewhere, and a folder for both.

The scheduler lives in a child process (`hpc_process`), which removes everything if the run is
killed. If the child is killed too, the workers lose their scheduler and end.
"""

import os
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from joinbench.clusters import worker_logs
from joinbench.clusters.base import Leftover
from joinbench.clusters.comms import LOOPBACK_PORT
from joinbench.clusters.environment import NO_GPU, ucx_environment
from joinbench.clusters.faults import missing_ucx
from joinbench.clusters.managed import ManagedProvider
from joinbench.common import home
from joinbench.common.child import Child
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError

IDLE_S = 3600
"""Beyond the provisioning deadline, since Dask counts the wait for workers as idle too."""


class Hpc(ManagedProvider):
    def shared_folder(self) -> Path:
        return home.folder("clusters")

    @cached_property
    def place(self) -> dict[str, str] | None:
        return {"shared": str(self.shared_folder())}

    @property
    def folder(self) -> Path:
        """Only the user can read it, and every node must see it."""
        return Path(self.place["shared"] if self.place else self.shared_folder(), self.label)

    @property
    def scheduler_file(self) -> Path:
        return self.folder / "scheduler.json"

    @property
    def tls_files(self) -> tuple[str, str] | None:
        """Where the workers find the credentials."""
        files = str(self.folder / "certificate.pem"), str(self.folder / "key.pem")
        return files if self.uses_tls else None

    def machine_faults(self) -> list[str]:
        return missing_ucx(self.spec)

    def scheduler_options(self, deadline: Deadline, interface: str | None) -> dict[str, Any]:
        return {
            "interface": interface,
            "protocol": self.protocol,
            "port": 0,
            "dashboard": False,
            "dashboard_address": LOOPBACK_PORT,
            "idle_timeout": deadline.seconds + IDLE_S,
        }

    def start_scheduler(self, logs: Path, scheduler_options: dict[str, Any] | None) -> Child:
        """It gives the scheduler's address for the workers, and that for the flow. With no
        options it has no scheduler, and only clears up after a kill."""
        self._make_folder()
        settings: dict[str, object] = {
            "spec": self.spec.model_dump(mode="json"),
            "run_id": self.owner.run_id,
            "place": self.place,
            "scheduler": scheduler_options,
        }
        env = os.environ | NO_GPU | ucx_environment(self.spec)
        module, self._child_log = "joinbench.clusters.hpc_process", logs / "scheduler.log"
        return self.start_child("The scheduler", module, settings, env, self._child_log)

    def idle_end(self) -> list[str]:
        """The diagnosis, if the scheduler ended the cluster. Its workers would only mislead."""
        cause = worker_logs.idle_end(worker_logs.tail([self._child_log]))
        return [f"The cluster {cause}"] if cause else []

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
        # On NFS, a file that is still open elsewhere keeps its folder for a moment.
        self.on_stop(lambda deadline: shutil.rmtree(self.folder, ignore_errors=True))
        for path, text in zip(self.tls_files or (), self.credentials or (), strict=True):
            Path(path).touch(mode=0o600)
            Path(path).write_text(text)


def folder_left(folder: Path) -> list[Leftover]:
    if not folder.exists():
        return []
    return [Leftover(f"the folder {folder}", lambda: shutil.rmtree(folder))]
