"""Names for what others may add: ours, and those of installed packages' entry points."""

import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import TypeVar, cast

from joinbench.common.errors import BadInput

T = TypeVar("T")
_installed = cache(entry_points)


class Registry(Mapping[str, T]):
    """A value may be given as ``module:name``. Nothing is imported until it is looked up."""

    def __init__(
        self, group: str, built_in: Mapping[str, T | str], names: str = "[a-z][a-z0-9_-]*"
    ) -> None:
        self._group, self._built_in, self._names = group, built_in, names

    @cached_property
    def added(self) -> dict[str, EntryPoint]:
        found: dict[str, EntryPoint] = {}
        for point in sorted(_installed().select(group=self._group), key=lambda each: each.name):
            if point.name in self._built_in or point.name in found:
                raise BadInput(f"{self._origin(point)} is taken. Rename it, or uninstall that.")
            if not re.fullmatch(self._names, point.name):
                raise BadInput(f"{self._origin(point)} must match {self._names}. Rename it.")
            found[point.name] = point
        return found

    def packages_of(self, name: str) -> list[str]:
        """The package that adds it, which workers need too. None for our own."""
        point = self.added.get(name)
        return [point.dist.name] if point and point.dist else []

    def __getitem__(self, name: str) -> T:
        if name in self._built_in:
            value = self._built_in[name]
            return cast(T, resolve_name(value) if isinstance(value, str) else value)
        point = self.added[name]
        try:
            return cast(T, point.load())
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise BadInput(f"{self._origin(point)} cannot be loaded: {cause}") from error

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self.added

    def __iter__(self) -> Iterator[str]:
        return iter([*self._built_in, *self.added])

    def __len__(self) -> int:
        return len(self._built_in) + len(self.added)

    def _origin(self, point: EntryPoint) -> str:
        package = point.dist.name if point.dist else point.module
        return f"The name {point.name}, which the package {package} adds to {self._group},"
