"""An array job on its cluster: a field, its known answers, and the operations on it."""

from functools import partial
from itertools import cycle, product
from uuid import uuid4

from distributed import Client

from joinbench.devices import Array, get_device
from joinbench.engines.arrays import Operation, spans_of
from joinbench.engines.base import Engine
from joinbench.measure.job import ArrayJob, Inputs, Partitions
from joinbench.workloads.answer import Answer


class ArrayWork:
    def __init__(self, client: Client, job: ArrayJob) -> None:
        self._client, self._field, self._device = client, job.field, get_device(job.device)

    def generate(self) -> tuple[Partitions, Inputs]:
        client, chunks, name = self._client, self._field.chunks(), f"field-{uuid4().hex}"
        keys = [(name, *index) for index in product(*(range(len(axis)) for axis in chunks))]
        places = cycle(sorted(client.nthreads()))
        blocks = [
            client.submit(self._field.block, spans, self._device, key=key, workers=[at])
            for key, spans, at in zip(keys, product(*spans_of(chunks)), places, strict=False)
        ]
        return [blocks], Inputs(input_bytes=sum(client.gather(client.map(_size_bytes, blocks))))

    def known_answer(self, name: str) -> Answer:
        count = sum(self._client.nthreads().values())
        work = partial(self._field.known_answer, name, count=count, device=self._device)
        shares = self._client.map(work, range(count), key="known-answer", pure=False)
        return sum(self._client.gather(shares), Answer())

    def engine(self, name: str, inputs: Partitions) -> Engine:
        return Operation(self._client, name, self._field, self._device, inputs[0])


def _size_bytes(block: Array) -> int:
    return int(block.nbytes)
