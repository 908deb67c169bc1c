"""The keys under `workload.array`, named as in Pangeo's benchmark."""

from typing import Annotated, Literal

from pydantic import Field

from joinbench.spec.section import Section
from joinbench.spec.units import Bytes, Count, Names, one_of

OPERATIONS = ("rechunk", "spatial_mean", "temporal_mean", "climatology", "anomaly")


class ArraySpec(Section):
    chunk_size: Annotated[Bytes, Field(ge=2**12, le=2**33)] = 2**24
    """The size of one chunk."""
    chunks_per_worker: Annotated[Count, Field(ge=1, le=10_000)] = 8
    """With `chunk_size`, this gives the array's size, which so grows with the workers."""
    size: Annotated[Bytes, Field(ge=2**12, le=2**50)] | None = None
    """The size of the whole array, in place of `chunks_per_worker`."""
    chunking: Literal["temporal", "spatial", "auto"] = "temporal"
    """The axes that are cut: time, space, or both."""
    operations: Annotated[Names, Field(min_length=1), one_of(OPERATIONS)] = OPERATIONS
    """Each has a result of its own."""
