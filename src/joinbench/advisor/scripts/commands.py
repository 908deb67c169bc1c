"""What a batch script's commands would start."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Literal

from joinbench.advisor.resources.request import Request
from joinbench.advisor.scripts.launchers import LAUNCHERS, TaskPlacement, alone, placement
from joinbench.advisor.scripts.statements import Statement, statements
from joinbench.common.files import text_of
from joinbench.common.secrets import sanitized

_MOST_PYTHON_BYTES = 2**20
Kind = Literal["dask-mpi", "worker", "gpu-worker", "python", "unread"]

_DEVICES = "CUDA_VISIBLE_DEVICES"
_PYTHON = re.compile(r"i?python[\d.]*")
_SCRIPT = re.compile(r"\.(ba)?sh$|^\./|\bdask[- ].*worker")
_ONLY_NAMES = re.compile(
    r"echo|printf|which|type|module|ml|pip|cp|cat|source|ls|chmod|rm|mv|mkdir|test|\[\[?|trap"
    r"|p?grep|pkill|killall|"
)
"""Commands that may name Python or Dask without running it. The last is `.`, as a path's name."""
_WRAPPERS = re.compile(
    r"time|env|nohup|exec|eval|command|nice|setsid|stdbuf|timeout|(ba)?sh|numactl|taskset"
    r"|conda|(micro)?mamba|uv|pixi|poetry|singularity|apptainer|shifter"
)
"""Commands that run another once."""


@dataclass(frozen=True)
class Command:
    line: int
    kind: Kind
    launcher: str | None
    placement: TaskPlacement
    arguments: list[str] = field(default_factory=list)
    """Of a worker or dask-mpi."""
    program: str = "Python"
    source: str | None = None
    """Of the Python that it runs, where that can be read."""
    runs_once: bool = True
    in_background: bool = False


def read_commands(script: str, request: Request, folder: Path) -> list[Command]:
    if re.match("#!.*python", script):
        return [Command(1, "python", None, alone(request), source=script)]
    found = []
    for statement in statements(script, _job_variables(request)):
        words = statement.words
        if words[0] == "cd" and words[1:] and "$" not in words[1]:
            folder /= words[1]
        elif command := _command(statement, request, folder):
            once, background = statement.runs_once, statement.in_background
            found.append(replace(command, runs_once=once, in_background=background))
    return found


def _job_variables(request: Request) -> dict[str, str]:
    tasks, nodes = request.known_tasks, request.known_nodes
    numbers = dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "PBS_NP", "NSLOTS"), tasks)
    numbers |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES", "PBS_NUM_NODES"), nodes)
    numbers |= dict.fromkeys(("SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN"), request.held_cores)
    numbers |= {
        "LSB_DJOB_NUMPROC": request.tasks and tasks,
        "SLURM_GPUS_ON_NODE": request.held_gpus,
    }
    variables = {name: str(number) for name, number in numbers.items() if number}
    for name in ("cpus-per-task", "ntasks-per-node"):
        if option := request.options.get(name):
            variables[f"SLURM_{name.upper().replace('-', '_')}"] = option.value
    if request.system == "slurm" and request.memory_bytes and "mem" in request.options:
        variables["SLURM_MEM_PER_NODE"] = str(request.memory_bytes // 2**20)
    return variables


def _command(statement: Statement, request: Request, folder: Path) -> Command | None:
    words = [part for word in statement.words for part in _unquoted(word)]
    names = [PurePosixPath(word).name for word in words]
    if _ONLY_NAMES.fullmatch(names[0]) or {"install", "activate", "create"} & set(names[1:2]):
        return None
    start = next((index for index in range(len(names)) if _kind(names[index:][:5])), len(names))
    kind = _kind(names[start:][:5]) if names[start:] else None
    if kind is None:
        start = next((at for at, word in enumerate(words) if _SCRIPT.search(word)), start)
    launcher, place = _placed(words[:start], statement.variables, request)
    if kind is None:
        is_script = start < len(words)
        is_run = names[0] in LAUNCHERS or _WRAPPERS.fullmatch(names[0]) or "/" in words[0]
        return Command(statement.line, "unread", launcher, place) if is_script and is_run else None
    arguments, fed = words[start:], statement.fed
    if kind != "python":
        # The program's name ends at the first word that says what it starts.
        end = next(
            at for at, name in enumerate(names[start:]) if re.search("worker|mpi|cuda.cli", name)
        )
        return Command(statement.line, kind, launcher, place, sanitized(arguments[end + 1 :]))
    path = next((word for word in arguments if word.endswith(".py")), None)
    if "-c" in arguments[1:3] and not path:
        fed = " ".join(arguments[arguments.index("-c") + 1 :])
    program = sanitized(PurePosixPath(path).name) if path else "Python"
    source = _read(folder / path) if path else fed
    return Command(statement.line, kind, launcher, place, [], program, source)


def _unquoted(word: str) -> list[str]:
    """A single command in quotes, as for ``bash -c`` or ssh, is read as its words."""
    name = PurePosixPath(word.partition(" ")[0]).name
    is_command = name in LAUNCHERS or name.startswith("dask") or _PYTHON.fullmatch(name)
    return word.split() if is_command and not re.search("[;&|\n]", word) else [word]


def _placed(
    words: list[str], variables: dict[str, str], request: Request
) -> tuple[str | None, TaskPlacement]:
    """`words` are those before the program."""
    names = [PurePosixPath(word).name for word in words]
    launchers = [name for name in names if name in LAUNCHERS]
    launcher, place = next(iter(launchers), None), TaskPlacement()
    is_plain = not names or _WRAPPERS.fullmatch(names[0]) or names[1:] == ["-m"]
    if launcher and len(launchers) == 1:
        at = names.index(launcher) + 1
        leading = takewhile(
            lambda word: not _WRAPPERS.fullmatch(PurePosixPath(word).name), words[at:]
        )
        place = placement(launcher, list(leading), request)
    elif is_plain and not launcher and "xargs" not in names:
        place = alone(request)
    if {"numactl", "taskset"} & set(names):
        place = replace(place, cores=None)
    chosen = [word.partition("=")[2] for word in words if word.startswith(f"{_DEVICES}=")]
    if devices := next(iter(chosen), variables.get(_DEVICES)):
        place = replace(place, gpus=None if "$" in devices else len(devices.split(",")))
    return launcher, place


def _kind(names: list[str]) -> Kind | None:
    text = re.sub(r"^i?python[\d.]*( -[uPO])* -m ", "", " ".join(names))
    if re.match(r"dask[-_]mpi\b", text):
        return "dask-mpi"
    if re.match(r"dask[- ]cuda[- ]worker\b|dask_cuda\.cli\b", text):
        return "gpu-worker"
    if re.match(r"dask[- ]worker\b|distributed\.cli\.dask_worker\b", text):
        return "worker"
    is_python = _PYTHON.fullmatch(names[0]) or names[0].endswith(".py")
    is_other = re.match(r"(pip|venv|dask|distributed\.cli\S+) |\S+ (-V|--version)\b", f"{text} ")
    return "python" if is_python and not is_other else None


def _read(path: Path) -> str | None:
    """Without its comments."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return re.sub(
                    r"(?m)^[ \t]*#.*", "", text_of(file.read(_MOST_PYTHON_BYTES), "replace")
                )
    return None
