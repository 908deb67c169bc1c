"""A worker's options: what Dask makes of them, and findings about them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import PurePosixPath

import psutil
from distributed.cli.dask_worker import main as dask_worker

from joinbench.advisor.model import Finding, duration, error, note, size, warning
from joinbench.advisor.quantities import dask_bytes, dask_seconds
from joinbench.internals.distributed import usual_layout

MEMORY_SLACK = 1.08
"""A GiB is 7% more than a GB, and people write either for both."""
_OPTIONS = {
    flag: option
    for option in dask_worker.params
    for flag in (*option.opts, *option.secondary_opts)
    if flag.startswith("--")
}
_DURATIONS = ("--lifetime", "--lifetime-stagger", "--death-timeout")
_GPU_ONLY = re.compile(r"--(rmm-|device-memory|(en|dis)able-)")
_LEAST_WORKER_BYTES = 200 * 2**20
# /scratch is a node's own disk at some sites and shared at others, so only its mount can tell.
_SHARED = re.compile(
    r"~|\$\{?(HOME|PWD|[CP]?SCRATCH|WORK|PROJECT|SLURM_SUBMIT_DIR|PBS_O_WORKDIR|LS_SUBCWD)\b"
    r"|/(home|users|nfs|afs|glade|global|projects?|work)(/|$)|.*/(lustre|gpfs|beegfs|cephfs|panfs)"
    r"|[^/$`]"
)
_NETWORK_TYPES = re.compile("nfs|lustre|gpfs|beegfs|ceph|panfs|cifs|weka|gluster")


@dataclass(frozen=True)
class Workers:
    """What one command starts. None is what its arguments and its surroundings do not settle."""

    count: int | None = None
    threads: int | None = None
    limit_bytes: int | None = None


def parse_options(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Each flag's last value, which is empty for a switch; and the words that belong to nothing."""
    flags, others, rest = dict[str, str](), [], list(words)
    while rest:
        flag, equals, value = (word := rest.pop(0)).partition("=")
        if not word.startswith("--"):
            others.append(word)
            continue
        option = _OPTIONS.get(flag)
        if option and getattr(option, "is_flag", False):
            # Of --nanny and --no-nanny, the later counts.
            flags = {name: given for name, given in flags.items() if _OPTIONS.get(name) != option}
        elif not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        flags.pop(flag, None)
        flags[flag] = value
    # The first word is the scheduler's address, unless a file gives that.
    return flags, others if "--scheduler-file" in flags else others[1:]


def workers_of(flags: dict[str, str], cores: int | None, memory_bytes: int | None) -> Workers:
    """As `dask worker` works them out, from the cores and memory that it sees."""
    asked, threads = flags.get("--nworkers", "1"), _integer(flags.get("--nthreads", "0"))
    count = _integer(asked)
    if asked == "auto":
        count, threads = usual_layout(cores) if cores else (None, None)
    elif count and count < 0:
        count = max(cores + 1 + count, 0) if cores else None
    if threads == 0:
        threads = (cores // count or cores) if cores and count else None
    threads = threads if threads and threads > 0 else None
    share = min(threads / cores, 1) if threads and cores else None
    return Workers(count, threads, _limit_bytes(flags, share, memory_bytes))


def gpu_workers_of(flags: dict[str, str], gpus: int | None, memory_bytes: int | None) -> Workers:
    """As `dask cuda worker` works them out."""
    threads = max(_integer(flags.get("--nthreads", "1")) or 0, 0) or None
    return Workers(gpus, threads, _limit_bytes(flags, 1 / gpus if gpus else None, memory_bytes))


def _limit_bytes(
    flags: dict[str, str], auto_share: float | None, memory_bytes: int | None
) -> int | None:
    """A number up to 1 is a share of all the memory, and 0 is no limit."""
    limit = flags.get("--memory-limit", "auto")
    number = auto_share if limit == "auto" else dask_bytes(limit)
    with suppress(ValueError):
        number = float(limit) if 0 <= float(limit) <= 1 else number
    if number and number <= 1:
        return int(number * memory_bytes) if memory_bytes else None
    return int(number) if number else None


def _integer(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,9}", text.strip()) else None


def check_flags(flags: dict[str, str], setting: str, *, is_gpu: bool) -> Iterator[Finding]:
    if flags.get("--nworkers") == "auto" and "--nthreads" in flags and not is_gpu:
        message = f"--nworkers auto overrides --nthreads {flags['--nthreads']}: Dask chooses both"
        yield warning(setting, f"{message} from the cores. Give --nworkers a number.")
    for flag, value in flags.items():
        if flag == "--nprocs":
            yield error(setting, "Workers refuse --nprocs, which is now --nworkers.")
        elif flag == "--nworkers" and is_gpu:
            yield error(setting, "GPU workers refuse --nworkers: there is one to each GPU.")
        # A preload may add options of its own, and dask-cuda need not be installed here.
        elif flag not in _OPTIONS and not is_gpu and "--preload" not in flags:
            close = get_close_matches(flag, _OPTIONS, n=1, cutoff=0.75)
            advice = f"Did you mean {close[0]}?" if close else "See dask worker --help."
            advice = "It is for GPU workers (dask_cuda.cli)." if _GPU_ONLY.match(flag) else advice
            yield error(setting, f"Each worker exits at once on the option {flag}. {advice}")
        elif "$" not in value and (example := _example_if_refused(flag, value, is_gpu)):
            yield error(setting, f"Workers refuse {flag} {value}. Write it as {flag} {example}.")


def _example_if_refused(flag: str, value: str, is_gpu: bool) -> str | None:
    if flag in _DURATIONS and dask_seconds(value) is None:
        return "55m"
    if flag == "--nthreads" and ((threads := _integer(value)) is None or threads < is_gpu):
        return "4"
    if flag == "--nworkers" and value != "auto" and not _integer(value):
        return "4"
    if flag == "--memory-limit" and value != "auto" and dask_bytes(value) is None:
        return "4GB"
    return None


def check_lifetime(
    flags: dict[str, str], setting: str, walltime_s: int | None
) -> Iterator[Finding]:
    lifetime_s = dask_seconds(flags.get("--lifetime"))
    stagger_s = dask_seconds(flags.get("--lifetime-stagger")) or 0
    if lifetime_s and walltime_s and lifetime_s + stagger_s >= walltime_s:
        late_s = lifetime_s + stagger_s - walltime_s
        stagger = f" and --lifetime-stagger {flags['--lifetime-stagger']}" if stagger_s else ""
        yield warning(
            setting,
            f"With a walltime of {duration(walltime_s)} and --lifetime {flags['--lifetime']}"
            f"{stagger}, the job is killed {f'{duration(late_s)} before' if late_s else 'just as'} "
            "its workers would retire, and their results are lost. Make the lifetime a few "
            "minutes shorter than the walltime.",
        )


def check_worker_memory(each_bytes: int | None, setting: str, units: str) -> Iterator[Finding]:
    if each_bytes and each_bytes < _LEAST_WORKER_BYTES:
        yield (error if each_bytes < 2**24 else warning)(
            setting,
            f"Each worker gets {size(each_bytes)}, and an idle one takes about 100 MiB. {units}",
        )


def check_spilling(directory: str | None, setting: str) -> Iterator[Finding]:
    if not directory:
        return
    directory = directory.replace('"', "").strip("'")
    remedy = "Name a disk in the node, such as $TMPDIR."
    if directory.startswith("/dev/shm"):
        yield note(setting, f"{directory} is memory, so spilling to it frees none. {remedy}")
    elif (kind := _network_type(directory)) or _SHARED.match(directory):
        verdict = f"is on {kind}" if kind else "is most likely a shared file system"
        yield warning(
            setting,
            f"Workers spill to {directory}, which {verdict}. That is slow, for them and for "
            f"everyone else on it. {remedy}",
        )


def _network_type(directory: str) -> str | None:
    """A variable may mean something else in a job, so the path is taken only up to the first."""
    if not directory.startswith("/"):
        return None
    path = PurePosixPath(os.path.realpath(directory.partition("$")[0]))
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    is_shared = nearest and nearest.mountpoint != "/" and _NETWORK_TYPES.search(nearest.fstype)
    return nearest.fstype if nearest and is_shared else None
