"""Findings about single keys of dask-jobqueue: unknown, retired, or of the wrong type."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from joinbench.advisor.jobqueue.config import REQUIRED, RETIRED, Settings, defaults
from joinbench.advisor.model import Finding, error, note, warning
from joinbench.advisor.quantities import dask_bytes, dask_seconds, whole
from joinbench.clusters.batch.keys import kind_of

_MOST_COUNT = 10**6
_KEYWORDS_ONLY = ("n-workers", "nanny", "protocol", "security", "silence-logs", "config-name")
_INSTEAD = {
    **dict.fromkeys(
        ("threads", "nthreads", "threads-per-worker"), "Threads are cores divided by processes."
    ),
    **dict.fromkeys(
        ("nodes", "jobs", "workers"), "A job is one node: ask for more with scale(jobs=N)."
    ),
    **dict.fromkeys(
        ("gpus", "ngpus", "gres", "qos", "constraint", "exclusive", "reservation"),
        "Write it as a directive, under job-extra-directives.",
    ),
    **dict.fromkeys(("dashboard-address", "host", "port"), "Put it under scheduler-options."),
}
_OTHER_NAMES = {
    "partition": "queue",
    "time": "walltime",
    "job-name": "name",
    "account": "project",
    **dict.fromkeys(("mem", "memory-limit", "job-mem"), "memory"),
    **dict.fromkeys(("cpus", "ncpus", "cpus-per-task", "job-cpu"), "cores"),
    **dict.fromkeys(("nprocs", "nworkers"), "processes"),
    "resource-spec": "job-extra-directives",
}


def check_keys(settings: Settings) -> Iterator[Finding]:
    """The values that errors are about must not be used further."""
    known = defaults()[settings.section]
    for key, entry in settings.entries.items():
        if key not in known and not settings.is_retired(key):
            yield _unknown(key, settings.section)
        elif finding := _wrong_type(key, entry.value, settings):
            yield finding
        elif kind_of(key) == "name" and (text := settings.written.get(key)) not in (
            None,
            str(entry.value),
        ):
            yield warning(key, f"YAML reads {key}: {text} as {entry.value}. Quote it: '{text}'.")
    yield from check_retired(settings)
    missing = [key for key in REQUIRED if key in known and settings[key] is None]
    for key in missing:
        verdict = "have no default" if missing[1:] else "has no default"
        example = {"cores": "8", "memory": "24GB", "disk": "10GB"}[key]
        message = f"{' and '.join(missing)} {verdict}. Give one job's, such as {key}: {example}."
        yield error(key, message)


def check_retired(settings: Settings) -> Iterator[Finding]:
    for old, new in RETIRED.items():
        if not settings.is_retired(old) or (value := settings[old]) is None:
            continue
        if value and settings[new] and value != settings[new]:
            lost = ", ".join(map(str, value)) if isinstance(value, list | dict) else value
            yield warning(
                old,
                f"{old} is the old name of {new}, and is ignored because both are set: {lost} is "
                f"not in the script. Move it to {new}.",
            )
        else:
            yield note(old, f"{old} still works, but is the old name of {new}. Rename it.")


def _unknown(key: str, section: str) -> Finding:
    known = [name for name in defaults()[section] if name not in RETIRED or name == "project"]
    if key in _KEYWORDS_ONLY:
        advice = f"It works only as the keyword {key.replace('-', '_')}."
    elif key in _INSTEAD:
        advice = _INSTEAD[key]
    elif close := get_close_matches(_OTHER_NAMES.get(key, key.lower()), known, n=1, cutoff=0.7):
        advice = f"Did you mean {close[0]}?"
    else:
        advice = f"The keys are {', '.join(known)}."
    return warning(key, f"dask-jobqueue silently ignores {key} in its {section} section. {advice}")


def _wrong_type(key: str, value: Any, settings: Settings) -> Finding | None:
    if settings.entries[key].source == "default":
        return None
    if kind_of(key) == "list":
        return _wrong_list(key, value, settings)
    if key == "scheduler-options" and not isinstance(value, dict):
        return error(key, f"{key} must hold keys and values. Write {{}} for none.")
    if key == "shebang" and not str(value).startswith("#!"):
        severity = error if settings.system == "slurm" else warning
        cause = "a job script must start with #!, and unquoted that starts a comment in YAML"
        return severity(key, f"Write shebang: '#!/bin/bash' in quotes: {cause}.")
    if value is None and key != "worker-command":
        return None
    why = _why_refused(key, value)
    return error(key, f"{key}: {value!r} will not do: {why}.") if why else None


def _why_refused(key: str, value: Any) -> str | None:
    match "size" if key == "disk" else kind_of(key):
        case "count" if not (type(value) is int and 0 < value <= _MOST_COUNT):
            unquoted = isinstance(value, str) and whole(value)
            return f"write {value}, without quotes" if unquoted else "write a whole number above 0"
        case "size" if (dask_bytes(value) or 0) < 2**20:
            return "write a number and a unit, such as 24GB. A bare number is bytes"
        case "bytes" if not (isinstance(value, int | float) and dask_bytes(value)):
            return "it is a plain number of bytes. Leave it out, and memory is used"
        case "seconds" if dask_seconds(value) is None:
            return "write seconds, such as 60"
        case "unit" if not re.match("[kmgtpez]", str(value), re.IGNORECASE):
            return "write kb, mb, gb or tb, as LSF_UNIT_FOR_LIMITS in lsf.conf does"
        case "text" if not isinstance(value, str):
            return "write text"
        case "name" | "time" if isinstance(value, list | dict):
            return "write one value"
    return None


def _wrong_list(key: str, value: Any, settings: Settings) -> Finding | None:
    name = RETIRED.get(key, key)
    if settings.holding(name) != key:
        return None
    if value is None:
        if name == "worker-extra-args" and not settings["interface"]:
            return None
        return error(key, f"{key} is empty, and dask-jobqueue fails on that. Write [] for none.")
    if not isinstance(value, list | dict):
        if not value and isinstance(value, str):
            return None
        is_harmful = name in ("worker-extra-args", "job-extra-directives")
        severity = error if is_harmful or not isinstance(value, str) else warning
        message = f"{key} must be a list: text is taken apart, letter by letter."
        return severity(key, f"{message} Write {key}: [{str(value)!r}].")
    if settings.section == "htcondor" and name == "job-extra-directives":
        return None
    if isinstance(value, dict) and any(item is not None for item in value.values()):
        return warning(key, f"{key} must be a list: only the part before each colon is used.")
    plain = (str, int, float) if name == "worker-extra-args" else (str, type(None))
    if not all(isinstance(item, plain) for item in value):
        message = f"YAML does not read every item of {key} as text, such as one with a colon"
        return error(key, f"{message} and a space in it. Put each item in quotes.")
    return None
