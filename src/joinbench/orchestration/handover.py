"""Hand a flow what cannot be a parameter: those reach Prefect's server, and workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


class Handover(Generic[T]):
    """It cannot be pickled, and so must not be a global of the flow that submits tasks."""

    def __init__(self, name: str) -> None:
        self._held: ContextVar[T | None] = ContextVar(name, default=None)

    @contextmanager
    def __call__(self, value: T) -> Iterator[None]:
        token = self._held.set(value)
        try:
            yield
        finally:
            self._held.reset(token)

    def get(self) -> T | None:
        """None when Prefect itself has started the flow."""
        return self._held.get()


dask_report_to = Handover[Path | None]("dask-report")
