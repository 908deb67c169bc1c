"""Whether the current cluster has what the join, or the engine of whole queries, needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from importlib import resources
from importlib.metadata import version
from importlib.resources.abc import Traversable
from importlib.util import find_spec
from time import monotonic
from weakref import WeakKeyDictionary

from distributed import Client
from packaging.version import Version

from joinbench_accelerator.dask.cluster_view import current_client

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = {"cpu": "numba", "gpu": "cupy", "engine": "polars"}
_OLDEST_POLARS = 2, 2
"""joinbench admits an older one, which cudf-polars needs."""
_TRUSTED_S = 10
"""For so long after all was well, the scheduler is not asked for new workers."""


@dataclass
class _Checked:
    addresses: set[str] = field(default_factory=set)
    """Of the workers that lack nothing. The scheduler's is empty."""
    trusted_until: float = 0


_CHECKED = WeakKeyDictionary[Client, dict[str, _Checked]]()


def cluster_fault(device: str) -> str | None:
    """What it lacks, to follow "as". Each worker is asked until it has everything."""
    if device == "engine" and (fault := _local_fault()):
        return fault
    if not (client := current_client()) or client.asynchronous:
        return None
    checked = _CHECKED.setdefault(client, {}).setdefault(device, _Checked())
    if monotonic() < checked.trusted_until:
        return None
    lacking, workers = {}, client.nthreads()
    if "" not in checked.addresses:
        lacking[""] = client.run_on_scheduler(_probe())
    if unknown := [at for at in workers if at not in checked.addresses]:
        lacking |= client.run(_probe(_LIBRARIES[device]), workers=unknown, on_error="ignore")
    checked.addresses |= {at for at, names in lacking.items() if not names}
    if workers and not any(lacking.values()):
        checked.trusted_until = monotonic() + _TRUSTED_S
    on_scheduler = lacking.pop("", [])
    faults = [f"the scheduler lacks {name}" for name in on_scheduler]
    if on_workers := [names for names in lacking.values() if names]:
        some = "1 worker lacks" if len(on_workers) == 1 else f"{len(on_workers)} workers lack"
        faults.append(f"{some} {' and '.join(sorted(set[str]().union(*on_workers)))}")
    return " and ".join(faults) or None


@cache
def _polars_version() -> str | None:
    return version("polars") if find_spec("polars") else None


def _local_fault() -> str | None:
    installed = _polars_version()
    if installed and Version(installed).release >= _OLDEST_POLARS:
        return None
    return f"the client lacks polars {'.'.join(map(str, _OLDEST_POLARS))} or newer"


def _probe(*libraries: str) -> Callable[[], list[str]]:
    """A nested function travels as its own code, and so runs where this package is not installed.

    The source is compared, since two commits share a version number. Workers that hashed keys
    differently would lose matches, with no error.
    """

    def digest(entry: Traversable) -> bytes:
        if entry.name.startswith((".", "__pycache__")):
            return b""
        if entry.is_dir():
            return b"".join(sorted(map(digest, entry.iterdir())))
        is_source = entry.name.endswith((".py", ".cu", ".cuh"))
        return sha256(entry.read_text("utf-8").encode()).digest() if is_source else b""

    def lacks() -> list[str]:
        missing = [name for name in (_PACKAGE, *libraries) if not find_spec(name)]
        if _PACKAGE not in missing and digest(resources.files(_PACKAGE)) != expected:
            missing.append(f"the client's version of {_PACKAGE}")
        if "polars" in libraries and "polars" not in missing and version("polars") != polars:
            missing.append(f"polars {polars}")
        return missing

    # Polars' hash of a key may change from one release to the next.
    polars = _polars_version()
    expected = digest(resources.files(_PACKAGE))
    return lacks
