"""A field on a cluster: its blocks, and the check of a result's."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, cycle, pairwise, product, starmap
from typing import Any
from uuid import uuid4

import dask.array as da
from dask.core import flatten
from distributed import Client, Future, futures_of

from joinbench.common.errors import WrongAnswer
from joinbench.devices import Array, Device
from joinbench.workloads.answer import answer_of_parts
from joinbench.workloads.array.field import DailyField, Shape, answer_of_block
from joinbench.workloads.base import Answer, Inputs, Partitions


def generate(client: Client, field: DailyField, device: Device) -> tuple[Partitions, Inputs]:
    chunks, name = field.chunks(), f"field-{uuid4().hex}"
    keys = [(name, *index) for index in product(*(range(len(axis)) for axis in chunks))]
    places = cycle(sorted(client.nthreads()))
    blocks = [
        client.submit(field.block, spans, device, key=key, workers=[at])
        for key, spans, at in zip(keys, _spans(chunks), places, strict=False)
    ]
    return [blocks], Inputs(input_bytes=sum(client.gather(client.map(_size_bytes, blocks))))


def array_of(blocks: Sequence[Future[Array]], field: DailyField, device: Device) -> da.Array:
    graph, meta = {future.key: future for future in blocks}, device.arrays.zeros((0, 0, 0))
    first: Any = blocks[0].key
    return da.Array(graph, first[0], field.chunks(), meta=meta)


def answer_of(
    client: Client, result: da.Array, field: DailyField, operation: str, device: Device
) -> Answer:
    if result.shape != (shape := field.result_shape(operation)):
        raise WrongAnswer(f"its shape is {result.shape}, not {shape}")
    if operation == "rechunk" and result.chunks != field.chunks(field.other_layout):
        raise WrongAnswer(f"its chunks are not {field.other_layout}")
    by_key = {future.key: future for future in futures_of(result)}
    blocks = [by_key[key] for key in flatten(result.__dask_keys__())]
    work = partial(_answer, shape=shape, device=device)
    return answer_of_parts(client, work, blocks, _spans(result.chunks))


def _spans(chunks: tuple[Shape, ...]) -> list[tuple[range, ...]]:
    """For each block, what it covers of each axis."""
    axes = (starmap(range, pairwise(accumulate(sizes, initial=0))) for sizes in chunks)
    return list(product(*axes))


def _answer(block: Array, spans: Sequence[range], shape: Shape, device: Device) -> Answer:
    if block.shape != tuple(map(len, spans)) or block.dtype != "float64":
        raise WrongAnswer(f"a chunk is {block.dtype} {block.shape}, and not as it was declared")
    return answer_of_block(block, spans, shape, device)


def _size_bytes(block: Array) -> int:
    return int(block.nbytes)
