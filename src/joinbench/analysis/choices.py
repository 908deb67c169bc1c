"""Settle what a spec leaves open, from what the workers turn out to be. Nothing is silent."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from joinbench.analysis.capacity import thread_bytes
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.devices import CUDA_BUILDS, DEVICES, EMULATED_GPU
from joinbench.engines import ENGINES, entry_of
from joinbench.measure.records import Worker
from joinbench.workloads import WORKLOADS
from joinbench.workloads.base import Threads, Workload

# Tasks and results travel as pickles, which need these to be the same at both ends.
_SHARED_PACKAGES = ("python", "dask", "distributed", "pandas", "numpy")


def choose_device(asked: str, gpu_faults: Mapping[str, str], workers: int) -> str:
    """`gpu_faults` says, by worker, why it cannot use a GPU."""
    if asked == "gpu" and gpu_faults:
        address, fault = next(iter(gpu_faults.items()))
        raise BadInput(
            f"cluster.device: {len(gpu_faults)} of {workers} workers cannot use a GPU, such as "
            f"worker {address}. {fault}"
        )
    return "cpu" if asked == "cpu" or gpu_faults else "gpu"


def device_on_record(device: str, workers: Sequence[Worker]) -> str:
    """A run is a GPU's only if a GPU executed the kernels of every worker."""
    is_emulated = device == "gpu" and any(worker.gpu_model == EMULATED_GPU for worker in workers)
    return "emulated" if is_emulated else device


def packages_to_find(workload: Workload, requirements: Sequence[str] = ()) -> list[str]:
    """All that `choose_engines` and `check_packages` may look for on the workers."""
    names = workload.settings["engines"] or workload.default_engines
    needs = [_needs(name, device, workload) for name in names for device in DEVICES]
    needs.append([canonicalize_name(Requirement(requirement).name) for requirement in requirements])
    return [package for each in needs for package in each]


def check_packages(requirements: Sequence[str], workers: Sequence[Worker]) -> None:
    for wanted, worker in product(map(Requirement, requirements), workers):
        found = worker.versions.get(canonicalize_name(wanted.name))
        if not wanted.marker and not (found and wanted.specifier.contains(found, True)):
            raise BadInput(
                f"cluster.packages: {wanted} was asked for, but the workers have "
                f"{found or 'none'}. PYTHONPATH may hold another copy."
            )


def _needs(engine: str, device: str, workload: Workload) -> list[str]:
    origins = [*WORKLOADS.packages_of(workload.kind), *ENGINES.packages_of(engine), *workload.needs]
    return list(dict.fromkeys([*origins, *entry_of(engine, workload.kind).needs.get(device, ())]))


def choose_engines(
    workload: Workload, device: str, workers: Sequence[Worker]
) -> tuple[list[str], list[str]]:
    """The engines, and notes. A default that cannot run is left out; a chosen one is refused."""
    asked, refusals = workload.settings["engines"], {}
    threads = Threads(device, sum(w.threads for w in workers), thread_bytes(workers, device))
    for name in asked or workload.default_engines:
        needs = _needs(name, device, workload)
        lacking = [need for need in needs if not all(_has(worker, need) for worker in workers)]
        entry = entry_of(name, workload.kind)
        refusals[name] = entry.refusal(device, lacking) or workload.refusal(name, threads)
    refused = {name: why for name, why in refusals.items() if why}
    if refused and (asked or len(refused) == len(refusals)):
        raise BadInput(*(f"workload.engines: {name} {why}." for name, why in refused.items()))
    notes = [f"{name} was left out: it {why}." for name, why in refused.items()]
    return [name for name in refusals if name not in refused], notes


def _has(worker: Worker, package: str) -> bool:
    return any(package + build in worker.versions for build in CUDA_BUILDS)


def check_protocol(asked: str, workers: Sequence[Worker]) -> None:
    others = sorted(
        {worker.protocol for worker in workers if not worker.protocol.startswith("ucx")}
    )
    if asked == "ucx" and others:
        raise BadInput(
            f"cluster.protocol: ucx was asked for, but the workers speak {' and '.join(others)}. "
            "Start them with --protocol ucx."
        )


def version_mismatches(found: Mapping[str, Any]) -> list[str]:
    """Warnings, from `Client.get_versions`. Two releases of Python cannot exchange code at all."""
    places = {
        "here": [found["client"]],
        "on the scheduler": [found["scheduler"]],
        "on the workers": list(found["workers"].values()),
    }
    warnings = []
    for package in _SHARED_PACKAGES:
        versions = {
            place: sorted({_version(report, package) for report in reports})
            for place, reports in places.items()
        }
        if len({version for each in versions.values() for version in each}) == 1:
            continue
        listed = ", ".join(f"{' and '.join(each)} {place}" for place, each in versions.items())
        if package == "python":
            raise JoinbenchError(f"Python is {listed}. Use the same release of it everywhere.")
        warnings.append(f"{package} is {listed}. Install the same version everywhere.")
    return warnings


def _version(report: Mapping[str, Any], package: str) -> str:
    version = report["packages"].get(package) or "missing"
    return ".".join(version.split(".")[:2]) if package == "python" else version
