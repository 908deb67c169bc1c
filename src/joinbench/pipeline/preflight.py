"""Find every fault in a spec that can be found before anything starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from joinbench import workloads
from joinbench.analysis.capacity import check_array_fit, check_fit
from joinbench.clusters import get_provider
from joinbench.clusters.protection import protection_faults
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.engines import ENGINES
from joinbench.spec import Spec, WorkloadSpec
from joinbench.spec.batch import misplaced_sections
from joinbench.spec.model import DEFAULT_ROWS, PriceSpec
from joinbench.spec.validation import validate

if TYPE_CHECKING:
    from joinbench.clusters.base import Provider
    from joinbench.workloads.array.field import Field
    from joinbench.workloads.join.dataset import Dataset

MOST_CHUNKS = 100_000
_GENERATOR_KEYS = ("seed", "match_fraction", "skew", "key_type", "payload_columns")


@dataclass(frozen=True)
class Checked:
    spec: Spec
    files: "Dataset | None"
    """The user's tables, if the spec names any. Reading them is slow, so it is done once."""

    def dataset(self, workers: int) -> "Dataset":
        if self.files:
            return self.files
        workload = self.spec.workload
        options = workload.model_dump(include=workloads.options_of(workload.dataset))
        per_worker = workload.rows_per_worker
        rows = per_worker * workers if per_worker else workload.rows or DEFAULT_ROWS
        return workloads.generated(workload.dataset, **options | {"rows": rows})

    def field(self, workers: int) -> "Field":
        from joinbench.workloads.array.field import Field

        array = self.spec.workload.array
        size_bytes = array.size or array.chunk_size * array.chunks_per_worker * workers
        if (chunks := size_bytes // array.chunk_size) > MOST_CHUNKS:
            raise BadInput(
                f"workload.array: that makes {chunks:,} chunks, and the limit is {MOST_CHUNKS:,}. "
                "Use a larger chunk_size."
            )
        return Field.of_size(size_bytes, array.chunk_size, array.chunking)


def check(
    given: Mapping[str, Any],
    earlier_faults: Sequence[str] = (),
    *,
    dry_run: bool = False,
    files: "Dataset | None" = None,
) -> Checked:
    """Raise one `BadInput` that lists every fault, or give what is needed to run.

    `files` is from an earlier check of the same tables.
    """
    spec, refused = validate(given)
    provider = get_provider(spec.cluster.provider)(spec.cluster)
    faults = [*_workload_faults(spec.workload), *_engine_faults(spec, provider)]
    faults += [*_limit_faults(spec), *_price_faults(spec.cluster.price, provider.device)]
    if "cluster.provider" not in refused:
        faults += misplaced_sections(spec.cluster)
        faults += protection_faults(provider) if provider.starts_workers else ()
        faults += provider.faults() + ([] if dry_run else provider.machine_faults())
    try:
        checked = Checked(spec, files or _survey(spec.workload))
        if not any(key.startswith(("workload", "cluster")) for key in refused):
            faults += _data_faults(checked, provider)
    except JoinbenchError as error:
        faults += error.args
    # A refused key was left out of `spec`, and must not be reported again as missing.
    faults = [fault for fault in faults if not any(_is_about(fault, key) for key in refused)]
    if earlier_faults or refused or faults:
        raise BadInput(*earlier_faults, *(f"{key}: {why}" for key, why in refused.items()), *faults)
    return checked


def _data_faults(checked: Checked, provider: "Provider") -> list[str]:
    workload = checked.spec.workload
    if workload.kind == "array":
        field = checked.field(provider.workers or 1)
        if capacity := provider.capacity():
            check_array_fit(field, workload.array.operations, capacity)
        return []
    has_no_files = workload.dataset == "files" and not checked.files
    if has_no_files or (workload.rows_per_worker and not provider.workers):
        return []
    dataset = checked.dataset(provider.workers or 1)
    if capacity := provider.capacity():
        check_fit(dataset, workload.how, capacity)
    if dataset.nested_columns and "dask-p2p" in (workload.engines or ()):
        nested = ", ".join(dataset.nested_columns)
        return [f"workload.engines: dask-p2p cannot move lists, structs or maps, such as {nested}."]
    return []


def _is_about(fault: str, key: str) -> bool:
    return fault.startswith((f"{key}:", f"{key}."))


def _workload_faults(workload: WorkloadSpec) -> Iterator[str]:
    name, unset = workload.dataset, WorkloadSpec()
    if workload.kind == "array":
        for key, value in workload:
            if key not in ("kind", "array") and value not in (getattr(unset, key), None):
                yield f"workload.{key}: this is for joins. An array's settings are workload.array."
        array = workload.array
        if array.size and array.chunks_per_worker != unset.array.chunks_per_worker:
            yield "workload.array.chunks_per_worker: give either this or workload.array.size."
        if array.size and unset.array.chunk_size != array.chunk_size > array.size:
            yield "workload.array.chunk_size: that is more than workload.array.size. Lower it."
        return
    if workload.array != unset.array:
        yield "workload.array: this is for arrays. Set workload.kind to array."
    if name == "files":
        read = set[str]()
        for key, flag in (("left", "--left"), ("right", "--right"), ("keys", "--on")):
            if not workload.files.model_dump()[key]:
                yield f"workload.files.{key}: missing. Give it in the spec, or as {flag}."
        for key in ("rows", "rows_per_worker"):
            if getattr(workload, key):
                yield f"workload.{key}: files are joined whole. Leave this out."
    else:
        read = workloads.options_of(name)
        if workload.files != unset.files:
            yield f"workload.files: the dataset {name} is generated. Set workload.dataset to files."
        if workload.rows and workload.rows_per_worker:
            yield "workload.rows_per_worker: give either this or workload.rows."
    for key in _GENERATOR_KEYS:
        if key not in read and getattr(workload, key) != getattr(unset, key):
            yield f"workload.{key}: the dataset {name} has no such option."


def _engine_faults(spec: Spec, provider: "Provider") -> Iterator[str]:
    names = spec.workload.engines or ()
    for name in names:
        if provider.device != "auto" and (why := ENGINES[name].refusal(provider.device)):
            yield f"workload.engines: {name} {why}."
    opening = [name for name in names if ENGINES[name].opens_ports]
    if opening and provider.asked_security is not False:
        yield (
            f"workload.engines: {opening[0]} makes each worker listen for UCX on every interface, "
            "with no TLS. To accept that, set cluster.security to false."
        )
    if not opening and not provider.starts_workers and provider.asked_security is False:
        yield "cluster.security: this run opens no port on the running cluster. Leave it out."


def _limit_faults(spec: Spec) -> Iterator[str]:
    if spec.limits.min_link_bandwidth and not spec.warmup.enabled:
        yield "limits.min_link_bandwidth: links are measured by the warm-up. Enable that."
    if spec.limits.max_startup and spec.cluster.provider == "attach":
        yield "limits.max_startup: an attached cluster has started already. Leave this out."


def _price_faults(price: PriceSpec, device: str) -> Iterator[str]:
    if price.worker_hour is not None:
        return
    if price.gpu_hour is not None and device == "cpu":
        yield "cluster.price.gpu_hour: these workers use no GPU. Give cluster.price.worker_hour."
    elif price.gpu_hour is None and price != PriceSpec():
        yield "cluster.price.currency: there is no rate. Give worker_hour or gpu_hour beside it."


def _survey(workload: WorkloadSpec) -> "Dataset | None":
    files = workload.files
    if workload.dataset != "files" or not (files.left and files.right and files.columns):
        return None
    from joinbench.workloads.join.files.survey import survey

    return survey(files.left, files.right, files.columns, files.model_dump())
