"""Findings about what a job asks for: its time, and whether any node can hold it."""

from collections.abc import Iterator

from joinbench.advisor.model import Finding, duration, error, note, size, warning
from joinbench.advisor.quantities import dask_seconds
from joinbench.advisor.resources.dialects import read_walltime, write_walltime
from joinbench.advisor.resources.nodes import Site
from joinbench.advisor.resources.request import Request
from joinbench.common.words import count

# Without a node's shape, anything beyond these is more likely a cluster's total than one machine.
_MOST_CORES, _RARE_CORES, _MOST_BYTES = 192, (224, 240, 256, 288, 384), 4 * 2**40
_PER_JOB = "Give one node's share, and ask for more nodes (in dask-jobqueue, scale(jobs=N))."


def check_walltime(request: Request, setting: str, written: str | None = None) -> Iterator[Finding]:
    """`written` is the text that YAML made the value from."""
    if not (option := request.given.get("walltime")):
        return
    system, title, text = request.system, request.dialect.title, option.value
    forms = f"{title} takes {request.dialect.time_forms}"
    time_s = read_walltime(system, text)
    if time_s is None:
        message = f"The walltime reaches {option} unchanged, and {forms}."
        yield error(setting, f"{message} Write '{_respelt(system, text)}'.")
    elif written and ":" in written and read_walltime(system, written) != time_s:
        yield warning(
            setting,
            f"YAML reads the unquoted walltime {written} as the number {text}, which "
            f"{title} takes as {duration(time_s)}. Write '{_respelt(system, written)}' "
            "in quotes.",
        )
    elif text.count(":") == 1 and system != "lsf" and "-" not in text:
        yield (warning if time_s < 600 else note)(
            setting,
            f"{title} reads the walltime {text} as minutes:seconds, so "
            f"{duration(time_s)}. For hours:minutes, write '{text}:00'.",
        )
    elif 0 < time_s < 60:
        yield warning(setting, f"The walltime {text} is {duration(time_s)}: {forms}.")
    elif text.isdigit() and system in ("slurm", "lsf") and time_s > 86400:
        yield note(setting, f"The walltime {text} is minutes, not seconds: {duration(time_s)}.")


def _respelt(system: str, text: str) -> str:
    """What `text` most likely means, as `system` wants it."""
    as_clock = read_walltime("pbs" if text.count(":") == 3 else "slurm", text)
    return write_walltime(system, as_clock or dask_seconds(text) or 3600)


def check_fit(request: Request, names: dict[str, str]) -> Iterator[Finding]:
    """`names` says what the user calls `cores`, `memory`, `gpus`, `queue` and so on."""
    site, queue = request.site, request.queue
    # With --clusters, the job goes to a Slurm that sinfo was not asked about.
    site = Site(site.given) if {"clusters", "cluster"} & set(request.options) else site
    queues = sorted({str(node.queue) for node in site.known})
    if queue and queues and not set(queue.split(",")) & set(queues):
        yield error(names["queue"], f"sinfo lists no partition {queue}, only {', '.join(queues)}.")
    nodes = site.nodes(queue)
    parts = (request.tasks or 1) if request.is_spread else 1
    cores = (request.cores or 1) // parts
    memory_bytes = (request.memory_bytes or 0) // (parts if request.is_memory_per_core else 1)
    most_cores = max((node.cores or 0 for node in nodes), default=0)
    most_bytes = max((node.memory_bytes or 0 for node in nodes), default=0)
    if cores > most_cores > 0:
        message = f"A job asks for {cores} cores on one node, and a node has {most_cores}."
        yield error(names["cores"], f"{message} {_PER_JOB}")
    elif not most_cores and cores > _MOST_CORES and cores not in _RARE_CORES:
        message = f"{cores:,} cores looks like a cluster's total, but is asked of each node."
        yield warning(names["cores"], f"{message} {_PER_JOB}")
    if memory_bytes > most_bytes > 0:
        message = f"A job asks for {size(memory_bytes)}, and a node has {size(most_bytes)}."
        yield error(names["memory"], f"{message} {_PER_JOB}")
    elif not most_bytes and memory_bytes > _MOST_BYTES:
        message = f"{size(memory_bytes)} looks like a cluster's total, but is asked of each node."
        yield warning(names["memory"], f"{message} {_PER_JOB}")
    gpus = [node.gpus for node in nodes if node.gpus is not None]
    is_total = parts > 1 and "gpus" in request.options
    if gpus and request.gpus and not is_total and request.gpus > max(gpus):
        message = f"A job asks for {count(request.gpus, 'GPU')}, and a node has {max(gpus)}."
        yield error(names["gpus"], f"{message} Ask for fewer, or choose another queue.")
    total = sum(node.count or 0 for node in nodes)
    if request.nodes > total > 0:
        message = f"The job asks for {request.nodes} nodes, and the partition has {total}."
        yield error(names["nodes"], f"{message} Ask for fewer.")
    limits_s = [node.most_s or 0 for node in nodes]
    # A quality of service may lift a partition's limit, so this is not certain.
    if limits_s and all(limits_s) and (request.walltime_s or 0) > max(limits_s):
        message = f"The walltime is above the partition's limit of {duration(max(limits_s))}"
        yield warning(names["walltime"], f"{message}, so the job may never start. Shorten it.")
