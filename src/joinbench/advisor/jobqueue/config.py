"""dask-jobqueue's settings as Dask would see them, and where each one comes from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from joinbench.advisor.model import Setting
from joinbench.clusters.batch.keys import RENAMED, kind_of
from joinbench.clusters.batch.layers import Layer, Source, as_dask, layer
from joinbench.common.secrets import sanitized
from joinbench.spec.units import Unquoted

REQUIRED = ("cores", "memory", "disk")
"""Only HTCondor has `disk`."""
RETIRED = {old.replace("_", "-"): new.replace("_", "-") for old, new in RENAMED.items()}
RETIRED["project"] = "account"
"""In the sections that have the new name."""


@cache
def defaults() -> dict[str, dict[str, Any]]:
    """By section, such as `slurm`."""
    shipped = yaml.safe_load((files("dask_jobqueue") / "jobqueue.yaml").read_text())["jobqueue"]
    return {name: section for name, section in shipped.items() if name != "local"}


@dataclass
class Settings:
    """One section's, by their names in YAML."""

    section: str
    entries: dict[str, Setting] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    """The text of unquoted values, before YAML made numbers or truth values of them."""

    def __getitem__(self, key: str) -> Any:
        return self.entries[key].value if key in self.entries else None

    @property
    def system(self) -> str:
        """Whose directives the script has."""
        return "pbs" if self.section == "moab" else self.section

    def add(self, values: Any, source: Source, where: str | None = None) -> None:
        for typed, value in layer(self.section, values, source).values.items():
            key = sanitized(typed)
            self.written.pop(key, None)
            if isinstance(value, Unquoted):
                self.written[key] = str(value)
            self.entries[key] = Setting(
                key, sanitized(as_dask(value)), source, where, key in REQUIRED
            )

    def is_retired(self, key: str) -> bool:
        return key in RETIRED and RETIRED[key] in defaults()[self.section]

    def holding(self, key: str) -> str:
        """`key`, or its old name if dask-jobqueue takes the value from that."""
        old = next((old for old, new in RETIRED.items() if new == key), key)
        return old if self[old] and not self[key] else key

    def listed(self, key: str) -> list[str]:
        return [str(item) for item in self[self.holding(key)] or () if item is not None]

    def chosen(self) -> dict[str, Any]:
        """What is in effect and is not the default, under today's names."""
        values = {}
        for key, default in defaults()[self.section].items():
            value = self[self.holding(key)]
            if not self.is_retired(key) and value not in (None, default):
                is_listed = kind_of(key) == "list" and isinstance(default, list)
                values[key] = list(value) if is_listed and isinstance(value, dict) else value
        return values


def over_defaults(section: str, values: Any = None, source: Source = "default") -> Settings:
    settings = Settings(section)
    settings.add(defaults()[section], "default")
    settings.add(values, source)
    return settings


def layered(section: str, layers: Iterable[Layer]) -> Settings:
    settings = over_defaults(section)
    for each in layers:
        settings.add(each.values, each.source, each.where)
    return settings
