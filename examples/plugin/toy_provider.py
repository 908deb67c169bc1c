"""A provider: Dask's own `LocalCluster`, in the flow's process."""

from pathlib import Path

from distributed import LocalCluster

from joinbench import Deadline, ManagedProvider


class Toy(ManagedProvider):
    def configure(self) -> None:
        self.workers, self.device = self.spec.workers or 2, "cpu"

    def render(self) -> str:
        return f"LocalCluster(n_workers={self.workers}, protocol={self.protocol!r})\n"

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        cluster = LocalCluster(
            n_workers=self.workers,
            threads_per_worker=self.spec.threads_per_worker,
            protocol=self.protocol,
            security=self.security,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        )
        self.on_stop(lambda deadline: cluster.close(deadline.remaining_s))
        return cluster.scheduler_address
