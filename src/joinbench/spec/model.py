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
    """These apply to a cluster that joinbench starts. A GPU that shares the host's memory gets a
    pool of 1 GiB and no limit."""

    rmm_pool_size: Memory | None = None
    """The size at which each GPU's RMM pool starts. It is refused without RMM. Unset: 80% of the
    least free memory among the GPUs."""
    device_memory_limit: Memory | None = None
    """A worker that holds more spills results: to the host under dask-cuda, and otherwise to disk.
    A join's working memory does not count, so lower this if a join runs out. Unset: 80% of the
    smallest GPU."""


class UcxSpec(Section):
    """A key that is unset leaves the choice to UCX.

    On GPU workers, setting `nvlink` or `infiniband` to true turns the other off, unless it is true
    too. Setting one to false, with neither true, turns the other on.
    """

    infiniband: bool | None = None
    """If it is true, the run fails unless the links between nodes use it."""
    nvlink: bool | None = None
    """If it is true, the run fails unless the links within a node use it."""
    rdmacm: bool | None = None
    """Whether connections are made by RDMA's connection manager."""


class PriceSpec(Section):
    """A price gives a run's cost in money. Give either rate, or both if they add up."""

    worker_hour: Price | None = None
    """The price of one worker for an hour."""
    gpu_hour: Price | None = None
    """The price of one GPU for an hour."""
    currency: Label = "USD"
    """What the prices are in."""


class ClusterSpec(Section):
    provider: Annotated[str, one_of(PROVIDERS)] = "local"
    """What supplies the cluster."""
    address: Location | None = None
    """The scheduler to attach to. It implies the provider `attach`. For a `tls://` address, give
    the certificates in Dask's own configuration."""
    workers: Annotated[Count, Field(ge=1, le=10_000)] | None = None
    """Unset: one to each visible GPU, or else 2. When attaching, it is how many to wait for. A
    batch system rounds it up to whole jobs, of which there may be 1,000."""
    threads_per_worker: Annotated[Count, Field(ge=1, le=1024)] = 1
    """The threads of each worker."""
    memory_limit: Memory | None = None
    """The memory of each worker. Unset: an equal share of the machine, 4 GiB on Kubernetes, or 2
    GiB on a batch system or YARN. On those three, a GPU worker gets 16 GiB."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """With `auto`, the run says what it chose. On Kubernetes, YARN and batch systems, `auto` means
    GPUs only if other keys ask for them."""
    protocol: Literal["tcp", "ucx"] = "tcp"
    """`ucx` has no TLS, so it needs `security: false`."""
    interface: Label | None = None
    """The network interface to listen on, such as `ib0`. Unset: loopback for a local cluster, and
    otherwise the provider's choice."""
    security: bool | None = None
    """Whether Dask speaks TLS, with credentials made for the run. Unset: wherever others could
    connect. `false` accepts a cluster that is open to its network."""
    allocator: Literal["stock", "keep-heap"] = "stock"
    """`keep-heap` stops glibc from handing memory back. That saves page faults, but a worker that
    pauses may stay paused."""
    shared_memory: bool = True
    """Whether radix's workers on one machine pass rows through shared memory. Set it to `false` to
    measure the network."""
    packages: Requirements = ()
    """Requirements such as `dask==2026.7.1`, for a local cluster. pip installs them over a copy of
    this environment, within `deadlines.provision`. The copy is removed when the command ends.
    Workers need Dask 2026.7.1 or later."""
    gpu: GpuSpec = GpuSpec()
    ucx: UcxSpec = UcxSpec()
    kubernetes: KubernetesSpec = KubernetesSpec()
    jobqueue: JobqueueSpec = Field(default={})
    """dask-jobqueue's own keys, spelt with `-` or `_`. They replace those of your own jobqueue
    YAML, key by key. `job_script_prologue`, `python`, `worker_command` and `worker_extra_args` are
    code for a Bourne shell. All else stays text, but variables are expanded in the names of
    folders."""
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
    """Whether to open and time the links between workers first."""


class AcceptSpec(Section):
    enabled: bool = False
    """Whether to test every worker before the join, as `joinbench accept` does."""
    soak: Annotated[Seconds, Field(le=86400)] | None = None
    """For how long to repeat those tests. It implies `enabled`."""

    @classmethod
    def implied_by(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"enabled": True} if given.get("soak") else {}


_ADDED = {kind: section_of(WORKLOADS[kind].Options) for kind in WORKLOADS.added}
_KIND: Any = Literal[*WORKLOADS]
_DEFAULT_KIND = Field("join", description="A key under the name of another kind implies that kind.")
_Kinds: Any = create_model("_Kinds", __base__=Section, kind=(_KIND, _DEFAULT_KIND), **_ADDED)
"""The kind, and a section for each one that another package adds."""


class WorkloadSpec(_Kinds):  # type: ignore[misc]
    """Each kind but `join` has a section of its own. The other keys, except `engines`, are for
    joins."""

    array: ArraySpec = ArraySpec()
    tpch: TpchSpec = TpchSpec()
    custom: CustomSpec = CustomSpec()
    dataset: Annotated[str, one_of(DATASETS)] = "merge"
    """The tables to join. Giving `files` implies `files`."""
    rows: Rows | None = None
    """The rows of the larger table, over the whole cluster. Unset: 2,000,000."""
    rows_per_worker: Rows | None = None
    """In place of `rows`, for data that grows with the cluster."""
    files: FilesSpec = FilesSpec()
    how: Literal["inner", "left", "right", "outer"] = "inner"
    """The kind of join."""
    partitions: Annotated[Count, Field(ge=1, le=100_000)] | None = None
    """The partitions of each table. Unset: every thread gets the same number, each of at most a
    48th of a thread's memory, and 128 MiB on CPUs."""
    engines: Annotated[Names, Field(min_length=1), one_of(ENGINES)] | None = None
    """Unset, for a join: those of `dask-tasks`, `radix` and `dask` that the workers can run."""
    seed: Annotated[Count, Field(ge=0)] = 0
    """The seed of generated data."""
    match_fraction: Fraction = 0.3
    """For `merge`: the share of right rows that match a left row."""
    skew: Fraction = 0.0
    """For `merge`: the share of right rows that hold one key. `match_fraction` applies to the rest.
    """
    key_type: Literal["dense", "sparse", "string"] = "dense"
    """For `merge`. Sparse keys are spread over 64 bits."""
    payload_columns: Annotated[Count, Field(ge=0, le=256)] = 1
    """For `merge`: the int64 columns beside the key. They are nullable on a side that the join can
    leave empty."""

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
    """It includes a batch queue, starting Prefect, and replacing a lost worker."""
    warmup: Seconds = 600
    """For the link test."""
    generate: Seconds = 3600
    """For making the data, and again for working out the answer."""
    join: Seconds = 3600
    """For one sample and its check."""
    teardown: Seconds = 120
    """For removing the cluster."""


_WITH_UNITS = (
    *("min_throughput", "min_link_bandwidth", "min_disk_bandwidth"),
    *("min_memory", "max_startup", "max_link_latency"),
)


class Limits(Section):
    """A run that misses a limit exits 3, and names the node. A limit on a figure that was not
    measured is missed. Limits on links are judged even if the workers were starved of CPU."""

    min_throughput: BytesPerSecond | None = None
    """It is judged on the first engine or operation."""
    min_link_bandwidth: BytesPerSecond | None = None
    """It is judged on the slowest link of the link test."""
    min_gpus: Annotated[Count, Field(ge=1)] | None = None
    """The different GPUs that the workers used."""
    transport: Literal["tcp", "ucx", "rdma", "cuda_ipc"] | None = None
    """What must carry the data: `rdma` between nodes, and `cuda_ipc` within each."""
    max_startup: Seconds | None = None
    """The time until the last worker joins, less any time in a queue. An attached cluster has none.
    """
    min_workers: Annotated[Count, Field(ge=1)] | None = None
    """The workers that were there as the run began."""
    min_memory: Memory | None = None
    """All the workers' memory limits together, and no more than their nodes have."""
    min_cores: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The logical CPUs that the workers may run on, within their CPU quotas."""
    min_disk_bandwidth: BytesPerSecond | None = None
    """It is judged on the slowest node. One worker of each writes 512 MiB to its spill folder, or
    for 2 s, and waits for the device after every 32 MiB."""
    max_link_latency: Seconds | None = None
    """The time to ask for 8 bytes through Dask and get them, on the slowest link."""
    max_spread: Share | None = None
    """The standard deviation of the first engine's samples, as a share of their mean."""
    units: dict[str, str] = Field(default={})
    """The unit that each limit is shown in. It is filled in from how you wrote them."""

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
    """What the run is listed as. Unset: it follows from the kind of workload."""
    site: Label | None = None
    """Whose cluster this is, for shared results."""
    labels: Labels = Field(default={})
    """Up to 32 of your own, such as `{commit: 1a2b3c}`. They are stored and shown, and start no new
    series. A label's name has letters, digits, `_` and `-`."""
    track: bool = False
    """Whether the run joins a series, which `check` judges."""
    runner: Literal["cluster", "driver"] | None = None
    """Where Prefect's tasks run. `cluster` needs joinbench on the workers, and sends them the spec
    and Prefect's API key. Unset: `cluster` if joinbench started the workers and they can reach
    Prefect."""
    cluster: ClusterSpec = ClusterSpec()
    warmup: WarmupSpec = WarmupSpec()
    accept: AcceptSpec = AcceptSpec()
    workload: WorkloadSpec = WorkloadSpec()
    repeats: Annotated[Count, Field(ge=1, le=1000)] = 5
    """How many samples are taken of each engine."""
    deadlines: Deadlines = Deadlines()
    limits: Limits = Limits()
    vary: Annotated[
        dict[str, list[JsonValue]], BeforeValidator(lambda given: given or {}), no_secret()
    ] = Field(default={})
    """Dotted keys, each with the values that `sweep` is to try. `run` ignores them."""

    @classmethod
    def implied_by(cls, given: dict[str, Any]) -> dict[str, Any]:
        accept = given.get("accept")
        if isinstance(accept, dict) and (AcceptSpec.implied_by(accept) | accept).get("enabled"):
            return {"name": "acceptance"}
        workload = given.get("workload")
        keys = workload if isinstance(workload, dict) else getattr(workload, "__dict__", {})
        kind = str(WorkloadSpec.implied_by(keys)["kind"]).lower()
        return {"name": default_name(kind)} if kind in WORKLOADS else {}
