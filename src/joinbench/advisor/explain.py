"""Tell what kind of file this is, and make its plan."""

import re
from pathlib import Path
from typing import Any

from joinbench.advisor.model import Plan, error
from joinbench.advisor.resources.dialects import DIALECTS
from joinbench.advisor.resources.nodes import Node, survey
from joinbench.common.errors import BadInput
from joinbench.common.extras import missing_extra
from joinbench.common.files import text_of
from joinbench.spec import Spec
from joinbench.spec.reading import read_mapping, read_small

_SEVERITIES = ("error", "warning", "note")
_DIRECTIVE = re.compile("|".join(rf"^\s*{re.escape(d.prefix)}\s" for d in DIALECTS.values()), re.M)
# People keep the directives that they copied from as comments in their YAML.
_YAML_HEADING = re.compile(r"^(jobqueue|cluster|workload):", re.MULTILINE)
_JOBQUEUE_WORDS = {*DIALECTS, "moab", "oar", "htcondor", "cores", "memory", "queue", "walltime"}
_UNKNOWN = Node()
_KINDS = "a joinbench spec, a dask-jobqueue YAML file or a batch script"


def explain(
    path: Path | None,
    *,
    workers: int | None = None,
    section: str | None = None,
    node: Node = _UNKNOWN,
    data_bytes: int | None = None,
) -> Plan:
    """Without a file there is only a proposal, for the batch system that `section` names."""
    section = section and section.lower()
    plan = _of_file(path, workers, section, node) if path else Plan("proposal", section or "slurm")
    findings = dict.fromkeys(plan.findings)
    plan.findings = sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))
    if data_bytes:
        _need_jobqueue()
        from joinbench.advisor.proposals import propose

        if not path and plan.system not in DIALECTS:
            raise BadInput(f"--section: choose from {', '.join(DIALECTS)}.")
        system = str(plan.system) if plan.system in DIALECTS else "slurm"
        queue = next((setting.value for setting in plan.settings if setting.name == "queue"), None)
        plan.proposal = propose(system, survey(node, system), queue and str(queue), data_bytes)
    return plan


def _of_file(path: Path, workers: int | None, section: str | None, node: Node) -> Plan:
    content = read_small(path)
    text = text_of(content, "replace")
    is_script = text.lstrip().startswith("#!") or _DIRECTIVE.search(text) or path.suffix == ".sh"
    is_script = is_script and (text.startswith("#!") or not _YAML_HEADING.search(text))
    if is_script and "\0" in text:
        raise BadInput(f"{path} is not plain text. Save it as UTF-8.")
    if not text.strip():
        raise BadInput(f"{path} is empty. plan reads {_KINDS}.")
    given = {} if is_script else _mapping(content, path)
    if section and "jobqueue" not in given:
        raise BadInput(f"--section is for dask-jobqueue's YAML, and {path} has no `jobqueue:`.")
    if is_script:
        _need_jobqueue()
        from joinbench.advisor.scripts.plan import plan_script

        return plan_script(content, path.parent, workers, node)
    if "jobqueue" not in given or "cluster" in given:
        return _of_spec(given, path, workers, node)
    _need_jobqueue()
    from joinbench.advisor.jobqueue.plan import plan_yaml

    plan = plan_yaml(given, str(path), section, workers, node)
    if "\0" in text:
        plan.findings.append(error("encoding", "Dask cannot read UTF-16. Save the file as UTF-8."))
    return plan


def _of_spec(given: dict[str, Any], path: Path, workers: int | None, node: Node) -> Plan:
    from joinbench.advisor.specs import plan_spec

    if misplaced := sorted(_JOBQUEUE_WORDS.intersection(given)):
        raise BadInput(
            f"{path} has {', '.join(misplaced)} at the top, where Dask does not look. Settings go "
            "under `jobqueue:`, then the system's name, such as `slurm:`, each indented further."
        )
    if not given:
        raise BadInput(f"{path} is all comments. plan reads {_KINDS}.")
    if not {str(key).lower() for key in given} & set(Spec.model_fields):
        raise BadInput(f"{path} has no `jobqueue:` and no key of a spec. plan reads {_KINDS}.")
    cluster = given.get("cluster")
    if isinstance(cluster, dict) and str(cluster.get("provider")).lower() in DIALECTS:
        _need_jobqueue()
    return plan_spec(given, str(path), workers, node)


def _mapping(content: bytes, path: Path) -> dict[str, Any]:
    try:
        return read_mapping(content, path)
    except BadInput as cause:
        hint = "A batch script must be UTF-8 and start with #!, or it is read as YAML."
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        raise BadInput(str(cause) if is_yaml else f"{cause} {hint}") from None


def _need_jobqueue() -> None:
    if missing := missing_extra("plan", "hpc", "dask_jobqueue"):
        raise BadInput(*missing)
