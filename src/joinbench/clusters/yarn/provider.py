"""A cluster whose scheduler and workers are YARN containers."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path

from distributed import Security

from joinbench.clusters.base import Leftover
from joinbench.clusters.hpc import Hpc
from joinbench.clusters.yarn import room
from joinbench.clusters.yarn.application import SKEIN_MODULES, Application, local_path
from joinbench.clusters.yarn.diagnosis import Diagnosis
from joinbench.clusters.yarn.driver import ANSWER_S, Driver, Refused
from joinbench.clusters.yarn.layout import Layout
from joinbench.clusters.yarn.submission import Submission
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.common.extras import missing_extra

_CONFIGURATION = "HADOOP_CONF_DIR"


class Yarn(Hpc):
    """It needs neither the scheduler here nor the shared folder: skein carries the files."""

    _driver: Driver | None = None
    _submission: Submission | None = None
    _raised: list[str] | None = None

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.spec)

    @property
    def workers(self) -> int:
        return self.layout.workers

    @property
    def device(self) -> str:
        return self.layout.device

    @property
    def section_security(self) -> bool | None:
        return self.spec.yarn.security

    @cached_property
    def place(self) -> dict[str, str] | None:  # type: ignore[override]
        """Which Hadoop cluster this is."""
        folder = os.environ.get(_CONFIGURATION)
        return {_CONFIGURATION: os.path.realpath(folder)} if folder else None

    def faults(self) -> list[str]:
        wanted, faults = self.spec.yarn, super().faults()
        if wanted.gpus and self.device == "cpu":
            faults.append("cluster.yarn.gpus: these workers use no GPU. Set cluster.device to gpu.")
        if wanted.gpus == 0 and self.device == "gpu":
            faults.append("cluster.yarn.gpus: GPU workers need at least 1.")
        if self.workers % self.layout.workers_each:
            faults.append(
                f"cluster.workers: each GPU has one worker, so {self.workers} do not fill "
                f"containers of {self.layout.gpus}. Use a multiple of cluster.yarn.gpus."
            )
        if self.spec.ucx.nvlink and self.layout.gpus == 1:
            faults.append(
                "cluster.ucx.nvlink: a container sees only its own GPUs. Raise cluster.yarn.gpus."
            )
        if wanted.environment and wanted.python:
            faults.append("cluster.yarn.python: give either this or cluster.yarn.environment.")
        if bool(wanted.principal) != bool(wanted.keytab):
            missing = "keytab" if wanted.principal else "principal"
            faults.append(
                f"cluster.yarn.{missing}: missing. Give both principal and keytab, or run kinit."
            )
        if self.spec.interface and not re.fullmatch(r"\w[\w.:-]{0,14}", self.spec.interface):
            faults.append("cluster.interface: give the name of one of the nodes', such as ib0.")
        return faults

    def machine_faults(self) -> list[str]:
        wanted, faults = self.spec.yarn, self._missing_tools()
        path = wanted.environment and local_path(wanted.environment)
        if path and not _is_readable(path):
            faults.append(f"cluster.yarn.environment: cannot read the file {path}.")
        if wanted.keytab and not _is_readable(local_path(wanted.keytab)):
            faults.append(f"cluster.yarn.keytab: cannot read the file {wanted.keytab}.")
        return faults

    def render(self) -> str:
        return self._application().as_yaml()

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        wanted = self.spec.yarn
        self._logs, self.protection = logs, "tls" if self.uses_tls else "none"
        self._driver = driver = Driver(wanted, logs / "skein.log")
        if self.uses_tls:
            self.security = _dask_security(driver)
        nodes = driver.ask(lambda client: client.get_nodes(["RUNNING"]), deadline)
        if why := room.refusal(self.layout, wanted.node_label, nodes):
            raise JoinbenchError(why)
        application = self._application().as_dict()
        self._submission = submission = Submission(driver, application, wanted.idle_timeout)
        try:
            submission.wait_until_submitted(deadline)
        except Refused as error:
            raise JoinbenchError(self._diagnosis().rejection(str(error))) from error
        queued_at = time.monotonic()
        try:
            deadline.wait_until(
                lambda: self._is_well() and submission.is_placed,
                lambda: "YARN had not started every container",
            )
        finally:
            self.queue_s = time.monotonic() - queued_at
        deadline.wait_until(
            lambda: self._is_well() and submission.address,
            lambda: "The containers were running, but the scheduler had not started",
        )
        assert submission.address
        return submission.address

    def check(self) -> None:
        if submission := self._submission:
            submission.poll()
            if submission.has_ended or submission.failed():
                self._raised = self._diagnosis().causes()
                raise JoinbenchError("\n".join(self._raised))

    def diagnose(self) -> list[str]:
        if not (self._submission and self._submission.id):
            return []
        if self._raised:
            # By now more containers may have failed for the same cause.
            return self._raised
        self._submission.refresh()
        return self._diagnosis().causes()

    def stop(self, deadline: Deadline) -> None:
        submission, driver = self._submission, self._driver
        self._submission, self._driver, self._raised = None, None, None
        try:
            if submission:
                submission.end(deadline)
        finally:
            if driver:
                driver.close()

    def leftovers(self) -> list[Leftover]:
        # Another cluster would say that nothing is left.
        if self.place and self.place != Yarn(self.spec).place:
            raise JoinbenchError(
                f"Set {_CONFIGURATION} to {self.place[_CONFIGURATION]}, as it was."
            )
        if missing := self._missing_tools():
            raise JoinbenchError(" ".join(missing))
        with self._own_driver() as (driver, deadline):
            found = driver.applications(self.label, deadline)
        return [Leftover(f"YARN application {each}", partial(self._kill, each)) for each in found]

    def _kill(self, application_id: str) -> None:
        with self._own_driver() as (driver, deadline):
            driver.kill(application_id, deadline)

    @contextmanager
    def _own_driver(self) -> Iterator[tuple[Driver, Deadline]]:
        with (
            tempfile.NamedTemporaryFile(prefix="joinbench-skein-") as log,
            closing(Driver(self.spec.yarn, Path(log.name))) as driver,
        ):
            yield driver, Deadline("", ANSWER_S)

    def _missing_tools(self) -> list[str]:
        faults = missing_extra("cluster.provider: yarn", "yarn", *SKEIN_MODULES)
        java = Path(home, "bin/java") if (home := os.environ.get("JAVA_HOME")) else "java"
        if missing := [str(tool) for tool in ("yarn", java) if not shutil.which(tool)]:
            faults.append(
                f"cluster.provider: this machine has no {', '.join(missing)}. "
                "Run joinbench on an edge node or the master of the Hadoop cluster."
            )
        return faults

    def _application(self) -> Application:
        environment = self.worker_environment()
        return Application(self.spec, self.layout, self.label, self.protocol, environment)

    def _diagnosis(self) -> Diagnosis:
        assert self._driver and self._submission
        return Diagnosis(self.spec.yarn, self.layout, self._driver, self._submission, self._logs)

    def _is_well(self) -> bool:
        self.check()
        return True


def _is_readable(path: Path | None) -> bool:
    return path is not None and os.access(path, os.R_OK) and path.is_file()


def _dask_security(driver: Driver) -> Security:
    certificate, key = driver.credentials.cert_bytes.decode(), driver.credentials.key_bytes.decode()
    files = {"tls_ca_file": certificate}
    for role in ("client", "worker"):
        files |= {f"tls_{role}_cert": certificate, f"tls_{role}_key": key}
    return Security(require_encryption=True, **files)
