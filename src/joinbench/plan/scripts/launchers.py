"""How many copies of a program a launcher such as srun starts, and what each of them sees."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod

from joinbench.plan.quantities import whole
from joinbench.plan.resources.request import Request


@dataclass(frozen=True)
class Placement:
    """None is what only the running script can tell."""

    copies: int | None = None
    nodes: int | None = None
    cores: int | None = None
    """That one copy may run on, and likewise its GPUs."""
    gpus: int | None = None


class _Options:
    def __init__(self, words: list[str]) -> None:
        self.text = " ".join(words)

    def has(self, flags: str) -> bool:
        return bool(re.search(rf"(?<!\S)(?:{flags})(?![a-zA-Z_-])", self.text))

    def number(self, flags: str, default: int | None = None) -> int | None:
        """None if it is given and is no number. A GPU's count may follow its model."""
        found = re.findall(rf"(?<!\S)(?:{flags})(?:[ =]|(?=[\d$]))(\S+)", self.text)
        return whole(found[-1].rpartition(":")[2]) if found else default

    @property
    def are_known(self) -> bool:
        """A variable that is no option's value may hold options, and a colon adds a program."""
        bare = re.sub(r"(?<!\S)-[\w-]+[ =]?[^\s-]\S*", "", self.text)
        return "$" not in bare and ":" not in self.text.split()


def alone(request: Request) -> Placement:
    """Of a command with no launcher."""
    return Placement(1, 1, request.held_cores, request.held_gpus)


def placement(launcher: str, words: list[str], request: Request) -> Placement:
    options = _Options(words)
    return LAUNCHERS[launcher](options, request) if options.are_known else Placement()


def times(*factors: int | None) -> int | None:
    """Their product, if all are known."""
    known = [factor for factor in factors if factor is not None]
    return prod(known) if len(known) == len(factors) else None


def _srun(options: _Options, request: Request) -> Placement:
    nodes, tasks = options.number("-N|--nodes", request.known_nodes), request.known_tasks
    if options.has("-w|--nodelist") and not options.has("-N|--nodes"):
        nodes = None
    if options.has("--ntasks-per-node"):
        tasks = times(nodes, options.number("--ntasks-per-node"))
    elif options.has("--ntasks-per-(gpu|socket)|--multi-prog"):
        tasks = None
    elif nodes != request.known_nodes and "ntasks" not in request.options:
        tasks = times(nodes, tasks and tasks // request.nodes)
    copies = options.number("-n|--ntasks", tasks)
    on_node = copies and nodes and ceil(copies / nodes)
    if per_task := request.options.get("cpus-per-task"):
        cores = whole(per_task.value)
    elif request.is_whole_node or not request.tasks:
        cores = request.held_cores if on_node == 1 else None
    else:
        cores = request.cores and request.cores // ceil(request.tasks / request.nodes)
    gpus = options.number("--gpus-per-node|--gres", request.held_gpus)
    if per_task := request.options.get("gpus-per-task"):
        gpus = whole(per_task.value.rpartition(":")[2])
    if options.has("-G|--gpus|--gpu-bind") or "gpu-bind" in request.options:
        gpus = 1 if copies and options.number("-G|--gpus") == 1 else None
    return Placement(
        copies,
        nodes and min(nodes, copies or nodes),
        options.number("-c|--cpus-per-task", cores),
        options.number("--gpus-per-task", gpus),
    )


def _mpirun(options: _Options, request: Request) -> Placement:
    slots, per_node = request.known_tasks, "--?(?:ppn|npernode|perhost)|-N"
    pattern = re.search(r"ppr:([^\s:]+):(\w+)", options.text)
    if options.has(per_node):
        slots = times(request.known_nodes, options.number(per_node))
    elif options.has("--?pernode"):
        slots = request.known_nodes
    elif pattern:
        slots = times(request.known_nodes, whole(pattern[1])) if pattern[2] == "node" else None
    elif options.has("--?npersocket|--use-hwthread-cpus") or "-nnodes" in request.options:
        slots = None
    hosts = "--?(?:hosts?|hostfile|machinefile|rankfile)|-[Hf]"
    if options.has(hosts) and not re.search("PBS_NODEFILE|LSB_DJOB_HOSTFILE", options.text):
        slots = None
    # Each MPI binds its ranks in a way of its own.
    cores = request.held_cores if options.has("--?bind-to[ =]none") else None
    return Placement(options.number("--?np?|-c", slots), None, cores, request.held_gpus)


def _jsrun(options: _Options, request: Request) -> Placement:
    """It starts tasks in resource sets, and by default makes as many sets as fit."""
    if options.has("-U|--use_resource|--erf_input|-f|--appfile"):
        return Placement()
    per_host = options.number("-r|--rs_per_host")
    sets = options.number("-n|--nrs", times(request.known_nodes, per_host))
    if options.has("(?:-n|--nrs)[ =]?ALL_HOSTS"):
        sets = request.known_nodes
    copies = options.number("-p|--np", times(sets, options.number("-a|--tasks_per_rs", 1)))
    nodes = ceil(sets / per_host) if sets and per_host else None
    gpus = request.held_gpus if options.has("(?:-g|--gpu_per_rs)[ =]?ALL_GPUS") else None
    return Placement(copies, nodes, None, gpus or options.number("-g|--gpu_per_rs"))


def _aprun(options: _Options, request: Request) -> Placement:
    cores = options.number("-d|--cpus-per-pe", 1)
    return Placement(options.number("-n|--pes", 1), None, cores, request.held_gpus)


def _ibrun(options: _Options, request: Request) -> Placement:
    return Placement(options.number("-np?", request.known_tasks), None, None, request.held_gpus)


LAUNCHERS: dict[str, Callable[[_Options, Request], Placement]] = {
    "srun": _srun,
    **dict.fromkeys(("mpirun", "mpiexec", "mpiexec.hydra", "orterun"), _mpirun),
    "jsrun": _jsrun,
    "aprun": _aprun,
    "ibrun": _ibrun,
    "ssh": lambda options, request: Placement(1),
    # plan does not read the options of these.
    **dict.fromkeys(
        ("blaunch", "lrun", "pbsdsh", "pbs_tmrsh", "qrsh", "pdsh", "clush", "flux", "parallel"),
        lambda options, request: Placement(),
    ),
}
