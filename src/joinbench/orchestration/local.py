"""Pass a flow an argument that must not leave this process."""

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Local(Generic[T]):
    """Prefect stores a flow's parameters and sends them to workers; these may hold a password.

    With no `__dict__`, one is stored as the name of its type. It is pickled as None.
    """

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()
