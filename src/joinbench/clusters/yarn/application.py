"""The application that is submitted, in skein's own format, with each container's script."""

import shlex
import sys
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Any

from joinbench.clusters import cuda
from joinbench.clusters.comms import NO_DASHBOARD, tls_variables
from joinbench.clusters.environment import SCHEDULER_ON_GPU, worker_environment, worker_flags
from joinbench.clusters.yarn import container
from joinbench.clusters.yarn.layout import MASTER, PACKED, ContainerRequest, YarnLayout

SKEIN_MODULES = ("skein", "distutils")
"""From Python 3.12 on, setuptools supplies the distutils that skein imports."""
_HELPER = "joinbench_container.py"
# skein puts the run's throw-away credentials in every container, so Dask uses the same.
_CERTIFICATE, _KEY = ".skein.crt", ".skein.pem"
_MODULES = [*SKEIN_MODULES, "dask", "distributed", "numpy", "pandas", "pyarrow"]
_GPU_MODULES = ["dask_cuda", "dask_cudf", "cudf", "cupy", "rmm", "pynvml"]
_UCX_MODULES = ["ucxx", "distributed_ucxx"]
_ON_HOST = '--host "$NM_HOST"'


def local_path(location: str) -> Path | None:
    """None for a URL, which is Hadoop's to find."""
    # Path's own expanduser raises for a user that it does not know.
    return None if "://" in location else Path(expanduser(location)).absolute()  # noqa: PTH111


@dataclass(frozen=True)
class Application:
    layout: YarnLayout
    name: str
    protocol: str

    def as_dict(self) -> dict[str, Any]:
        wanted = self.layout.spec.yarn
        scripts = {"scheduler": self._scheduler_lines(), "worker": self._worker_lines()}
        return {
            "name": self.name,
            "tags": ["joinbench", self.name],
            "queue": wanted.queue,
            "node_label": wanted.node_label or "",
            "file_systems": list(wanted.file_systems),
            "master": self._container(MASTER, self._watch_lines()),
            "services": {
                name: {
                    "instances": request.count,
                    # Else skein would end the application, and the evidence with it.
                    "allow_failures": True,
                    **self._container(request, scripts[name]),
                }
                for name, request in self.layout.services.items()
            },
        }

    def _container(self, request: ContainerRequest, lines: list[str]) -> dict[str, Any]:
        wanted, files = self.layout.spec.yarn, {_HELPER: container.__file__}
        prologue = [
            # The home that YARN gives is not writable, and it removes only this folder.
            'export HOME="$PWD" TMPDIR="$PWD/tmp" JOINBENCH_NODE="$NM_HOST"',
        ]
        if wanted.environment:
            files[PACKED] = str(local_path(wanted.environment) or wanted.environment)
            prologue.append(f"if [ -f {PACKED}/bin/activate ]; then . {PACKED}/bin/activate; fi")
        # Not skein's `env`, where YARN expands variables and overrides the allocator's.
        prologue += [*_exports(wanted.variables), f"python={shlex.quote(self.layout.python)}"]
        resources = {"memory": request.memory_mib, "vcores": request.vcores, "gpus": request.gpus}
        script = "\n".join([*prologue, *lines, ""])
        return {"resources": resources, "files": files, "script": script}

    def _watch_lines(self) -> list[str]:
        return [
            "# If Python does not work here, the services need time to say why.",
            f'"$python" {_HELPER} --watch {self.layout.spec.yarn.idle_timeout:g} || '
            "{ sleep 60; exit 1; }",
        ]

    def _scheduler_lines(self) -> list[str]:
        # The machine that runs the flow may have no UCX.
        protocols, ports = ("tcp,ucx", "0,0") if self.protocol == "ucx" else (self.protocol, "0")
        interface = self.layout.spec.interface
        where = f"--interface {shlex.quote(interface)}" if interface else _ON_HOST
        command = (
            f'"$python" -P -m distributed.cli.dask_scheduler --protocol {protocols} --port {ports} '
            f"{where} {NO_DASHBOARD} --preload {_HELPER}"
        )
        lines = [*self._dask_exports(), f"{self._check()} || exit"]
        if not self.layout.scheduler_has_workers:
            return [*lines, f"exec {command}"]
        for_ucx = SCHEDULER_ON_GPU if self.protocol == "ucx" else {}
        return [
            *lines,
            " ".join([*(f"{name}={value}" for name, value in for_ucx.items()), command, "&"]),
            f'{{ scheduler=$("$python" {_HELPER} --find-scheduler) && exec {self._worker()}; }} &',
            "wait -n",
        ]

    def _worker_lines(self) -> list[str]:
        return [
            *self._dask_exports(),
            f"scheduler=$({self._check()} --find-scheduler) || exit",
            f"exec {self._worker()}",
        ]

    def _dask_exports(self) -> list[str]:
        variables = worker_environment(self.layout.spec, self.layout.device)
        if self.protocol == "tls":
            variables |= tls_variables(_CERTIFICATE, _KEY)
        return _exports(variables)

    def _check(self) -> str:
        modules = _MODULES + _GPU_MODULES * bool(self.layout.gpus)
        modules += _UCX_MODULES * (self.protocol == "ucx")
        return (
            f'"$python" {_HELPER} --python {sys.version_info.major}.{sys.version_info.minor} '
            f"--modules {' '.join(modules)} --gpus {self.layout.gpus}"
        )

    def _worker(self) -> str:
        spec, on_gpu = self.layout.spec, bool(self.layout.gpus)
        flags = [
            *("--protocol", self.protocol, "--death-timeout", "60"),
            *worker_flags(spec, self.layout.worker_bytes),
            *(cuda.worker_arguments(spec) if on_gpu else ()),
        ]
        module = "dask_cuda.cli" if on_gpu else "distributed.cli.dask_worker"
        return (
            f'"$python" -P -m {module} "$scheduler" --name "$SKEIN_CONTAINER_ID" '
            f"{'' if spec.interface else _ON_HOST} {NO_DASHBOARD} {shlex.join(flags)}"
        )


def _exports(variables: dict[str, str]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
