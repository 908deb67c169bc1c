"""dask-jobqueue's settings as Dask would see them, and where each one comes from."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import dask.config
import yaml

from joinbench.clusters.batch.keys import RENAMED, kind_of
from joinbench.common.errors import BadInput
from joinbench.common.secrets import sanitized
from joinbench.plan.model import Setting
from joinbench.spec.reading import read_file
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

    def add(self, values: Any, source: Any, where: str | None = None) -> None:
        for typed, value in values.items() if isinstance(values, Mapping) else ():
            key = sanitized(str(typed)).replace("_", "-")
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


def over_defaults(section: str, values: Any = None, source: str = "default") -> Settings:
    settings = Settings(section)
    settings.add(defaults()[section], "default")
    settings.add(values, source)
    return settings


def layered(section: str, given: Any = None, where: str | None = None) -> Settings:
    """The defaults, this machine's YAML files, `given` as one more file, then the environment."""
    settings = over_defaults(section)
    found: Any = dask.config.collect_yaml(dask.config.paths, return_paths=True)
    for path, config in found:
        # The spec's reader keeps what was written.
        with suppress(BadInput):
            config = read_file(path)
        settings.add(_section(config, section), "yaml", str(path))
    settings.add(given, "yaml", where)
    for name, value in os.environ.items():
        if name.startswith("DASK_JOBQUEUE__"):
            config = dask.config.collect_env({name: value})
            settings.add(_section(config, section), "environment", name)
    return settings


def _section(config: Any, section: str) -> Any:
    return dask.config.get(f"jobqueue.{section}", None, config=config)


def as_dask(value: Any) -> Any:
    """Values that the spec's reader left as text, as PyYAML reads them for Dask."""
    if isinstance(value, dict):
        return {str(key): as_dask(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [as_dask(item) for item in value]
    if isinstance(value, Unquoted):
        loader = yaml.SafeLoader("")
        tag = loader.resolve(yaml.ScalarNode, value, (True, False))
        try:
            value = loader.construct_object(yaml.ScalarNode(tag, str(value)))
        except (ValueError, yaml.YAMLError):
            return str(value)
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or is_number else str(value)
