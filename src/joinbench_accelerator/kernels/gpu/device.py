"""The `Kernels` of GPUs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dask.sizeof import sizeof

from joinbench_accelerator.columns import Array
from joinbench_accelerator.internals.distributed import allowance as host_allowance
from joinbench_accelerator.kernels.gpu import memory
from joinbench_accelerator.kernels.gpu.launch import is_emulated
from joinbench_accelerator.kernels.gpu.matching import match
from joinbench_accelerator.kernels.gpu.rows import agree, deal, reader, scatter, words_of

__all__ = ["agree", "deal", "match", "reader", "scatter", "words_of"]

xp = memory.arrays()
empty, to_device = xp.empty, memory.to_device
# Compiles them all, so that no join has to.
is_emulated()


@contextmanager
def running(step: str, inputs: Sequence[object]) -> Iterator[None]:
    try:
        with xp.cuda.using_allocator(memory.allocator()):
            yield
        # So that the task's time is its kernels', and any stream may read what it made.
        xp.cuda.get_current_stream().synchronize()
    except MemoryError as error:
        what = f"The join's {step} step was given"
        raise memory.does_not_fit(what, sizeof(inputs), error) from None


def allowance() -> tuple[int, int]:
    _, threads = host_allowance()
    return memory.total_bytes(), threads


def to_host(array: Array) -> Array:
    return array.get()
