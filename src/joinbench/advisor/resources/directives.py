"""Find a batch script's directives, such as `#SBATCH -t 30`, and split them into options."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

from joinbench.advisor.model import Finding, error, note, warning
from joinbench.advisor.resources.dialects import DIALECTS
from joinbench.common.secrets import sanitized

_SBATCH_LETTERS = {
    "A": "account",
    "a": "array",
    "C": "constraint",
    "c": "cpus-per-task",
    "e": "error",
    "G": "gpus",
    "J": "job-name",
    "L": "licenses",
    "M": "clusters",
    "N": "nodes",
    "n": "ntasks",
    "o": "output",
    "p": "partition",
    "q": "qos",
    "t": "time",
}
_SBATCH_SWITCHES = """
    contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue overcommit
    oversubscribe parsable propagate quiet reboot requeue spread-job test-only use-min-nodes
    verbose wait
""".split()  # noqa: SIM905
_SBATCH_OPTIONS = """
    acctg-freq batch bb bbf begin chdir cluster cluster-constraint comment container core-spec
    cores-per-socket cpu-freq cpus-per-gpu deadline delay-boot dependency distribution exclude
    export export-file extra extra-node-info gid gpu-bind gpu-freq gpus-per-node gpus-per-socket
    gpus-per-task gres gres-flags hint input kill-on-invalid-dep mail-type mail-user mcs-label mem
    mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist power ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode prefer priority profile reservation
    signal sockets-per-node switches tasks-per-node thread-spec threads-per-core time-min tmp
    tres-per-task uid wait-all-nodes wckey wrap
""".split()  # noqa: SIM905
_SBATCH = [*_SBATCH_LETTERS.values(), *_SBATCH_SWITCHES, *_SBATCH_OPTIONS]
_MISTAKEN = {"memory": "mem", "walltime": "time", "queue": "partition", "cpus": "cpus-per-task"}


@dataclass(frozen=True)
class Option:
    name: str
    """sbatch's long name, a resource such as `ncpus`, or else the flag, such as `-q`."""
    value: str
    text: str
    """The directive as it was written."""
    line: int

    @property
    def flag(self) -> str:
        return f"--{self.name}" if self.text.startswith("#SBATCH") else self.name

    def __str__(self) -> str:
        return f"`{self.text}`"


def system_of(script: str) -> str | None:
    """Of a script with two systems' directives, the one that has more."""
    counts = {
        system: len(re.findall(rf"(?m)^[ \t]*{re.escape(dialect.prefix)}[ \t]+\S?-", script))
        for system, dialect in DIALECTS.items()
        if dialect.prefix in script
    }
    return max(counts, key=lambda system: counts[system], default=None)


def read_directives(system: str, script: str) -> Iterator[tuple[int, Option | Finding]]:
    """Each option or fault, with its line."""
    prefix, first_command = DIALECTS[system].prefix, 0
    for line, text in enumerate(script.split("\n"), 1):
        stripped = text.strip()
        if not re.match(rf"{re.escape(prefix)}(\s|-|$)", stripped):
            if stripped and not stripped.startswith("#"):
                first_command = first_command or line
            continue
        at = Option(prefix, "", sanitized(stripped), line)
        # Grid Engine alone reads the whole file.
        if first_command and system != "sge":
            why = f"follows the first command, on line {first_command}. Move it above that"
        elif not text.startswith(prefix) and system != "pbs":
            why = "is indented. Start it in the first column"
        else:
            yield from ((line, found) for found in _read(system, at))
            continue
        flag = re.split(r"[\s=]+", at.text)[:2][-1]
        yield line, warning(flag, f"{at} is ignored, because it {why}.")


def _read(system: str, at: Option) -> Iterator[Option | Finding]:
    try:
        words = shlex.split(at.text.removeprefix(at.name), comments=True)
    except ValueError:
        yield error(at.name, f"{at} has a quote that is not closed. Close it.")
        return
    if not words and at.text.count(at.name) > 1:
        yield warning(at.name, f"In {at}, the second {at.name} starts a comment. Leave it out.")
    elif system == "slurm" and words in (["hetjob"], ["packjob"]):
        yield replace(at, name="hetjob")
    elif words and not words[0].startswith("-"):
        yield error(at.name, f"{at} is refused: an option must start with a plain hyphen.")
    elif system == "slurm":
        yield from _sbatch_options(words, at)
    else:
        starts = [index for index, word in enumerate(words) if re.match("-[a-zA-Z]", word)]
        for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
            flag, value = words[start], " ".join(words[start + 1 : end])
            if re.fullmatch(r"-[nWM]\d.*|-l\w+=.*", flag):
                flag, value = flag[:2], flag[2:]
            yield from _resources(system, replace(at, name=flag, value=value))


def _sbatch_options(words: list[str], at: Option) -> Iterator[Option | Finding]:
    value = ""
    while words:
        word = words.pop(0)
        if word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            # sbatch takes any start of a name that fits only one option.
            fits = [typed] if typed in _SBATCH else [n for n in _SBATCH if n.startswith(typed)]
            if len(fits) != 1:
                yield _unknown(typed, fits, at)
                return
            name, is_whole = fits[0], bool(equals) or fits[0] in _SBATCH_SWITCHES
        elif word.startswith("-") and word[1:]:
            name, value = _SBATCH_LETTERS.get(word[1], word[1]), word[2:]
            is_whole = bool(value) or word[1] in "HkOQsvW"
        else:
            message = f"In {at}, {word} belongs to no option, which Slurm 22.05 and later refuse."
            # Sites have published working settings with a space after each comma of a list.
            severity = note if value.endswith(",") else error
            yield severity(at.name, f"{message} Remove the space before it, or quote the value.")
            return
        if not is_whole and not words:
            yield error(f"--{name}", f"sbatch refuses {at}: the option needs a value.")
            return
        if not is_whole:
            value = words.pop(0)
        if value == "=":
            yield error(f"--{name}", f"sbatch refuses {at}. Write no spaces around the =.")
            return
        yield replace(at, name="ntasks-per-node" if name == "tasks-per-node" else name, value=value)


def _unknown(typed: str, fits: list[str], at: Option) -> Finding:
    close = get_close_matches(typed.lower().replace("_", "-"), _SBATCH, n=1, cutoff=0.85)
    if meant := _MISTAKEN.get(typed) or next(iter(close or fits), None):
        return error(f"--{typed}", f"sbatch refuses {at}. Did you mean --{meant}?")
    return note(f"--{typed}", f"plan does not know {at}. Check it with sbatch --test-only.")


def _resources(system: str, option: Option) -> Iterator[Option]:
    """One option for each resource in a list."""
    if option.name == "-l" and system != "lsf":
        for item in filter(None, re.split(r"[,\s]+", option.value)):
            name, _, value = item.partition("=")
            yield replace(option, name=name, value=value)
    elif option.name == "-R" and system == "lsf":
        for section, inside in re.findall(r"(span|rusage)\[([^]]*)]", option.value):
            for name, value in re.findall(r"(\w+) *= *([^,:\s]+)", inside):
                yield replace(option, name=f"{section}[{name}]", value=value)
    else:
        yield option
