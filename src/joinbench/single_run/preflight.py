"""Find every fault in a spec that can be found before anything starts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from joinbench.analysis.capacity import check_fit
from joinbench.clusters.base import Provider, get_provider
from joinbench.clusters.protection import protection_faults
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.engines import ENGINES, engines_for, entry_of
from joinbench.spec import ClusterSpec, Spec, WorkloadSpec
from joinbench.spec.batch import BATCH_PROVIDERS
from joinbench.spec.model import PriceSpec
from joinbench.spec.validation import validate
from joinbench.workloads import WORKLOADS, workload_of
from joinbench.workloads.base import Workload


@dataclass(frozen=True)
class Checked:
    spec: Spec
    workload: Workload


def check(
    given: Mapping[str, Any],
    earlier_faults: Sequence[str] = (),
    *,
    dry_run: bool = False,
    same_data: Checked | None = None,
) -> Checked:
    """Raise one `BadInput` that lists every fault, or give what is needed to run.

    Looking at a user's files is slow, and is spared by an earlier check of the `same_data`.
    """
    spec, refused = validate(given)
    provider = get_provider(spec.cluster.provider)(spec.cluster)
    workload = workload_of(spec.model_dump())
    faults = [*_workload_faults(workload, refused), *_engine_faults(workload, provider)]
    faults += [*_limit_faults(spec, workload), *_price_faults(spec.cluster.price, provider.device)]
    if "cluster.provider" not in refused:
        faults += _misplaced_sections(spec.cluster)
        if spec.cluster.packages and spec.cluster.provider != "local":
            faults.append(
                "cluster.packages: this is for a local cluster. Elsewhere, vary the image or the "
                "environment that the workers start from."
            )
        faults += protection_faults(provider) if provider.starts_workers else ()
        faults += provider.faults() + ([] if dry_run else provider.machine_faults())
    try:
        workload = workload.prepared(same_data.workload if same_data else None)
        for name in spec.workload.engines or ():
            if why := workload.refusal(name, None):
                faults.append(f"workload.engines: {name} {why}.")
        if not any(key.startswith(("workload", "cluster")) for key in refused):
            check_fit(workload.sized(provider.workers).footprint(), provider.capacity())
    except JoinbenchError as error:
        faults += error.args
    # A refused key was left out of `spec`, and must not be reported again as missing.
    faults = [fault for fault in faults if not any(_is_about(fault, key) for key in refused)]
    if earlier_faults or refused or faults:
        raise BadInput(*earlier_faults, *(f"{key}: {why}" for key, why in refused.items()), *faults)
    return Checked(spec, workload)


def _is_about(fault: str, key: str) -> bool:
    return fault.startswith((f"{key}:", f"{key}."))


def _workload_faults(workload: Workload, refused: Iterable[str]) -> Iterator[str]:
    unset, kind = WorkloadSpec().model_dump(), workload.kind
    stated = [key for key, value in workload.settings.items() if value not in (unset[key], None)]
    for key in stated:
        if key in WORKLOADS and key != kind:
            yield f"workload.{key}: this is for another kind. Set workload.kind to {key}."
        elif key not in ("kind", kind, *workload.shared_keys):
            yield f"workload.{key}: this is for joins. This kind's settings are workload.{kind}."
    changed = [key for key, value in workload.options.items() if value != unset[kind][key]]
    stated += [key.removeprefix("workload.") for key in refused if key.startswith("workload.")]
    yield from workload.faults([*stated, *(f"{kind}.{key}" for key in changed)])


def _engine_faults(workload: Workload, provider: Provider) -> Iterator[str]:
    names = workload.settings["engines"] or ()
    serving = dict.fromkeys([*workload.default_engines, *engines_for(workload.kind)])
    for name in names:
        if name not in serving:
            yield (
                f"workload.engines: {name} does not run the kind {workload.kind}. "
                f"Choose from {', '.join(serving)}."
            )
        elif provider.device != "auto" and (
            why := entry_of(name, workload.kind).refusal(provider.device)
        ):
            yield f"workload.engines: {name} {why}."
    opening = [name for name in names if ENGINES[name].opens_ports]
    if opening and provider.asked_security is not False:
        yield (
            f"workload.engines: {opening[0]} makes each worker listen for UCX on every interface, "
            "with no TLS. To accept that, set cluster.security to false."
        )
    if not opening and not provider.starts_workers and provider.asked_security is False:
        yield "cluster.security: this run opens no port on the running cluster. Leave it out."


def _limit_faults(spec: Spec, workload: Workload) -> Iterator[str]:
    if spec.limits.min_throughput and not workload.has_throughput:
        yield f"limits.min_throughput: the kind {workload.kind} has no throughput. Leave this out."
    for key in ("min_link_bandwidth", "max_link_latency"):
        if getattr(spec.limits, key) and not spec.warmup.enabled:
            yield f"limits.{key}: links are measured by the warm-up. Enable that."
    if spec.accept.soak and not spec.accept.enabled:
        yield "accept.soak: only an acceptance has a soak. Set accept.enabled, or leave this out."
    if spec.limits.max_spread and spec.repeats < 2:
        yield "limits.max_spread: one sample has no spread. Set repeats to 2 or more."
    if spec.limits.max_startup and spec.cluster.provider == "attach":
        yield "limits.max_startup: an attached cluster has started already. Leave this out."


def _price_faults(price: PriceSpec, device: str) -> Iterator[str]:
    if price.worker_hour is not None:
        return
    if price.gpu_hour is not None and device == "cpu":
        yield "cluster.price.gpu_hour: these workers use no GPU. Give cluster.price.worker_hour."
    elif price.gpu_hour is None and price != PriceSpec():
        yield "cluster.price.currency: there is no rate. Give worker_hour or gpu_hour beside it."


def _misplaced_sections(cluster: ClusterSpec) -> Iterator[str]:
    """Settings that the chosen provider would silently ignore."""
    remedy = f"not {cluster.provider}. Change cluster.provider, or leave this out."
    if cluster.jobqueue and cluster.provider not in BATCH_PROVIDERS:
        yield f"cluster.jobqueue: this is for {', '.join(BATCH_PROVIDERS)}, {remedy}"
    for provider in ("mpi", "kubernetes", "yarn"):
        section = getattr(cluster, provider)
        if section != type(section)() and cluster.provider != provider:
            yield f"cluster.{provider}: this is for {provider}, {remedy}"
