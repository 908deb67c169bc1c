"""A cluster whose scheduler and workers are YARN containers."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from joinbench.clusters.base import Leftover
from joinbench.clusters.comms import tls_security
from joinbench.clusters.containers import as_yaml
from joinbench.clusters.managed import ManagedProvider
from joinbench.clusters.yarn import nodes
from joinbench.clusters.yarn.application import SKEIN_MODULES, Application, local_path
from joinbench.clusters.yarn.diagnosis import Diagnosis
from joinbench.clusters.yarn.driver import ANSWER_S, LIVE, Driver, YarnRefused
from joinbench.clusters.yarn.layout import YarnLayout
from joinbench.clusters.yarn.submission import Submission
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.common.extras import missing_extra

_CONFIGURATION = "HADOOP_CONF_DIR"


class Yarn(ManagedProvider):
    _submission: Submission | None = None
    _raised: list[str] | None = None

    def configure(self) -> None:
        self.layout, self.section_security = YarnLayout(self.spec), self.spec.yarn.security
        self.workers, self.device = self.layout.workers, self.layout.device

    @cached_property
    def place(self) -> dict[str, str] | None:
        """Which Hadoop cluster this is."""
        folder = os.environ.get(_CONFIGURATION)
        return {_CONFIGURATION: os.path.realpath(folder)} if folder else None

    def faults(self) -> list[str]:
        wanted, faults = self.spec.yarn, super().faults() + self.layout.faults()
        if wanted.environment and wanted.python:
            faults.append("cluster.yarn.python: give either this or cluster.yarn.environment.")
        if bool(wanted.principal) != bool(wanted.keytab):
            missing = "keytab" if wanted.principal else "principal"
            faults.append(
                f"cluster.yarn.{missing}: missing. Give both principal and keytab, or run kinit."
            )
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
        return as_yaml(self._application())

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        wanted = self.spec.yarn
        driver = Driver(wanted, logs / "skein.log")
        self.on_stop(lambda deadline: driver.close())
        if self.uses_tls:
            made = driver.credentials
            self.security = tls_security(made.cert_bytes.decode(), made.key_bytes.decode())
        running = driver.ask(lambda client: client.get_nodes(["RUNNING"]), deadline)
        if why := nodes.refusal(self.layout, wanted.node_label, running):
            raise JoinbenchError(why)
        self._submission = submission = Submission(driver, self._application(), wanted.idle_timeout)
        self._diagnosis = partial(Diagnosis, self.layout, driver, submission, logs)
        self.on_stop(self._end_application)
        try:
            submission.wait_until_submitted(deadline)
        except YarnRefused as error:
            raise JoinbenchError(self._diagnosis().rejection(str(error))) from error
        with self.in_queue(time.monotonic()):
            state = "YARN had not started every container"
            self.wait_for(lambda: submission.is_placed, deadline, lambda: state)
        state = "The containers were running, but the scheduler had not started"
        return self.wait_for(lambda: submission.address, deadline, lambda: state)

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

    def _end_application(self, deadline: Deadline) -> None:
        submission, self._submission, self._raised = self._submission, None, None
        if submission:
            submission.end(deadline)
            return
        # An earlier try failed, and its driver has been closed.
        for leftover in self.leftovers():
            leftover.remove()

    def leftovers(self) -> list[Leftover]:
        # Another cluster would say that nothing is left.
        if self.place and self.place != Yarn(self.spec).place:
            raise JoinbenchError(
                f"Set {_CONFIGURATION} to {self.place[_CONFIGURATION]}, as it was."
            )
        if missing := self._missing_tools():
            raise JoinbenchError(" ".join(missing))
        found = self._ask_once(lambda client: client.get_applications(LIVE, self.label))
        return [
            Leftover(f"YARN application {each.id}", partial(self._kill, each.id)) for each in found
        ]

    def _kill(self, application_id: str) -> None:
        self._ask_once(lambda client: client.kill_application(application_id))

    def _ask_once(self, call: Callable[[Any], Any]) -> Any:
        with (
            tempfile.NamedTemporaryFile(prefix="joinbench-skein-") as log,
            closing(Driver(self.spec.yarn, Path(log.name))) as driver,
        ):
            return driver.ask(call, Deadline("", ANSWER_S))

    def _missing_tools(self) -> list[str]:
        faults = missing_extra("cluster.provider: yarn", "yarn", *SKEIN_MODULES)
        java = Path(home, "bin/java") if (home := os.environ.get("JAVA_HOME")) else "java"
        if missing := [str(tool) for tool in ("yarn", java) if not shutil.which(tool)]:
            faults.append(
                f"cluster.provider: this machine has no {', '.join(missing)}. "
                "Run joinbench on an edge node or the master of the Hadoop cluster."
            )
        return faults

    def _application(self) -> dict[str, Any]:
        return Application(self.layout, self.label, self.protocol).as_dict()


def _is_readable(path: Path | None) -> bool:
    return path is not None and os.access(path, os.R_OK) and path.is_file()
