"""The text of a job's script. dask-jobqueue writes it, and joinbench adds what a run needs."""

import shlex
import warnings
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import dask

from joinbench.clusters.batch.settings import JobSettings
from joinbench.clusters.batch.system import System
from joinbench.clusters.comms import NO_PAGES_VARIABLES, tls_variables


@dataclass(frozen=True)
class Wiring:
    """What ties the jobs of one run together."""

    label: str
    protocol: str
    tls_files: tuple[str, str] | None
    environment: dict[str, str]
    scheduler: str | Path
    """Its address; or the file that will hold it, if the first job to start is to run it."""
    idle_timeout: str
    logs: Path

    def log_files(self, number: int) -> tuple[Path, Path]:
        """What the script prints, and what the batch system adds."""
        stem = self.logs / f"{self.label[:18]}-{number}"
        return stem.with_suffix(".log"), stem.with_suffix(".out")


def job_script(system: System, settings: JobSettings, wiring: Wiring, number: int) -> str:
    keywords = settings.keywords
    own_log, system_log = (shlex.quote(str(path)) for path in wiring.log_files(number))
    flags = ["--protocol", wiring.protocol]
    environment = wiring.environment
    if wiring.tls_files:
        environment = NO_PAGES_VARIABLES | environment
        certificate, key = map(shlex.quote, wiring.tls_files)
        flags += ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    prologue = [
        # PBS and LSF would hand the output over only when the job has ended.
        f"exec >>{own_log} 2>&1",
        *keywords["job_script_prologue"],
        *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
    ]
    if isinstance(wiring.scheduler, Path):
        scheduler = f"--scheduler-file {shlex.quote(str(wiring.scheduler))}"
        prologue += _gpu_lines(keywords["processes"])
        prologue += _scheduler_lines(settings, wiring, scheduler)
    else:
        scheduler = shlex.quote(wiring.scheduler)
    added = {
        "job_name": wiring.label,
        "job_script_prologue": prologue,
        "job_extra_directives": [
            *system.log_directives(system_log),
            *keywords["job_extra_directives"],
        ],
        "worker_extra_args": [*flags, *keywords["worker_extra_args"]],
    }
    job_class = resolve_name(system.job_class)
    with (
        # It would make that folder even in a dry run, and write its name unquoted.
        dask.config.set({f"jobqueue.{job_class.config_name}.log-directory": None}),
        warnings.catch_warnings(action="ignore", category=FutureWarning),
    ):
        script: str = job_class(scheduler, name=f"job-{number}", **keywords | added).job_script()
    return script


def _gpu_lines(count: int) -> list[str]:
    shown = f"${{CUDA_VISIBLE_DEVICES-{','.join(map(str, range(count)))}}}"
    return [
        "# Each visible GPU gets a worker, and a job that has a whole node sees all of them.",
        f'export CUDA_VISIBLE_DEVICES="$(echo "{shown}" | cut -d, -f1-{count})"',
    ]


def _scheduler_lines(settings: JobSettings, wiring: Wiring, file_flag: str) -> list[str]:
    keywords = settings.keywords
    # With its TLS flags, `dask scheduler` refuses an interface.
    tls = tls_variables(*wiring.tls_files, roles=["scheduler"]) if wiring.tls_files else {}
    command = [
        *(f"{name}={shlex.quote(value)}" for name, value in tls.items()),
        *(keywords["python"], "-m", "distributed.cli.dask_scheduler", file_flag),
        *("--protocol", wiring.protocol),
        *(("--interface", keywords["interface"]) if "interface" in keywords else ()),
        *("--port 0 --no-dashboard --dashboard-address 127.0.0.1:0", "--idle-timeout"),
        shlex.quote(wiring.idle_timeout),
    ]
    return [
        "# The scheduler needs a GPU to read cuDF graphs, so the first job to start runs it.",
        # Making a folder is atomic, also on NFS.
        f"if mkdir {shlex.quote(f'{wiring.scheduler}.claimed')} 2>/dev/null; then",
        f"  {' '.join(command)} || kill $$ &",
        "fi",
    ]
