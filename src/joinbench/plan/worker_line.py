"""The arguments of a worker's command line. They mean what Dask makes of them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import permutations

from distributed.cli.dask_worker import main as dask_worker
from distributed.deploy.utils import nprocesses_nthreads

from joinbench.plan.model import Finding, duration, error, warning
from joinbench.plan.quantities import dask_bytes, dask_seconds

_TAKES_VALUE = {
    flag: not getattr(option, "is_flag", False)
    for option in dask_worker.params
    for flag in (*option.opts, *option.secondary_opts)
    if flag.startswith("--")
}
_OPPOSITES = {
    flag: other
    for option in dask_worker.params
    if option.secondary_opts
    for flag, other in permutations((option.opts[0], option.secondary_opts[0]))
}
_DURATIONS = ("--lifetime", "--lifetime-stagger", "--death-timeout")
_GPU_ONLY = re.compile(r"--(rmm-|device-memory|(en|dis)able-)")


@dataclass(frozen=True)
class Workers:
    """What one command starts. None is what its arguments and its surroundings do not settle."""

    count: int | None
    threads: int | None
    limit_bytes: int | None


def flags_of(words: Sequence[str]) -> dict[str, str]:
    """Each flag's last value; a switch has an empty one."""
    return _parse(words)[0]


def strays(words: Sequence[str]) -> list[str]:
    """The words that are no flag, no flag's value, and not the scheduler's address."""
    flags, others = _parse(words)
    return others if "--scheduler-file" in flags else others[1:]


def _parse(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    flags, others, rest = dict[str, str](), [], list(words)
    while rest:
        flag, equals, value = (word := rest.pop(0)).partition("=")
        if not word.startswith("--"):
            others.append(word)
            continue
        if not equals and _TAKES_VALUE.get(flag, True) and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        flags.pop(_OPPOSITES.get(flag, flag), None)
        flags[flag] = value
    return flags, others


def workers_of(flags: dict[str, str], cores: int | None, memory_bytes: int | None) -> Workers:
    """As `dask worker` works them out, from the cores and memory that it sees."""
    asked, threads = flags.get("--nworkers", "1"), _integer(flags.get("--nthreads", "0"))
    count = _integer(asked)
    if asked == "auto":
        count, threads = nprocesses_nthreads(cores) if cores else (None, None)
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
    with suppress(ValueError):
        return int(text) if len(text) < 10 else None
    return None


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
        elif flag not in _TAKES_VALUE and not is_gpu and "--preload" not in flags:
            close = get_close_matches(flag, _TAKES_VALUE, n=1, cutoff=0.75)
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


def check_lifetime(flags: dict[str, str], setting: str, walltime_s: int) -> Iterator[Finding]:
    lifetime_s = dask_seconds(flags.get("--lifetime"))
    stagger_s = dask_seconds(flags.get("--lifetime-stagger")) or 0
    if lifetime_s and lifetime_s + stagger_s >= walltime_s > 0:
        late_s = lifetime_s + stagger_s - walltime_s
        stagger = f" and --lifetime-stagger {flags['--lifetime-stagger']}" if stagger_s else ""
        yield warning(
            setting,
            f"With a walltime of {duration(walltime_s)} and --lifetime {flags['--lifetime']}"
            f"{stagger}, the job is killed {f'{duration(late_s)} before' if late_s else 'just as'} "
            "its workers would retire, and their results are lost. Make the lifetime a few "
            "minutes shorter than the walltime.",
        )
