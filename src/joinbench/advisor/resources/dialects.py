"""How each batch system spells its directives, times and sizes. None is text that it refuses."""

import re
from contextlib import suppress
from dataclasses import dataclass

from joinbench.advisor.quantities import whole
from joinbench.common.sizes import parse_size

_SGE_MEMORY = "m_mem_free h_vmem mem_free mem_req h_data h_rss mem rmem virtual_free vf tmem mfree"
"""Each site names its own."""
_DAY_FIELDS_S = (86400, 3600, 60, 1)


@dataclass(frozen=True)
class DirectiveSyntax:
    title: str
    prefix: str
    options: dict[str, str]
    """By meaning, the names of the options that are taken as they stand."""
    memory: dict[str, str]
    """The options that ask for it by the `node`, `core` or `gpu`, in order of precedence."""
    single: str
    """Options of which a second replaces the first."""
    time_fields_s: tuple[tuple[int, ...], ...]
    """What the fields between colons stand for, where there are one, two and so on."""
    time_forms: str
    size_pattern: str
    size_forms: str


DIALECTS = {
    "slurm": DirectiveSyntax(
        title="Slurm",
        prefix="#SBATCH",
        options={"walltime": "time", "queue": "partition", "account": "account", "array": "array"},
        memory={"node": "mem", "core": "mem-per-cpu", "gpu": "mem-per-gpu"},
        single="account partition qos time nodes ntasks ntasks-per-node cpus-per-task mem "
        "mem-per-cpu gres gpus gpus-per-node constraint",
        time_fields_s=((60,), (60, 1), (3600, 60, 1)),
        time_forms="minutes, minutes:seconds, hours:minutes:seconds or days-hours",
        size_pattern=r"(\d+)(?:([kmgt])b?)?",
        size_forms="a whole number and K, M, G or T, such as 16G",
    ),
    "pbs": DirectiveSyntax(
        title="PBS",
        prefix="#PBS",
        options={"walltime": "walltime", "queue": "-q", "account": "-A", "array": "-J -t"},
        memory={"node": "mem vmem", "core": "pmem"},
        single="-q -A select nodes ncpus mem walltime",
        time_fields_s=((1,), (60, 1), (3600, 60, 1), _DAY_FIELDS_S),
        time_forms="seconds, minutes:seconds or hours:minutes:seconds",
        size_pattern=r"(\d+)([kmgt])?[bw]?",
        size_forms="a whole number and kb, mb, gb or tb, such as 16gb",
    ),
    "lsf": DirectiveSyntax(
        title="LSF",
        prefix="#BSUB",
        options={"walltime": "-W", "queue": "-q", "account": "-P"},
        memory={"node": "-M rusage[mem]"},
        single="-q -P -n -M -W -gpu",
        time_fields_s=((60,), (3600, 60)),
        time_forms="minutes or hours:minutes",
        size_pattern=r"(\d+(?:\.\d+)?)(?:([kmgt])b?)?!?",
        size_forms="a number, bare or with KB, MB, GB or TB",
    ),
    "sge": DirectiveSyntax(
        title="SGE",
        prefix="#$",
        options={"walltime": "h_rt", "queue": "-q", "account": "-P", "array": "-t"},
        memory={"core": _SGE_MEMORY},
        single="-P -pe h_rt h_vmem m_mem_free mem_free",
        time_fields_s=((1,), (60, 1), (3600, 60, 1)),
        time_forms="seconds or hours:minutes:seconds",
        size_pattern=r"(\d+(?:\.\d+)?)([kmgt])?",
        size_forms="a number and K, M or G, such as 16G",
    ),
}


def read_walltime(system: str, text: str) -> int | None:
    """In seconds. 0 means no limit."""
    if text.lower() in ("unlimited", "infinite", "infinity", "-1") and system in ("slurm", "sge"):
        return 0
    # LSF may name a host to scale the time by, and SGE may leave a field empty.
    parts = (text.partition("/")[0] if system == "lsf" else text).split(":")
    fields_s = next((f for f in DIALECTS[system].time_fields_s if len(f) == len(parts)), None)
    if system == "slurm" and "-" in parts[0]:
        parts, fields_s = [*parts[0].split("-", 1), *parts[1:]], fields_s and _DAY_FIELDS_S
    numbers = [whole(part or "0" if system == "sge" and text else part) for part in parts]
    if not fields_s or None in numbers:
        return None
    return sum((number or 0) * s for number, s in zip(numbers, fields_s, strict=False))


def write_walltime(system: str, time_s: float) -> str:
    if system == "lsf":
        return "{:02}:{:02}".format(*divmod(-(-int(time_s) // 60), 60))
    return "{:02}:{:02}:{:02}".format(int(time_s // 3600), *divmod(int(time_s % 3600), 60))


def read_size(system: str, text: str, lsf_unit: str) -> int | None:
    """In bytes. Units are binary, except for SGE's small letters."""
    if found := re.fullmatch(DIALECTS[system].size_pattern, text, re.IGNORECASE):
        unit = found[2] or {"slurm": "m", "lsf": lsf_unit}.get(system, "")
        is_binary = unit and not (system == "sge" and unit.islower())
        with suppress(ValueError):
            return parse_size(f"{found[1]}{unit}{'iB' if is_binary else 'B'}")
    return None
