"""Ways to join. `base` has what each must offer; the caller holds the clock."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

    from joinbench.engines.base import Engine, Join

_EXTRAS = {"cudf": "gpu", "dask-cudf": "gpu", "cudf-polars": "polars", "cupy": "cupy"}


@dataclass(frozen=True)
class Entry:
    """What can be known of an engine without importing it."""

    path: str
    needs: Mapping[str, tuple[str, ...]]
    """For each device that it serves, the packages that workers need beyond ``dask[dataframe]``."""
    opens_ports: bool = False
    """Whether it has connections of its own, which Dask's TLS does not cover."""

    def refusal(self, device: str, lacking: Collection[str] = ()) -> str | None:
        """Why it cannot run on such workers, to follow its name."""
        if device not in self.needs:
            return f"is for {' or '.join(self.needs).upper()} workers, not {device.upper()} ones"
        if not (missing := [package for package in self.needs[device] if package in lacking]):
            return None
        extra = _EXTRAS.get(missing[0])
        remedy = f", from joinbench's extra {extra}-cu12 or {extra}-cu13" if extra else ""
        return f"needs {' and '.join(missing)} on every worker{remedy}"


_STOCK = {"cpu": (), "gpu": ("cudf", "dask-cudf")}
ENGINES = {
    "dask-tasks": Entry("joinbench.engines.stock:TaskShuffle", _STOCK),
    "dask-p2p": Entry("joinbench.engines.stock:P2PShuffle", _STOCK),
    "dask-broadcast": Entry("joinbench.engines.stock:Broadcast", _STOCK),
    "radix": Entry("joinbench.engines.radix:Radix", {"cpu": ("numba",), "gpu": ("cupy",)}),
    "cudf-polars": Entry(
        "joinbench.engines.cudf_polars:CudfPolars",
        {"gpu": ("cudf-polars", "cudf")},
        opens_ports=True,
    ),
}
DEFAULT_ENGINES = ("dask-tasks", "radix")


def get_engine(name: str) -> "Callable[[Client, Join], Engine]":
    engine: Callable[[Client, Join], Engine] = resolve_name(ENGINES[name].path)
    return engine
