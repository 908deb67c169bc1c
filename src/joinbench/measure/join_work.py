"""A join on its cluster: two tables, their known answer, and the engines that join them."""

from distributed import Client

from joinbench.devices import Device, Frame, get_device
from joinbench.engines import get_engine
from joinbench.engines.base import Engine, Join
from joinbench.measure.job import Inputs, JoinJob, Partitions
from joinbench.workloads.answer import SIDES, Answer
from joinbench.workloads.join import tables
from joinbench.workloads.join.dataset import Generated


class JoinWork:
    def __init__(self, client: Client, job: JoinJob) -> None:
        self._client, self._job, self._device = client, job, get_device(job.device)

    def generate(self) -> tuple[Partitions, Inputs]:
        client, job, device = self._client, self._job, self._device
        threads = sum(client.nthreads().values())
        counts = [
            job.partitions
            or tables.choose_partitions(job.dataset, side, threads, device, job.thread_bytes)
            for side in SIDES
        ]
        made = tables.place_partitions(client, job.dataset, counts, device)
        left, right = (client.gather(client.map(_size, own, device=device)) for own in made)
        return made, Inputs(
            left_rows=sum(rows for rows, _ in left),
            right_rows=sum(rows for rows, _ in right),
            left_partitions=len(left),
            right_partitions=len(right),
            input_bytes=sum(size_bytes for _, size_bytes in left + right),
        )

    def known_answer(self, name: str) -> Answer:
        client, job = self._client, self._job
        assert isinstance(job.dataset, Generated)
        shares = sum(client.nthreads().values())
        return tables.known_answer(client, job.dataset, job.how, shares, self._device)

    def engine(self, name: str, inputs: Partitions) -> Engine:
        join = Join(self._job.dataset, self._job.how, self._device, inputs)
        return get_engine(name)(self._client, join)


def _size(partition: Frame, device: Device) -> tuple[int, int]:
    return len(partition), device.size_bytes(partition)
