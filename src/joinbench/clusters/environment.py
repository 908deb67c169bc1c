"""A spec's settings that reach Dask's processes as variables and flags, on any provider."""

import os

from joinbench.spec import ClusterSpec

# glibc then never hands memory back, which saves the page faults of getting it again.
KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1"}
# Dask would poll the GPUs all the same, and fails to start if their driver is broken.
NO_GPU = {"DASK_DISTRIBUTED__DIAGNOSTICS__NVML": "False"}
SCHEDULER_ON_GPU = {"DASK_DISTRIBUTED_UCXX__CREATE_CUDA_CONTEXT": "True"}
"""Over UCX."""


def worker_flags(spec: ClusterSpec, memory_bytes: int) -> list[str]:
    """Those that ``dask worker``, ``dask cuda worker`` and dask-mpi all take."""
    return [
        *("--nthreads", str(spec.threads_per_worker)),
        # Dask's default is a share by the node's cores, whatever the workers were given.
        *("--memory-limit", str(memory_bytes)),
        *(("--interface", spec.interface) if spec.interface else ()),
    ]


def worker_environment(spec: ClusterSpec, device: str) -> dict[str, str]:
    heap = KEEP_HEAP if spec.allocator == "keep-heap" else {}
    # At its default level UCX does not say why a connection failed.
    in_spec = str([*spec.yarn.variables, spec.jobqueue, spec.mpi.launcher])
    # The command sets UCX_LOG_FILE for itself, so here that is no sign of the user's choice.
    is_chosen = "UCX_LOG_LEVEL" in os.environ or "UCX_LOG_" in in_spec
    is_silent = spec.protocol == "ucx" and not is_chosen
    reasons = {"UCX_LOG_LEVEL": "diag", "UCX_LOG_FILE": "stderr"} if is_silent else {}
    # dask-cuda takes UCX's switches as flags.
    return heap | reasons | (NO_GPU | ucx_environment(spec) if device == "cpu" else {})


def ucx_environment(spec: ClusterSpec) -> dict[str, str]:
    """With no switch set, UCX chooses from all that it has."""
    if spec.ucx.infiniband is None and spec.ucx.rdmacm is None:
        return {}
    wanted = {
        "TCP": True,
        "INFINIBAND": spec.ucx.infiniband is not False,
        "RDMACM": spec.ucx.rdmacm,
    }
    return {f"DASK_DISTRIBUTED_UCXX__{name}": str(bool(on)) for name, on in wanted.items()}
