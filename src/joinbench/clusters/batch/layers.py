"""Where dask-jobqueue's settings come from, in the order in which they override each other."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import dask.config
import yaml

from joinbench.common.errors import BadInput
from joinbench.spec.reading import read_file
from joinbench.spec.units import Unquoted

Source = Literal["keyword", "yaml", "environment", "script", "default"]


class Layer(NamedTuple):
    section: str | None
    """Of Dask's configuration, or None for a spec's keys."""
    values: dict[str, Any]
    """By their names in YAML, as they were written."""
    source: Source
    where: str | None = None


def layer(section: str | None, values: Any, source: Source, where: str | None = None) -> Layer:
    pairs = values.items() if isinstance(values, Mapping) else ()
    return Layer(
        section, {str(key).replace("_", "-"): value for key, value in pairs}, source, where
    )


def configured(section: str, *more_files: Layer) -> Iterator[Layer]:
    """What a new process would read: the defaults, this machine's files, then the environment."""
    yield layer(section, _section(dask.config.merge(*dask.config.defaults), section), "default")
    found: Any = dask.config.collect_yaml(dask.config.paths, return_paths=True)
    for path, config in found:
        # The spec's reader keeps what was written.
        with suppress(BadInput):
            config = read_file(path)
        yield layer(section, _section(config, section), "yaml", str(path))
    yield from more_files
    for name, value in os.environ.items():
        if name.startswith("DASK_JOBQUEUE__"):
            config = dask.config.collect_env({name: value})
            yield layer(section, _section(config, section), "environment", name)


def of_run(provider: str, given: Mapping[str, Any], where: str | None = None) -> list[Layer]:
    """The provider's section, the one that `config_name` names, and last the spec's keys."""
    keywords = layer(None, given, "keyword", where)
    layers = _in_this_process(provider)
    if named := keywords.values.get("config-name"):
        # What that section leaves unset is still the provider's.
        values = merged(of_named := _in_this_process(str(named)))
        for each in of_named:
            kept = {key: value for key, value in each.values.items() if values[key] is not None}
            layers.append(each._replace(values=kept))
    return [*layers, keywords]


def merged(layers: Iterable[Layer]) -> dict[str, Any]:
    return {
        key: value if each.source == "keyword" else as_dask(value)
        for each in layers
        for key, value in each.values.items()
    }


def _in_this_process(section: str) -> list[Layer]:
    """A program may have changed Dask's configuration since it was read."""
    layers = list(configured(section))
    read, now = merged(layers), layer(section, _section(dask.config.config, section), "keyword")
    values = dict.fromkeys(read) | now.values
    changed = {key: value for key, value in values.items() if value != read.get(key)}
    return [*layers, now._replace(values=changed, where="dask.config")]


def _section(config: Any, section: str) -> Any:
    sections = config.get("jobqueue") if isinstance(config, Mapping) else None
    return sections.get(section) if isinstance(sections, Mapping) else None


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
