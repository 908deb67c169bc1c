"""The plan of a joinbench spec. Whatever `run` would refuse is an error here."""

import re
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import dask.config
import dask.system
import yaml

from joinbench.advisor.fit import fit_findings
from joinbench.advisor.model import Finding, Plan, Setting, error, note, size, warning
from joinbench.advisor.resources.nodes import Node, survey
from joinbench.clusters.allocation import current_allocation
from joinbench.clusters.base import Provider, get_provider
from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.keys import normalised
from joinbench.clusters.batch.layers import of_run
from joinbench.clusters.batch.settings import job_settings
from joinbench.common.errors import BadInput
from joinbench.common.secrets import sanitized
from joinbench.common.sizes import exact_size
from joinbench.common.words import count
from joinbench.internals.distributed import machine_bytes
from joinbench.single_run.preflight import check
from joinbench.spec import ClusterSpec, Spec
from joinbench.spec.reading import with_value
from joinbench.spec.validation import validate

_NO_FIGURE = re.compile(
    r"cluster\.(interface|security|protocol|allocator|shared_memory|price|gpu|ucx"
    r"|jobqueue\.(queue|account|name))\b"
)
"""Keys that no figure depends on."""
_OF_PROVIDER = ("cluster", "cluster.provider", "provider")


def plan_spec(given: dict[str, Any], where: str, workers: int | None, node: Node) -> Plan:
    given = with_value(given, "cluster.workers", workers) if workers else given
    spec, unread = validate(given)
    cluster, errors = spec.cluster, _errors(given, spec)
    written = given["cluster"] if isinstance(given.get("cluster"), dict) else {}
    is_misspelt = any(get_close_matches(key.lower(), _OF_PROVIDER, cutoff=0.93) for key in unread)
    if is_misspelt and ("provider" not in written or "cluster.provider" in unread):
        return Plan("spec", None, findings=errors)
    provider = get_provider(cluster.provider)(cluster)
    if cluster.provider in SYSTEMS:
        plan = _batch(cluster, where, node)
    else:
        plan = _other(provider, written, where, node)
        plan.settings = [each for each in plan.settings if f"cluster.{each.name}" not in unread]
    refused = {finding.setting.replace("-", "_") for finding in errors}
    accepted = [f for f in plan.findings if f.setting.replace("-", "_") not in refused]
    plan.findings = [*errors, *accepted, *(note("cluster", text) for text in provider.notes())]
    if not any(error.setting.startswith(("cluster", "workload")) for error in errors):
        plan.findings += fit_findings(spec, provider, plan, node)
    if faulty := {finding.setting for finding in errors if finding.setting.startswith("cluster")}:
        plan.job_script = plan.python = plan.yaml = None
        # What is refused for this machine's sake, such as a GPU that it lacks, was understood.
        doubted = faulty if cluster.provider in SYSTEMS else faulty & set(unread)
        plan = _without_figures(plan, {key for key in doubted if not _NO_FIGURE.match(key)})
    elif cluster.provider == "local":
        plan.python = provider.render()
    elif provider.starts_workers:
        plan.job_script = sanitized(provider.render())
    return plan


def _without_figures(plan: Plan, refused: set[str]) -> Plan:
    """Defaults stood in for the refused keys, so that the rest could be checked."""
    if not refused:
        return plan
    findings = [finding for finding in plan.findings if finding.severity != "note"]
    if refused <= {"cluster.memory_limit", "cluster.jobqueue.memory"}:
        return replace(
            plan, memory_per_worker_bytes=None, memory_per_job_bytes=None, findings=findings
        )
    return Plan("spec", plan.system, settings=plan.settings, findings=findings)


def _errors(given: dict[str, Any], spec: Spec) -> list[Finding]:
    # The user's tables may be large or far away, so they are not opened.
    has_files = spec.workload.dataset == "files"
    checked = with_value(given, "workload.files.left", None) if has_files else given
    try:
        check(checked, dry_run=True)
    except BadInput as refusal:
        faults = [fault.partition(": ") for fault in refusal.args]
        unopened = "workload.files.left" if has_files and spec.workload.files.left else None
        return [error(sanitized(key), sanitized(why)) for key, _, why in faults if key != unopened]
    return []


def _batch(cluster: ClusterSpec, where: str, node: Node) -> Plan:
    from joinbench.advisor.jobqueue.config import layered
    from joinbench.advisor.jobqueue.key_checks import check_retired
    from joinbench.advisor.jobqueue.plan import plan_settings

    system, made = cluster.provider, job_settings(cluster)
    layers = of_run(system, cluster.jobqueue, where)
    findings = list(check_retired(layered(system, layers)))
    # A run has sorted out the keys already: old names, text for lists, and its own additions.
    settings, stated = layered(system, layers[:-1]), normalised(cluster.jobqueue)
    keywords = made.keywords | {"scheduler_options": made.keys.scheduler_options}
    keywords["memory"] = exact_size(made.keywords["memory"])
    for name, value in keywords.items():
        key = name.replace("_", "-")
        if name in stated or name == "processes" or str(value) != str(settings[key]):
            settings.add({key: value}, "keyword", where if name in stated else "joinbench")
    for key in [*filter(settings.is_retired, settings.entries), "log-directory"]:
        settings.add({key: None}, "default")
    plan = plan_settings(settings, findings, made.workers, survey(node, system), dask.config.config)
    written = {key.replace("_", "-"): key for key in cluster.jobqueue}
    plan.findings = [
        replace(
            finding, setting=f"cluster.jobqueue.{written.get(finding.setting, finding.setting)}"
        )
        for finding in plan.findings
        # GPU workers' scheduler runs in a job.
        if (finding.setting, made.device) != ("interface", "gpu")
    ]
    plan.settings = [replace(setting, required=False) for setting in plan.settings]
    return replace(plan, kind="spec")


def _other(provider: Provider, written: dict[str, Any], where: str, node: Node) -> Plan:
    cluster = provider.spec
    plan = Plan("spec", cluster.provider, jobs=0, workers=provider.workers)
    values = cluster.model_dump(mode="json")
    shown = {
        key: sanitized(value)
        for key, value in values.items()
        if key in written or key == cluster.provider or not isinstance(value, dict)
    }
    plan.settings = [
        Setting(key, value, "yaml", where) if key in written else Setting(key, value, "default")
        for key, value in shown.items()
    ]
    changed = sanitized(cluster.model_dump(mode="json", exclude_defaults=True))
    plan.yaml = yaml.safe_dump({"cluster": changed}, sort_keys=False) if changed else None
    if not provider.starts_workers:
        plan.findings.append(note("cluster.address", "Only the running cluster knows its workers."))
        return replace(plan, workers=None)
    if cluster.provider == "mpi" and not cluster.workers and not current_allocation():
        plan.workers = None
        plan.findings.append(note("cluster.workers", "The allocation that it runs in sets this."))
    plan.threads_per_worker = cluster.threads_per_worker
    plan.memory_per_worker_bytes = cluster.memory_limit
    if cluster.provider == "local" and plan.workers:
        # Dask lowers a limit that is above the machine's memory.
        all_bytes = node.memory_bytes or machine_bytes()
        plan.memory_per_worker_bytes = min(
            cluster.memory_limit or all_bytes // plan.workers, all_bytes
        )
        plan.findings += _machine(plan.workers, cluster, node)
    return plan


def _machine(workers: int, cluster: ClusterSpec, node: Node) -> list[Finding]:
    cores, memory_bytes = node.cores or dask.system.CPU_COUNT, node.memory_bytes or machine_bytes()
    threads, findings = workers * cluster.threads_per_worker, []
    if threads > cores:
        message = f"{count(threads, 'thread')} compete for this machine's {count(cores, 'core')}."
        findings.append(note("cluster.workers", f"{message} Fewer may be faster."))
    if workers * (cluster.memory_limit or 0) > memory_bytes:
        message = f"The limit is each worker's, and {workers} of them add up to more than this "
        message += f"machine's {size(memory_bytes)}. Lower it, or leave it out."
        findings.append(warning("cluster.memory_limit", message))
    return findings
