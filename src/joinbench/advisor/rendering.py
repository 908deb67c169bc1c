"""A cluster's settings as Python and as YAML, for the user to copy."""

from typing import Any

import yaml

CLASSES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "lsf": "LSFCluster",
    "sge": "SGECluster",
    "moab": "MoabCluster",
    "oar": "OARCluster",
    "htcondor": "HTCondorCluster",
}


def as_yaml(section: str, values: dict[str, Any]) -> str:
    return yaml.dump(
        {"jobqueue": {section: values}}, Dumper=_QuotingDumper, sort_keys=False, width=1000
    )


def as_python(section: str, values: dict[str, Any], jobs: int) -> str:
    # The keyword `name` is the cluster's, not the job's.
    keywords = {"job_name" if k == "name" else k.replace("-", "_"): v for k, v in values.items()}
    return f"{call('dask_jobqueue', CLASSES[section], keywords)}cluster.scale(jobs={jobs})\n"


def call(module: str, name: str, keywords: dict[str, Any]) -> str:
    lines = "".join(f"    {keyword}={value!r},\n" for keyword, value in keywords.items())
    return f"from {module} import {name}\n\ncluster = {name}(\n{lines})\n"


class _QuotingDumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> Any:
        node = super().represent_data(data)
        # 00:30:00 needs no quotes, but would as soon as someone changed it to 1:30:00.
        if isinstance(node, yaml.ScalarNode) and isinstance(data, str) and ":" in data:
            node.style = "'"
        return node
