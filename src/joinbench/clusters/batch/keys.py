"""dask-jobqueue's keys: their types, their old names, and their values in a run."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import groupby
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.layers import merged, of_run
from joinbench.spec.units import Bytes, Count, Memory, Seconds

CPU_WORKER, GPU_WORKER = "distributed.cli.dask_worker", "dask_cuda.cli"
"""The values of `worker_command`."""
RENAMED = {
    "extra": "worker_extra_args",
    "env_extra": "job_script_prologue",
    "job_extra": "job_extra_directives",
    "header_skip": "job_directives_skip",
}
_OTHER_NAMES = RENAMED | {"job_name": "name"}
_SET_ELSEWHERE = {"n_workers": "cluster.workers", "protocol": "cluster.protocol"}


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("use one line of text, without control characters")
    return text


def _one_word(text: str) -> str:
    if not text or any(letter in text for letter in " \"'\\#"):
        raise ValueError("use one word, without quotes, or the batch system would read it as more")
    return text


_Line = Annotated[str, AfterValidator(_one_line)]
_Word = Annotated[_Line, AfterValidator(_one_word)]
_LISTED = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
_Count = Annotated[Annotated[Count, Field(ge=1, le=100_000)] | None, "count"]
_Text = Annotated[_Line | None, "text"]
_Name = Annotated[_Word | None, "name"]


class Keys(BaseModel):
    """Those of every system together.

    A run converts each value to its type here. dask-jobqueue converts nothing, so the word beside
    a type says what it needs of a value that it reads from YAML itself.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Annotated[str | None, "name"] = None
    config_name: str | None = None
    cores: _Count = None
    memory: Annotated[Memory | None, "size"] = None
    processes: _Count = None
    nanny: bool | None = None
    security: bool | None = None
    python: _Text = None
    interface: Annotated[_Word | None, "text"] = None
    death_timeout: Annotated[Seconds | None, "seconds"] = None
    local_directory: _Text = None
    log_directory: _Text = None
    shared_temp_directory: _Line | None = None
    worker_command: _Text = None
    worker_extra_args: Annotated[list[_Line], _LISTED, "list"] = []
    shebang: _Line | None = None
    job_script_prologue: Annotated[list[str], _LISTED, "list"] = []
    job_extra_directives: Annotated[list[_Line], _LISTED, "list"] = []
    job_directives_skip: Annotated[list[str], _LISTED, "list"] = []
    scheduler_options: dict[str, Any] = {}
    queue: _Name = None
    project: _Name = None
    walltime: Annotated[_Word | None, "time"] = None
    account: _Name = None
    job_cpu: _Count = None
    job_mem: _Name = None
    resource_spec: Annotated[_Line | None, "name"] = None
    ncpus: _Count = None
    mem: Annotated[Bytes | None, "bytes"] = None
    lsf_units: Annotated[Annotated[str, Field(pattern="^[kmgtpezKMGTPEZ]")] | None, "unit"] = None
    use_stdin: bool | None = None


def kind_of(key: str) -> str | None:
    """The word beside a key's type, under any of its names and spellings."""
    name = key.replace("-", "_")
    field = Keys.model_fields.get(RENAMED.get(name, name))
    return field.metadata[-1] if field and field.metadata else None


def read_keys(provider: str, given: Mapping[str, Any]) -> tuple[Keys, list[str]]:
    """The spec's keys over Dask's configuration, less those that the faults name."""
    layers = of_run(provider, given)
    sections = {name: merged(group) for name, group in groupby(layers, lambda each: each.section)}
    foreign = {key for system in SYSTEMS.values() for key in system.keys} - SYSTEMS[provider].keys
    known = Keys.model_fields.keys() - foreign
    stated = normalised(given)
    faults = [_unknown(key, provider, known) for key in stated if key not in known]
    faults += _given_twice(given)
    if "config_name" in stated and not sections.get(str(stated["config_name"])):
        faults.append("cluster.jobqueue.config_name: your jobqueue YAML has no such section.")
    values = {
        key: value
        for section in sections.values()
        for key, value in normalised(section).items()
        if key in known
    }
    try:
        return Keys.model_validate(values), faults
    except ValidationError as errors:
        refused = {str(error["loc"][0]): error for error in errors.errors()}
    for key, error in refused.items():
        why = error.get("ctx", {}).get("error") or error["msg"].replace("Input should", "it must")
        source = "" if key in stated else " It is set in your own jobqueue configuration."
        faults.append(f"cluster.jobqueue.{key}: {why}.{source}")
    return Keys.model_validate({key: values[key] for key in values.keys() - refused}), faults


def normalised(section: Mapping[str, Any]) -> dict[str, Any]:
    """As keywords: with underscores, today's names, and none that is unset."""
    keys = {key.replace("-", "_"): value for key, value in section.items() if value is not None}
    for old, new in _OTHER_NAMES.items():
        if (value := keys.pop(old, None)) and not keys.get(new):
            keys[new] = value
    return keys


def _given_twice(given: Mapping[str, Any]) -> Iterator[str]:
    """Under two spellings, or under its old name and its new one."""
    first: dict[str, str] = {}
    for typed in sorted(given, key=lambda key: key.replace("-", "_") in _OTHER_NAMES):
        for key, value in normalised({typed: given[typed]}).items():
            if value != [] and first.setdefault(key, typed) != typed:
                yield f"cluster.jobqueue.{typed}: {first[key]} replaces it. Keep one of them."


def _unknown(key: str, provider: str, known: set[str]) -> str:
    if key in _SET_ELSEWHERE:
        return f"cluster.jobqueue.{key}: set {_SET_ELSEWHERE[key]} instead."
    nearest = get_close_matches(key, known, n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else f"It has {', '.join(sorted(known))}."
    return f"cluster.jobqueue.{key}: dask-jobqueue has no such key for {provider}. {advice}"
