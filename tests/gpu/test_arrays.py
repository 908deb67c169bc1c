"""The array workload on CuPy. Runs on hardware, and on the stand-in."""

import pytest

from joinbench.devices import get_device
from joinbench.engines.as_written import AsWritten
from joinbench.spec.array import OPERATIONS
from joinbench.workloads.array.field import Field
from joinbench.workloads.array.workload import ArrayWorkload

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("chunking", ["temporal", "spatial"])
def test_every_operation_gives_the_cpus_answer_and_stays_on_the_device(gpu, gpu_client, chunking):
    field = Field.of_size(2**18, 2**16, chunking)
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
