"""The description of a run: its keys (`model`), their units, and how YAML becomes one."""

from joinbench.spec.files import FilesSpec
from joinbench.spec.model import ClusterSpec, Spec, WorkloadSpec

__all__ = ["ClusterSpec", "FilesSpec", "Spec", "WorkloadSpec"]
