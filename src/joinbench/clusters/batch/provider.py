"""A cluster whose workers are batch jobs.

dask-jobqueue writes the scripts, but its cluster classes do not submit them: they only log a
rejected job, and their scheduler would live in the flow's process.
"""

import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from joinbench.clusters.base import Leftover
from joinbench.clusters.batch import SYSTEMS, diagnosis
from joinbench.clusters.batch.jobs import Jobs
from joinbench.clusters.batch.script import Wiring, job_script
from joinbench.clusters.batch.settings import job_settings
from joinbench.clusters.batch.system import CommandFailed
from joinbench.clusters.comms import connect
from joinbench.clusters.environment import worker_environment
from joinbench.clusters.faults import missing_interface
from joinbench.clusters.hpc import IDLE_S, Hpc, folder_left
from joinbench.common import home
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.common.extras import missing_extra
from joinbench.common.secrets import without_secrets

PATIENCE_S = 5.0
"""For workers to remove their spill files, before their jobs are cancelled."""


class Batch(Hpc):
    pooled_jobs: Callable[[], Jobs] | None = None
    """Gives jobs that outlast the run, in place of new ones."""
    _jobs: Jobs | None = None
    _job_scheduler: str | None = None

    def configure(self) -> None:
        self.system, self.settings = SYSTEMS[self.spec.provider], job_settings(self.spec)
        self.workers, self.device = self.settings.workers, self.settings.device
        self.section_security = self.settings.keys.security
        given = self.settings.keys.scheduler_options
        self._own_options = {key.replace("-", "_"): value for key, value in given.items()}

    def shared_folder(self) -> Path:
        return _folder(self.settings.keys.shared_temp_directory) or super().shared_folder()

    def faults(self) -> list[str]:
        return super().faults() + self.settings.faults

    def machine_faults(self) -> list[str]:
        system, keys = self.system, self.settings.keys
        faults = super().machine_faults() + self._missing_jobqueue()
        commands = (system.submit, system.query, system.cancel)
        if missing := [command for command in commands if not shutil.which(command)]:
            faults.append(
                f"cluster.provider: this machine has no {', '.join(missing)} on its PATH. "
                f"Run joinbench on a login node of the {system.title} cluster."
            )
        if self.device == "cpu" and not {"host", "interface"} & self._own_options.keys():
            faults += missing_interface(
                self.spec.interface or keys.interface,
                "cluster.interface" if self.spec.interface else "cluster.jobqueue.interface",
                " Give it an interface or a host in cluster.jobqueue.scheduler_options.",
            )
        return faults

    def notes(self) -> list[str]:
        return self.settings.notes + super().notes()

    def render(self) -> str:
        if missing := self._missing_jobqueue():
            raise BadInput(*missing)
        logs = home.folder("logs") / self.owner.run_id[:8]
        wiring = self._wiring_for(f"{self.protocol}://SCHEDULER", IDLE_S, logs)
        script = job_script(self.system, self.settings, wiring, 0)
        count = f"# Jobs like this one, submitted with {self.system.submit}: {self.settings.jobs}"
        return f"{without_secrets(script)}{count}\n"

    def directives(self, label: str, logs: Path, number: int) -> str:
        """The head of a job's script: what it asks of the batch system."""
        wiring = replace(self._wiring_for("SCHEDULER", IDLE_S, logs), label=label, logs=logs)
        return job_script(self.system, self.settings, wiring, number).partition("exec >>")[0]

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        options = self.scheduler_options(
            deadline, self.spec.interface or self.settings.keys.interface
        )
        ours = self._own_options
        options |= ({"interface": None} if "host" in ours else {}) | ours
        options["protocol"] = self.protocol
        is_in_a_job = self.device == "gpu"
        child = self.start_scheduler(logs, None if is_in_a_job else options)
        for_workers, address = ("", "") if is_in_a_job else child.address(deadline).split()
        for_workers = options.get("contact_address") or for_workers
        self._wiring = self._wiring_for(for_workers, options["idle_timeout"], logs)
        self._jobs = jobs = (
            self.pooled_jobs() if self.pooled_jobs else Jobs(self.system, self.label)
        )
        self.on_stop(partial(self._end_jobs, jobs))
        queued_at = time.monotonic()
        self._submit(jobs, deadline)
        with self.in_queue(queued_at):
            self.wait_for(
                lambda: not jobs.in_phase("pending"),
                deadline,
                lambda: f"{len(jobs.in_phase('pending'))} of {len(jobs.states)} jobs were queued",
            )
        state = "The jobs were running, but the first had not started the scheduler"
        return address or self.wait_for(self._read_scheduler_file, deadline, lambda: state)

    def check(self) -> None:
        if not (jobs := self._jobs):
            return
        jobs.poll()
        if jobs.in_phase("ended") or any(state.is_hopeless for state in jobs.states.values()):
            raise JoinbenchError("\n".join(self._causes(jobs)))

    def diagnose(self) -> list[str]:
        if not self._jobs or not self._jobs.states:
            return []
        self._jobs.refresh()
        return self._causes(self._jobs)

    def leftovers(self) -> list[Leftover]:
        held = (self.place or {}).get("held")
        jobs = Jobs(self.system, Path(held).name if held else self.label)
        jobs.refresh()
        if jobs.trouble:
            raise CommandFailed(jobs.trouble)
        return (
            [
                Leftover(f"{self.system.title} job {job}", partial(jobs.cancel, [job]))
                for job in jobs.in_phase("pending", "running")
            ]
            + (folder_left(Path(held)) if held else [])
            + super().leftovers()
        )

    def _causes(self, jobs: Jobs) -> list[str]:
        return self.idle_end() or diagnosis.diagnose(self.system, self.settings, self._wiring, jobs)

    def _missing_jobqueue(self) -> list[str]:
        return missing_extra(f"cluster.provider: {self.spec.provider}", "hpc", "dask_jobqueue")

    def _wiring_for(self, address: str, idle_timeout: float | str, logs: Path) -> Wiring:
        return Wiring(
            label=self.label,
            protocol=self.protocol,
            tls_files=self.tls_files,
            environment=worker_environment(self.spec, self.device),
            scheduler=self.scheduler_file if self.device == "gpu" else address,
            idle_timeout=str(idle_timeout),
            logs=_folder(self.settings.keys.log_directory) or logs,
        )

    def _submit(self, jobs: Jobs, deadline: Deadline) -> None:
        on_stdin = self.spec.provider == "lsf" and self.settings.keys.use_stdin is not False
        try:
            self._wiring.logs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(
                f"cluster.jobqueue.log_directory: cannot make {error.filename}: {error.strerror}."
            ) from error
        for number in range(self.settings.jobs):
            if not deadline.remaining_s:
                raise deadline.passed(f"Only {number} of {self.settings.jobs} jobs were submitted")
            script = self.folder / f"job-{number}.sh"
            script.write_text(job_script(self.system, self.settings, self._wiring, number))
            try:
                jobs.submit(script, on_stdin)
            except CommandFailed as error:
                why = diagnosis.rejection(self.system, self.settings, error)
                raise JoinbenchError(why) from error

    def _read_scheduler_file(self) -> str | None:
        # Listing the folder makes NFS forget that the file was missing.
        if self.scheduler_file in self.folder.iterdir():
            with suppress(OSError, ValueError):
                self._job_scheduler = json.loads(self.scheduler_file.read_text())["address"]
        return self._job_scheduler

    def _end_jobs(self, jobs: Jobs, deadline: Deadline) -> None:
        # A submission that was cut short may have made a job whose id was never read.
        if len(jobs.states) < self.settings.jobs and not self.pooled_jobs:
            jobs = Jobs(self.system, self.label)
        jobs.refresh()
        jobs.cancel(jobs.in_phase("pending"))
        # The scheduler tells its workers to end.
        self.stop_child(deadline)
        address, self._job_scheduler = self._job_scheduler, None
        if address and jobs.in_phase("running"):
            with suppress(OSError):
                connect(address, self.security, timeout_s=2).shutdown()
        jobs.wait_for_end(min(deadline.remaining_s, PATIENCE_S))
        jobs.cancel(jobs.in_phase("pending", "running"))
        deadline.wait_until(
            jobs.have_ended,
            lambda: jobs.trouble or f"Jobs {', '.join(jobs.in_phase('running'))} had not ended",
        )
        self._jobs = None


def _folder(given: str | None) -> Path | None:
    return Path(os.path.expandvars(given)).expanduser().absolute() if given else None
