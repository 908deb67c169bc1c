"""TPC-H's queries as a workload."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from joinbench.common.errors import WrongAnswer
from joinbench.common.words import listed
from joinbench.workloads.base import (
    Advice,
    Answer,
    DaskWorkload,
    Inputs,
    Partitions,
    Problem,
    Workload,
)
from joinbench.workloads.tpch import ORDERS, QUERIES, Data

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from joinbench.devices import Device


@dataclass(frozen=True)
class TpchWorkload(DaskWorkload):
    folder: str | None = None
    """The `path`, made absolute once it is `prepared`."""

    default_engines = ("dask", "radix")
    referees = ("duckdb", "dask")
    needs = ("duckdb", "tpchgen-cli")
    tolerance = 1e-7
    has_throughput, is_suite = False, True
    verb = "query"
    advice = Advice(
        more_data="a larger scale",
        larger_tasks="a larger scale, or fewer workers",
        against_skew="A larger scale would give more partitions to share out.",
        setting="workload.tpch.scale",
    )

    @property
    def operations(self) -> Sequence[str]:
        return [f"q{number}" for number in self.options["queries"] or QUERIES]

    def describe(self, made: Inputs) -> str:
        which = listed(self.operations, 6) if self.options["queries"] else "all 22 queries"
        return f"derived from TPC-H, at scale {self.options['scale'] or 0:g}: {which}"

    def comparable_by(self) -> Mapping[str, Any]:
        return {"tpch.scale": self.options["scale"]}

    def faults(self, stated: Collection[str]) -> Iterator[str]:
        if "://" in (self.options["path"] or ""):
            yield "workload.tpch.path: name a folder that all workers share. It cannot be a URL."

    def prepared(self, earlier: Workload | None) -> Self:
        path = self.options["path"]
        return replace(self, folder=path and str(Path(path).expanduser().absolute()))

    def notes(self) -> Sequence[str]:
        return ["This is derived from TPC-H, and not comparable with audited results."]

    def generate(
        self, client: "Client", device: "Device", thread_bytes: int | None
    ) -> tuple[Partitions, Inputs]:
        from joinbench.workloads.tpch.data import generate

        return generate(client, self.options["scale"], self.folder, self.prefix)

    def load(self, problem: Problem) -> Data:
        data: Data = problem.partitions[0][0].result()
        return data

    def build(self, problem: Problem, loaded: Data) -> Any:
        import dask

        from joinbench.workloads.tpch.in_dask import query

        backend = "cudf" if problem.device.name == "gpu" else "pandas"
        with dask.config.set({"dataframe.backend": backend}):
            return query(str(problem.operation), loaded)

    def answer_of(self, client: "Client", problem: Problem, result: Any) -> Answer:
        from joinbench.workloads.values import on_host

        return self.answer_of_rows(problem, on_host(client.compute(result).result()))

    def answer_of_rows(self, problem: Problem, rows: "pd.DataFrame") -> Answer:
        """Rows that tie may come in any order, so the order is checked by itself."""
        from joinbench.workloads.values import answer_of_frame

        if order := ORDERS.get(str(problem.operation)):
            if missing := [name for name in order.names if name not in rows]:
                raise WrongAnswer(f"it lacks {listed(missing)}")
            keys = rows[order.names].reset_index(drop=True)
            ordered = keys.sort_values(order.names, ascending=order.ascending, ignore_index=True)
            if not keys.equals(ordered):
                raise WrongAnswer(f"its rows are not in the order of {listed(order.names)}")
        times = rows.select_dtypes("datetime").columns
        return answer_of_frame(rows.astype(dict.fromkeys(times, "datetime64[us]")))
