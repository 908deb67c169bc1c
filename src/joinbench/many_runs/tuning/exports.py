"""Tuned settings in the three forms that people use: a spec, Dask's configuration, and Python."""

from pathlib import Path
from textwrap import indent
from typing import Any

import yaml

from joinbench.advisor.rendering import CLASSES, call
from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.settings import job_settings
from joinbench.clusters.environment import KEEP_HEAP
from joinbench.clusters.local import LocalProvider
from joinbench.common.errors import BadInput
from joinbench.common.secrets import without_secrets
from joinbench.engines import FORCED_PLANS
from joinbench.spec import ClusterSpec, Spec

_MARK = "# Written by joinbench tune.\n"
FILES = ("spec.yaml", "dask.yaml", "cluster.py")


def check_folder(folder: Path) -> None:
    """Before hours are spent. Only files that an earlier search wrote are ever replaced."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / name for name in FILES if (folder / name).exists()]
        theirs = [path for path in paths if not path.read_bytes().startswith(_MARK.encode())]
    except OSError as error:
        raise BadInput(f"--output: cannot use {folder}: {error.strerror}.") from None
    if theirs:
        raise BadInput(
            f"--output: {theirs[0]} is not joinbench's to replace. Choose another folder."
        )


def write(spec: Spec, folder: Path) -> list[Path]:
    check_folder(folder)
    given = spec.model_dump(mode="json", exclude_defaults=True)
    texts = (_yaml(given), _yaml(dask_configuration(spec)), python(spec))
    for name, text in zip(FILES, texts, strict=True):
        (folder / name).write_text(_MARK + text, encoding="utf-8")
    return [folder / name for name in FILES]


def dask_configuration(spec: Spec) -> dict[str, Any]:
    """What Dask's configuration can hold of it. The rest are keywords, as `python` gives them."""
    settings: dict[str, Any] = {}
    if forced := _forced_plan(spec):
        settings["dataframe"] = {"shuffle": {"method": forced[0]}}
    if spec.cluster.allocator == "keep-heap":
        settings["distributed"] = {"nanny": {"pre-spawn-environ": KEEP_HEAP}}
    if spec.cluster.provider in SYSTEMS:
        keywords = _job_keywords(spec.cluster)
        dashed = {name.replace("_", "-"): value for name, value in keywords.items()}
        settings["jobqueue"] = {spec.cluster.provider: dashed}
    return settings


def python(spec: Spec) -> str:
    """A module with `start`, which gives a client, and for a join `join(left, right, on)`."""
    settings = {key: value for key, value in dask_configuration(spec).items() if key != "jobqueue"}
    work = f"\n\n{_join(spec)}" if spec.workload.kind == "join" else ""
    if not work and spec.workload.engines == ("radix",):
        work = "\n\nimport joinbench\n\njoinbench.accelerate()\n"
    return (
        "import dask\nfrom distributed import Client\n\n"
        f"dask.config.update(dask.config.config, {settings!r})\n\n\n"
        f"{_start(spec.cluster)}{work}"
    )


def _start(cluster: ClusterSpec) -> str:
    if cluster.provider in SYSTEMS:
        job = job_settings(cluster)
        name = CLASSES[cluster.provider]
        made = (
            call("dask_jobqueue", name, _job_keywords(cluster))
            + f"cluster.scale(jobs={job.jobs})\n"
        )
    elif cluster.provider == "local":
        local = LocalProvider(cluster)
        module, name = local.cluster_class().split(":")
        made = call(module, name, local.options())
    else:
        remark = "# Start the workers as spec.yaml says."
        return f"def start(address):\n    {remark}\n    return Client(address)\n"
    return f"def start():\n{indent(made, '    ')}    return Client(cluster)\n"


def _join(spec: Spec) -> str:
    workload, lines = spec.workload, [f"def join(left, right, on, how={spec.workload.how!r}):"]
    if workload.partitions:
        lines.append("    # Better still, read the tables in this many partitions.")
        lines += [
            f"    {side} = {side}.repartition(npartitions={workload.partitions})"
            for side in ("left", "right")
        ]
    if workload.engines == ("radix",):
        lines += [
            "    import joinbench\n",
            "    return joinbench.join(left, right, on=on, how=how)",
        ]
    else:
        forced = _forced_plan(spec)
        options = ", shuffle_method={!r}, broadcast={}".format(*forced) if forced else ""
        lines.append(f"    return left.merge(right, on=on, how=how{options})")
    return "\n".join(lines) + "\n"


def _forced_plan(spec: Spec) -> tuple[str, bool] | None:
    engines = spec.workload.engines or ()
    return FORCED_PLANS.get(engines[0]) if len(engines) == 1 else None


def _job_keywords(cluster: ClusterSpec) -> dict[str, Any]:
    """Any with a secret came from the user's own YAML, where Dask will find them again."""
    keywords = job_settings(cluster).keywords.items()
    return {key: value for key, value in keywords if without_secrets(str(value)) == str(value)}


def _yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
