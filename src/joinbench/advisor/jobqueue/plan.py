"""The plan of a dask-jobqueue YAML file."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import dask.config

from joinbench.advisor.jobqueue.config import Settings, defaults, layered, over_defaults
from joinbench.advisor.jobqueue.job import JobqueueJob, describe, scalings
from joinbench.advisor.jobqueue.job_checks import check_job
from joinbench.advisor.jobqueue.key_checks import check_keys
from joinbench.advisor.model import Finding, Plan, Setting, error, note, warning
from joinbench.advisor.rendering import as_python, as_yaml
from joinbench.advisor.resources.nodes import Node, Site, survey
from joinbench.advisor.worker_options import Workers, check_spilling
from joinbench.clusters.batch.layers import as_dask, configured, layer
from joinbench.common.errors import BadInput
from joinbench.common.secrets import sanitized

_OF_THE_REQUEST = {
    *("job-cpu", "job-mem", "ncpus", "mem", "lsf-units", "resource-spec", "walltime"),
    *("job-extra-directives", "job-extra", "job-directives-skip", "header-skip"),
}


def plan_yaml(
    given: dict[str, Any], where: str, section: str | None, workers: int | None, node: Node
) -> Plan:
    sections = given["jobqueue"] if isinstance(given["jobqueue"], dict) else {}
    section, findings = _choose(sections, section, where)
    settings = layered(
        section, configured(section, layer(section, sections[section], "yaml", where))
    )
    findings += _misplaced(given, section)
    findings += check_keys(settings)
    config = dask.config.merge(dask.config.config, sanitized(as_dask(given)))
    return plan_settings(settings, findings, workers, survey(node, section), config)


def plan_settings(
    settings: Settings, findings: list[Finding], workers: int | None, site: Site, config: Any
) -> Plan:
    """`findings` are those about single keys. `config` is the rest of Dask's configuration."""
    plan = Plan("jobqueue", settings.section, settings=_known(settings), findings=findings)
    refused = {finding.setting for finding in findings if finding.severity == "error"}
    # Go on with defaults in place of refused values, so that every fault is found at once.
    is_sized = not refused & {"cores", "memory", "processes"}
    stand_ins = over_defaults(settings.section, {"cores": 1, "memory": "1GiB", "disk": "1GB"})
    entries = {
        key: stand_ins.entries.get(key, Setting(key, None, "default")) if key in refused else entry
        for key, entry in settings.entries.items()
    }
    try:
        job = describe(replace(settings, entries=entries), site)
    except (TypeError, ValueError, LookupError) as cause:
        plan.findings.append(error(settings.section, f"No job script can be made: {cause}."))
        return plan
    sizing = ("cores", "memory", "processes", "job-cpu", "job-mem", "resource-spec", "lsf-units")
    plan.findings += [f for f in check_job(job) if is_sized or f.setting not in sizing]
    plan.findings += _spilling(job, config)
    if not is_sized:
        return plan
    started, request = job.workers, job.request
    if refused & {"worker-command", settings.holding("worker-extra-args")}:
        started = Workers()
    elif request and "array" in request.given:
        started = replace(started, count=None)
    plan.scaling = scalings(job.processes, started.count, workers)
    plan.jobs = plan.scaling[0].jobs if workers else 1
    plan.workers, plan.workers_per_job = started.count and plan.jobs * started.count, started.count
    plan.threads_per_worker, plan.memory_per_worker_bytes = started.threads, started.limit_bytes
    if request and not refused & _OF_THE_REQUEST:
        unknown = request.unknown
        plan.cores_per_job = None if "cores" in unknown else request.cores
        plan.memory_per_job_bytes = None if "memory" in unknown else request.memory_bytes or None
        plan.gpus_per_job = request.gpus
        plan.walltime_s = request.walltime_s
    if not refused:
        values = settings.chosen()
        plan.job_script, plan.yaml = job.script, as_yaml(settings.section, values)
        plan.python = as_python(settings.section, values, plan.jobs)
    return plan


def _known(settings: Settings) -> list[Setting]:
    """Unknown keys are left out, since their values may be anything."""
    known = defaults()[settings.section]
    return [
        entry
        for key, entry in settings.entries.items()
        if (entry.value is not None if settings.is_retired(key) else key in known)
    ]


def _choose(sections: dict[str, Any], asked: str | None, where: str) -> tuple[str, list[Finding]]:
    known = [str(name) for name in sections if name in defaults()]
    findings = []
    for name in map(str, sections):
        if name not in defaults() and name != "local" and isinstance(sections.get(name), dict):
            close = get_close_matches(name.lower(), defaults(), n=1)
            message = f"jobqueue.{sanitized(name)} is read only if it is passed as config_name."
            advice = f"Did you mean {close[0]}?" if close else "plan does not check it."
            findings.append((warning if close else note)(sanitized(name), f"{message} {advice}"))
    if not known or (asked and asked not in known):
        wanted = asked or f"of {', '.join(defaults())}"
        raise BadInput(
            f"{where} has no section {wanted} under `jobqueue:`. Settings go under its name, "
            "indented.",
            *(finding.message for finding in findings),
        )
    changed = [name for name in known if _changes(name, sections[name])]
    # dask-jobqueue's own template lists every system, and people fill in one.
    sized = [name for name in changed if {"cores", "memory"} & _changes(name, sections[name])]
    section = asked or (sized or changed or known)[0]
    if not asked and (others := [name for name in changed if name != section]):
        message = f"This is the plan for {section}. The file also sets {', '.join(others)}"
        findings.append(note("jobqueue", f"{message}: check that with --section {others[0]}."))
    return section, findings


def _changes(section: str, values: Any) -> set[str]:
    settings = over_defaults(section, values)
    return {key for key in settings.entries if settings[key] != defaults()[section].get(key)}


def _misplaced(given: dict[str, Any], section: str) -> Iterator[Finding]:
    for key in map(str, (*given, *given["jobqueue"])):
        if key.replace("_", "-") in defaults()[section]:
            message = f"{key} is ignored where it stands."
            yield warning(key, f"{message} Indent it under `{section}:`, within `jobqueue:`.")


def _spilling(job: JobqueueJob, config: Any) -> Iterator[Finding]:
    shares = [f"distributed.worker.memory.{name}" for name in ("target", "spill")]
    if all(dask.config.get(share, None, config=config) is False for share in shares):
        return
    fallback = dask.config.get("temporary-directory", None, config=config)
    if flag := job.flags.get("--local-directory"):
        yield from check_spilling(flag, job.settings.holding("worker-extra-args"))
    elif directory := job.settings["local-directory"]:
        yield from check_spilling(directory, "local-directory")
    elif isinstance(fallback, str):
        yield from check_spilling(fallback, "temporary-directory")
