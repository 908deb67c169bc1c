"""What a Dask worker may use."""

from distributed import get_worker, system


def machine_bytes() -> int:
    """The memory that Dask takes this machine to have, within any cgroup's limit."""
    return system.MEMORY_LIMIT


def allowance() -> tuple[int, int]:
    """The memory limit in bytes of the worker that runs this task, and its threads."""
    try:
        worker = get_worker()
    except ValueError:
        return machine_bytes(), 1
    return worker.memory_manager.memory_limit or machine_bytes(), worker.state.nthreads


def worker_address() -> str:
    """Of the worker that runs this task. Empty under Dask's local schedulers."""
    try:
        return get_worker().address
    except ValueError:
        return ""
