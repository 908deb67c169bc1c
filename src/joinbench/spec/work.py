"""The keys under `workload.tpch` and `workload.custom`."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from joinbench.spec.section import Section
from joinbench.spec.units import Location, PassedOn, distinct, listed, no_secret
from joinbench.workloads.tpch import QUERIES


def _query(given: object) -> int:
    number = str(given).strip().lower().removeprefix("q")
    if not (re.fullmatch("[0-9]{1,2}", number) and int(number) in QUERIES):
        raise ValueError("write a query's number, from 1 to 22")
    return int(number)


def _entrypoint(text: str) -> str:
    place, _, function = text.rpartition(":")
    is_module = all(part.isidentifier() for part in place.split("."))
    if "://" in place or not (function.isidentifier() and (is_module or place.endswith(".py"))):
        raise ValueError("write it as job.py:build, or as package.module:build")
    return text


Queries = Annotated[
    tuple[Annotated[int, BeforeValidator(_query)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, int) else listed(given)),
    AfterValidator(distinct),
    Field(min_length=1),
]


class TpchSpec(Section):
    scale: Annotated[float, Field(ge=0.01, le=100_000)] = 1.0
    """At 1, `lineitem` has 6,000,000 rows and the files take 340 MB."""
    queries: Queries | None = None
    """Their numbers, such as `[3, 5]`. Unset: all 22."""
    path: Location | None = None
    """A folder that all workers see, and no URL. The tables are kept there and reused. Unset: a
    scratch folder, which serves only one machine."""


class CustomSpec(Section):
    entrypoint: Annotated[Location, AfterValidator(_entrypoint)] | None = None
    """`job.py:build` or `package.module:build`: a function that returns Dask collections."""
    parameters: Annotated[PassedOn, no_secret("Have the job read it from its environment")] = Field(
        default={}
    )
    """Its keyword arguments. Numbers, `true` and `false` without quotes are typed, and all else is
    text. They are stored, so none may be a secret."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 1e-6
    """How far its floats may differ between samples, as a share of their size."""
