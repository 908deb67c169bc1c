"""Two tables, joined: the user's own files, or one of these generated datasets."""

from dataclasses import fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from joinbench.workloads.join.dataset import Generated

GENERATED = {
    "merge": "joinbench.workloads.join.merge:Merge",
    "blog": "joinbench.workloads.join.blog:Blog",
    "h2o-1": "joinbench.workloads.join.h2o:Small",
    "h2o-2": "joinbench.workloads.join.h2o:Medium",
    "h2o-3": "joinbench.workloads.join.h2o:Medium",
    "h2o-4": "joinbench.workloads.join.h2o:MediumOnText",
    "h2o-5": "joinbench.workloads.join.h2o:Big",
}
DATASETS = (*GENERATED, "files")
DEFAULT_ROWS = 2_000_000
DEFAULT_HOW = {"h2o-3": "left"}
"""Where it is not an inner join."""
FEWEST_ROWS = {name: 10**7 for name in GENERATED if name.startswith("h2o-")}


def options_of(name: str) -> set[str]:
    """The keys of a spec's `workload` that this generated dataset reads."""
    return {field.name for field in fields(resolve_name(GENERATED[name])) if field.init}


def generated(name: str, **options: Any) -> "Generated":
    dataset: Generated = resolve_name(GENERATED[name])(**options)
    return dataset
