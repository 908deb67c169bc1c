"""Whether the current cluster has what the join needs."""

from collections.abc import Iterable
from importlib.util import find_spec
from math import inf
from time import monotonic
from weakref import WeakKeyDictionary

from distributed import Client

from joinbench_accelerator.dask.cluster_view import current_client

_PACKAGE = __name__.partition(".")[0]
_NEEDED = {"cpu": (_PACKAGE, "numba"), "gpu": (_PACKAGE, "cupy")}
_COMPLETE = WeakKeyDictionary[Client, dict[tuple[str, str], float]]()
"""By device, when each worker was found to lack nothing. The scheduler's address is empty."""
_TRUSTED_S = 10
"""For so long after all was well, the scheduler is not asked for new workers."""


def cluster_fault(device: str) -> str | None:
    """What it lacks, to follow "as". Each worker is asked until it has everything."""
    if not (client := current_client()) or client.asynchronous:
        return None
    # A lambda travels as its own code, and so runs where this package is not installed.
    lacks = lambda *names: [name for name in names if not find_spec(name)]  # noqa: E731
    complete, lacking = _COMPLETE.setdefault(client, {}), {}
    if monotonic() < complete.get((device, "all"), -inf) + _TRUSTED_S:
        return None
    if (device, "") not in complete:
        lacking[""] = client.run_on_scheduler(lacks, _PACKAGE)
    workers = client.nthreads()
    if unknown := [at for at in workers if (device, at) not in complete]:
        lacking |= client.run(lacks, *_NEEDED[device], workers=unknown, on_error="ignore")
    complete.update({(device, at): monotonic() for at, names in lacking.items() if not names})
    if workers and not any(lacking.values()):
        complete[device, "all"] = monotonic()
    on_scheduler = lacking.pop("", [])
    on_workers = [names for names in lacking.values() if names]
    faults = [f"the scheduler lacks {_listed([on_scheduler])}"] * bool(on_scheduler)
    if on_workers:
        some = "1 worker lacks" if len(on_workers) == 1 else f"{len(on_workers)} workers lack"
        faults.append(f"{some} {_listed(on_workers)}")
    return " and ".join(faults) or None


def _listed(names: Iterable[list[str]]) -> str:
    return " and ".join(sorted(set[str]().union(*names)))
