"""The array workload on CuPy. Runs on hardware, and on the stand-in."""

import io

import cloudpickle
import dask.array as da
import pytest
from dask.base import collections_to_expr

from joinbench.devices import get_device
from joinbench.engines.as_written import AsWritten
from joinbench.spec.array import OPERATIONS
from joinbench.workloads.array import operations
from joinbench.workloads.array.field import DailyField
from joinbench.workloads.array.workload import ArrayWorkload

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("chunking", ["temporal", "spatial"])
def test_every_operation_gives_the_cpus_answer_and_stays_on_the_device(gpu, gpu_client, chunking):
    field = DailyField.of_size(2**18, 2**16, chunking)
    work = ArrayWorkload({}, field)
    held, _ = work.generate(gpu_client, gpu, None)
    for name in OPERATIONS:
        engine = AsWritten(gpu_client, work.problem(gpu, name, held))
        engine.load()
        engine.run()
        result = engine.result
        known = field.known_answer(name, 0, 1, get_device("cpu"))
        assert engine.answer() == work.known_answer(gpu_client, gpu, name) == known, name
        assert isinstance(result.blocks[(0,) * result.ndim].compute(), gpu.arrays.ndarray)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_graph_holds_no_device_array_so_a_scheduler_needs_no_gpu(gpu, name):
    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part):
            kinds.add(type(part))

    field, kinds = DailyField.of_size(2**18, 2**16, "temporal"), set()
    keys = da.core.flatten(da.empty(field.shape, chunks=field.chunks(), name="a").__dask_keys__())
    meta = gpu.arrays.zeros((0, 0, 0))
    values = da.Array(dict.fromkeys(keys, 0), "a", field.chunks(), meta=meta)
    result = operations.OPERATIONS[name](values, field, gpu)
    # As a client sends it.
    Pickler(io.BytesIO()).dump(collections_to_expr([result]))
    assert dict in kinds
    assert gpu.arrays.ndarray not in kinds
