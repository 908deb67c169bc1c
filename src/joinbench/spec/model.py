"""Every key of a spec, with its type and default. Rules that span keys are in `preflight`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, create_model, model_validator

from joinbench.engines import ENGINES
from joinbench.spec.array import ArraySpec
from joinbench.spec.batch import JobqueueSpec, MpiSpec
from joinbench.spec.files import FilesSpec
from joinbench.spec.kubernetes import KubernetesSpec
from joinbench.spec.providers import PROVIDERS
from joinbench.spec.section import Section, section_of
from joinbench.spec.units import (
    BytesPerSecond,
    Count,
    Fraction,
    Label,
    Labels,
    Location,
    Memory,
    Names,
    Requirements,
    Seconds,
    Share,
    no_secret,
    one_of,
    unit_of,
)
from joinbench.spec.work import CustomSpec, TpchSpec
from joinbench.spec.yarn import YarnSpec
from joinbench.workloads import WORKLOADS, default_name
from joinbench.workloads.join import DATASETS, DEFAULT_HOW, DEFAULT_ROWS, FEWEST_ROWS

Rows = Annotated[Count, Field(ge=1, le=10**12)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class GpuSpec(Section):
    rmm_pool_size: Memory | None = None
    """Each GPU's memory pool. Unset: most of the GPU."""
    device_memory_limit: Memory | None = None
    """Each GPU spills to the host above this. Unset: dask-cuda's 80%."""


class UcxSpec(Section):
    """Unset leaves the choice to UCX."""

    infiniband: bool | None = None
    nvlink: bool | None = None
    rdmacm: bool | None = None


class PriceSpec(Section):
    """Give either rate, or both if they add up."""

    worker_hour: Price | None = None
    gpu_hour: Price | None = None
    currency: Label = "USD"


class ClusterSpec(Section):
    provider: Annotated[str, one_of(PROVIDERS)] = "local"
    address: Location | None = None
    """Of the scheduler to attach to."""
    workers: Annotated[Count, Field(ge=1, le=10_000)] | None = None
    """Unset: one to a visible GPU, else 2. When attaching, how many to wait for."""
    threads_per_worker: Annotated[Count, Field(ge=1, le=1024)] = 1
    memory_limit: Memory | None = None
    """Of each worker. Unset: an equal share of the machine."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    protocol: Literal["tcp", "ucx"] = "tcp"
    interface: Label | None = None
    """The network interface to listen on, such as ib0. Unset: loopback."""
    security: bool | None = None
    """TLS with throw-away credentials. Unset: wherever others could connect. False accepts a
    cluster that is open to its network, as one on UCX is."""
    allocator: Literal["stock", "keep-heap"] = "stock"
    shared_memory: bool = True
    """Whether radix's workers on one machine pass rows through it. False measures the wire."""
    packages: Requirements = ()
    """For a local cluster's own environment, such as dask==2026.7.1. All else is as it is here."""
    gpu: GpuSpec = GpuSpec()
    ucx: UcxSpec = UcxSpec()
    kubernetes: KubernetesSpec = KubernetesSpec()
    jobqueue: JobqueueSpec = Field(default={})
    """dask-jobqueue's own keys, for a batch system. They add to the user's jobqueue YAML."""
    mpi: MpiSpec = MpiSpec()
    yarn: YarnSpec = YarnSpec()
    price: PriceSpec = PriceSpec()

    @classmethod
    def implied_by(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"provider": "attach"} if given.get("address") else {}

    def states(self, key: str) -> bool:
        """Whether the user wrote this key. A stored spec has every key, and so does not tell."""
        is_stored = self.model_fields_set >= {"kubernetes", "jobqueue", "mpi", "yarn", "price"}
        return key in self.model_fields_set and not is_stored


class WarmupSpec(Section):
    enabled: bool = True


class AcceptSpec(Section):
    enabled: bool = False
    """Whether to test every worker before the join, as `joinbench accept` does."""
    soak: Annotated[Seconds, Field(le=86400)] | None = None
    """For how long to repeat those tests."""

    @classmethod
    def implied_by(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"enabled": True} if given.get("soak") else {}


_ADDED = {kind: section_of(WORKLOADS[kind].Options) for kind in WORKLOADS.added}
_KIND: Any = Literal[*WORKLOADS]
_Kinds: Any = create_model("_Kinds", __base__=Section, kind=(_KIND, "join"), **_ADDED)
"""The kind, and a section for each one that another package adds."""


class WorkloadSpec(_Kinds):  # type: ignore[misc]
    array: ArraySpec = ArraySpec()
    tpch: TpchSpec = TpchSpec()
    custom: CustomSpec = CustomSpec()
    """These three are each for their kind. All other keys here but `engines` are for joins."""
    dataset: Annotated[str, one_of(DATASETS)] = "merge"
    rows: Rows | None = None
    """Of the larger table, over the whole cluster. Unset: 2,000,000."""
    rows_per_worker: Rows | None = None
    files: FilesSpec = FilesSpec()
    how: Literal["inner", "left", "right", "outer"] = "inner"
    partitions: Annotated[Count, Field(ge=1, le=100_000)] | None = None
    """Of each table. Unset: chosen from its size and the workers."""
    engines: Annotated[Names, Field(min_length=1), one_of(ENGINES)] | None = None
    """Unset, for a join: those of dask-tasks, radix and dask that the workers can run."""
    seed: Annotated[Count, Field(ge=0)] = 0
    match_fraction: Fraction = 0.3
    """The share of right rows that match a left row."""
    skew: Fraction = 0.0
    """The share of right rows that hold one and the same key."""
    key_type: Literal["dense", "sparse", "string"] = "dense"
    payload_columns: Annotated[Count, Field(ge=0, le=256)] = 1

    @classmethod
    def implied_by(cls, given: dict[str, Any]) -> dict[str, Any]:
        files = given.get("files")
        has_files = isinstance(files, dict) and any(files.values())
        dataset = given.get("dataset", "files" if has_files else "merge")
        with_section = [kind for kind in WORKLOADS if given.get(kind) and "dataset" not in given]
        kind = given.get("kind", with_section[0] if with_section else "join")
        is_sized = kind != "join" or dataset == "files" or given.get("rows_per_worker") is not None
        rows = None if is_sized else FEWEST_ROWS.get(str(dataset), DEFAULT_ROWS)
        return {
            "kind": kind,
            "dataset": dataset,
            "rows": rows,
            "how": DEFAULT_HOW.get(str(dataset), "inner"),
        }


class Deadlines(Section):
    """How long each stage may take, retries included."""

    provision: Seconds = 300
    warmup: Seconds = 600
    generate: Seconds = 3600
    join: Seconds = 3600
    """For one sample and its check."""
    teardown: Seconds = 120


_WITH_UNITS = (
    *("min_throughput", "min_link_bandwidth", "min_disk_bandwidth"),
    *("min_memory", "max_startup", "max_link_latency"),
)


class Limits(Section):
    min_throughput: BytesPerSecond | None = None
    """Judged on the first engine."""
    min_link_bandwidth: BytesPerSecond | None = None
    """Of the slowest link in the link test."""
    min_gpus: Annotated[Count, Field(ge=1)] | None = None
    """Different GPUs that held data."""
    transport: Literal["tcp", "ucx", "rdma", "cuda_ipc"] | None = None
    """What must carry the data: `rdma` between nodes, and `cuda_ipc` within each."""
    max_startup: Seconds | None = None
    """Until all workers are there, less any time in a batch queue."""
    min_workers: Annotated[Count, Field(ge=1)] | None = None
    min_memory: Memory | None = None
    """Of all the workers together."""
    min_cores: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """That all the workers may use together, within their CPU quotas."""
    min_disk_bandwidth: BytesPerSecond | None = None
    """Of writing to the spill folder, on the slowest node."""
    max_link_latency: Seconds | None = None
    """Of the slowest link in the link test."""
    max_spread: Share | None = None
    """Of the samples of the first engine."""
    units: dict[str, str] = Field(default={})
    """By limit, the unit that it is shown in. It is filled in from how each was written."""

    @model_validator(mode="before")
    @classmethod
    def _keep_units(cls, given: Any) -> Any:
        """The figures are stored as bytes and seconds, and a stored spec may be read again."""
        if not isinstance(given, dict) or not isinstance(known := given.get("units") or {}, dict):
            return given
        units = {
            name: unit_of(value) if isinstance(value, str) else known.get(name)
            for name in _WITH_UNITS
            if (value := given.get(name)) is not None
        }
        return given | {"units": {name: unit for name, unit in units.items() if unit}}


class Spec(Section):
    name: Label = default_name("join")
    """Unset: it follows from the workload's kind."""
    site: Label | None = None
    """Whose cluster this is, for shared results."""
    labels: Labels = Field(default={})
    """Your own, such as a commit. They are stored and shown, and change nothing."""
    track: bool = False
    """Whether the run belongs to its series' history."""
    runner: Literal["cluster", "driver"] | None = None
    """Where Prefect's tasks run. Unset: on the cluster, if it is ours and can reach Prefect."""
    cluster: ClusterSpec = ClusterSpec()
    warmup: WarmupSpec = WarmupSpec()
    accept: AcceptSpec = AcceptSpec()
    workload: WorkloadSpec = WorkloadSpec()
    repeats: Annotated[Count, Field(ge=1, le=1000)] = 5
    deadlines: Deadlines = Deadlines()
    limits: Limits = Limits()
    vary: Annotated[
        dict[str, list[JsonValue]], BeforeValidator(lambda given: given or {}), no_secret()
    ] = Field(default={})
    """For `sweep`, and ignored by `run`: dotted keys, each with the values to try."""

    @classmethod
    def implied_by(cls, given: dict[str, Any]) -> dict[str, Any]:
        accept = given.get("accept")
        if isinstance(accept, dict) and (AcceptSpec.implied_by(accept) | accept).get("enabled"):
            return {"name": "acceptance"}
        workload = given.get("workload")
        keys = workload if isinstance(workload, dict) else getattr(workload, "__dict__", {})
        kind = str(WorkloadSpec.implied_by(keys)["kind"]).lower()
        return {"name": default_name(kind)} if kind in WORKLOADS else {}
