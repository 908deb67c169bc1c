"""Ways to run a workload. `base` has what each must offer; the caller holds the clock."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from joinbench.common.registry import Registry

if TYPE_CHECKING:
    from distributed import Client

    from joinbench.engines.base import Engine

_EXTRAS = {"cudf": "gpu", "dask-cudf": "gpu", "cudf-polars": "polars", "cupy": "cupy"}


@dataclass(frozen=True)
class EngineEntry:
    """What can be known of an engine without importing it, which only workers may be able to."""

    path: str
    """Of its class, as ``module:name``."""
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: {"cpu": ()})
    """For each device that it serves, the packages that workers need beyond ``dask[dataframe]``."""
    workloads: tuple[str, ...] = ("join",)
    """The kinds that it runs, beside those that have it as a default."""
    opens_ports: bool = False
    """Whether it has connections of its own, which Dask's TLS does not cover."""

    def refusal(self, device: str, lacking: Collection[str] = ()) -> str | None:
        """Why it cannot run on workers of this device that lack these packages."""
        if device not in self.needs:
            return f"is for {' or '.join(self.needs).upper()} workers, not {device.upper()} ones"
        if not lacking:
            return None
        extra = _EXTRAS.get(next(iter(lacking)))
        remedy = f", from joinbench's extra {extra}-cu12 or {extra}-cu13" if extra else ""
        return f"needs {' and '.join(lacking)} on every worker{remedy}"


FORCED_PLANS = {
    "dask-tasks": ("tasks", False),
    "dask-p2p": ("p2p", False),
    "dask-broadcast": ("tasks", True),
}
"""By engine, the `shuffle_method` and `broadcast` that it gives to Dask's merge."""
STOCK_ENGINES = ("dask", *FORCED_PLANS)
"""Dask's own merge: with the plan that it chooses, and with each one forced."""
_STOCK = {"cpu": (), "gpu": ("cudf", "dask-cudf")}
ONE_MACHINE = ("duckdb", "polars")
_WRITTEN = "joinbench.engines.as_written"


def _of_others(work: str) -> dict[str, EngineEntry]:
    """Each of these has a class for a `Join`, and one for a `Query`."""
    alone = "joinbench.engines.one_machine.engines"
    return {
        "cudf-polars": EngineEntry(
            f"joinbench.engines.cudf_polars:CudfPolars{work}",
            {"gpu": ("cudf-polars", "cudf")},
            opens_ports=True,
        ),
        "duckdb": EngineEntry(f"{alone}:DuckDB{work}", {"cpu": ("duckdb",), "gpu": ("duckdb",)}),
        "polars": EngineEntry(f"{alone}:Polars{work}", {"cpu": ("polars",), "gpu": ("polars",)}),
    }


def _for_dask_code(needs: Mapping[str, tuple[str, ...]]) -> dict[str, EngineEntry]:
    return {
        "dask": EngineEntry(f"{_WRITTEN}:AsWritten", needs),
        "dask-tasks": EngineEntry(f"{_WRITTEN}:AsWrittenByTasks", needs),
        "dask-p2p": EngineEntry(f"{_WRITTEN}:AsWrittenByP2P", needs),
        "radix": EngineEntry(f"{_WRITTEN}:Accelerated", {"cpu": ("numba",)}),
    }


ENGINES = Registry[EngineEntry](
    "joinbench.engines",
    {
        "dask": EngineEntry("joinbench.engines.stock:Stock", _STOCK),
        "dask-tasks": EngineEntry("joinbench.engines.stock:TaskShuffle", _STOCK),
        "dask-p2p": EngineEntry("joinbench.engines.stock:P2PShuffle", _STOCK),
        "dask-broadcast": EngineEntry("joinbench.engines.stock:Broadcast", _STOCK),
        "radix": EngineEntry(
            "joinbench.engines.radix:Radix", {"cpu": ("numba",), "gpu": ("cupy",)}
        ),
        **_of_others("Join"),
    },
)
_FOR_KIND = {
    "custom": _for_dask_code({"cpu": (), "gpu": ()}),
    "tpch": _for_dask_code(_STOCK) | _of_others("Query"),
}


def entry_of(name: str, kind: str) -> EngineEntry:
    """`dask` is what a user would write: for a join a merge, and else the workload's own code."""
    if entry := _FOR_KIND.get(kind, {}).get(name):
        return entry
    return _FOR_KIND["custom"]["dask"] if name == "dask" and kind != "join" else ENGINES[name]


def engines_for(kind: str) -> list[str]:
    serving = [name for name, entry in ENGINES.items() if kind in entry.workloads]
    return [*_FOR_KIND.get(kind, ()), *serving]


def get_engine(name: str, kind: str = "join") -> "Callable[[Client, Any], Engine]":
    engine: Callable[[Client, Any], Engine] = resolve_name(entry_of(name, kind).path)
    return engine
