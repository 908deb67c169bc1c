"""Put a job's source files where a worker or the scheduler can import them, for one run."""

import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin


class _Files:
    def __init__(self, files: Mapping[str, bytes], prefix: str) -> None:
        """`prefix` starts the name of their folder."""
        self._files, self._prefix = files, prefix

    def install(self, scratch: str | None) -> None:
        self._folder = tempfile.mkdtemp(prefix=self._prefix, dir=scratch)
        for name, text in self._files.items():
            Path(self._folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(self._folder, name).write_bytes(text)
        sys.path.insert(0, self._folder)

    def uninstall(self) -> None:
        """A cluster that is attached to must not run this code on a later night."""
        sys.path.remove(self._folder)
        tops = {Path(name).parts[0].removesuffix(".py") for name in self._files}
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            if self._prefix in str(sys.modules[name].__spec__):
                del sys.modules[name]
        shutil.rmtree(self._folder)


class JobOnWorker(_Files, WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        self.install(worker.local_directory)

    def teardown(self, worker: Worker) -> None:
        self.uninstall()


class JobOnScheduler(_Files, SchedulerPlugin):
    """The scheduler unpickles task graphs."""

    async def start(self, scheduler: Scheduler) -> None:
        self.install(None)

    async def close(self) -> None:
        self.uninstall()
