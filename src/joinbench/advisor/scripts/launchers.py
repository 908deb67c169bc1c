"""How many copies of a program a launcher such as srun starts, and what each of them sees."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod

from joinbench.advisor.quantities import whole
from joinbench.advisor.resources.dialects import read_size
from joinbench.advisor.resources.request import Request


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What a launcher's own options ask of the job. None is not asked for, or is not known."""

    tasks: int | None = None
    nodes: int | None = None
    tasks_on_node: int | None = None
    cores_each: int | None = None
    """Of a task, as are the others that end so."""
    bytes_each: int | None = None
    bytes_on_node: int | None = None
    gpus_each: int | None = None
    gpus_on_node: int | None = None
    gpus_in_all: int | None = None
    takes_slots: bool = True
    """Whether each task needs one of those that the job asked for, and not only its cores."""
    may_share_cores: bool = False
    is_enforced: bool = True
    """Whether the launcher is sure to refuse more tasks than there are cores."""


@dataclass(frozen=True)
class TaskPlacement:
    """None is what only the running script can tell."""

    copies: int | None = None
    nodes: int | None = None
    cores: int | None = None
    """That one copy may run on, and likewise its GPUs."""
    gpus: int | None = None
    demand: Demand = Demand()


class _Options:
    def __init__(self, words: list[str]) -> None:
        self.text = " ".join(words)

    def has(self, flags: str) -> bool:
        return bool(re.search(rf"(?<!\S)(?:{flags})(?![a-zA-Z_-])", self.text))

    def value(self, flags: str) -> str | None:
        found = re.findall(rf"(?<!\S)(?:{flags})(?:[ =]|(?=[\d$]))(\S+)", self.text)
        return found[-1] if found else None

    def number(self, flags: str, default: int | None = None) -> int | None:
        """None if it is given and is no number. A GPU's count may follow its model."""
        value = self.value(flags)
        return whole(value.rpartition(":")[2]) if value else default

    def size_bytes(self, flags: str) -> int | None:
        """Each launcher takes a bare number as MB, as Slurm does."""
        return read_size("slurm", self.value(flags) or "", "m")

    @property
    def are_known(self) -> bool:
        """A variable that is no option's value may hold options, and a colon adds a program."""
        bare = re.sub(r"(?<!\S)-[\w-]+[ =]?[^\s-]\S*", "", self.text)
        return "$" not in bare and ":" not in self.text.split()


def alone(request: Request) -> TaskPlacement:
    """Of a command with no launcher."""
    return TaskPlacement(1, 1, request.held_cores, request.held_gpus)


def placement(launcher: str, words: list[str], request: Request) -> TaskPlacement:
    options = _Options(words)
    return LAUNCHERS[launcher](options, request) if options.are_known else TaskPlacement()


def times(*factors: int | None) -> int | None:
    """Their product, if all are known."""
    known = [factor for factor in factors if factor is not None]
    return prod(known) if len(known) == len(factors) else None


def _srun(options: _Options, request: Request) -> TaskPlacement:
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
    return TaskPlacement(
        copies,
        nodes and min(nodes, copies or nodes),
        options.number("-c|--cpus-per-task", cores),
        options.number("--gpus-per-task", gpus),
        _srun_demand(options, request, copies),
    )


def _srun_demand(options: _Options, request: Request, tasks: int | None) -> Demand:
    gres = re.search(r"(?:^|,)(?:gres[:/])?(gpu\b[^,]*)", options.value("--gres") or "")
    gpus_on_node = options.number("--gpus-per-node")
    if gres and "$" not in gres[1]:
        gpus_on_node = whole(gres[1].rpartition(":")[2]) if gres[1][-1].isdigit() else 1
    gpus_each, cores = options.number("--gpus-per-task"), options.number("-c|--cpus-per-task")
    per_cpu, per_gpu = options.size_bytes("--mem-per-cpu"), options.size_bytes("--mem-per-gpu")
    job_cores = request.options.get("cpus-per-task")
    cores_given = cores or (job_cores and whole(job_cores.value)) or 1
    least_nodes = (options.value("-N|--nodes") or "").partition("-")[0]
    return Demand(
        tasks=tasks,
        nodes=whole(least_nodes),
        # Beside --ntasks, it is only the most that a node may have.
        tasks_on_node=None if options.has("-n|--ntasks") else options.number("--ntasks-per-node"),
        cores_each=cores or times(gpus_each, options.number("--cpus-per-gpu")),
        bytes_each=times(per_cpu, cores_given) or times(per_gpu, gpus_each),
        bytes_on_node=options.size_bytes("--mem") or times(per_gpu, gpus_on_node),
        gpus_each=gpus_each,
        gpus_on_node=gpus_on_node,
        gpus_in_all=options.number("-G|--gpus"),
        # Some releases of Slurm give each task the job's --cpus-per-task, and others one core.
        takes_slots=not options.has("-c|--cpus-per-task"),
        may_share_cores=options.has("-O|--overcommit") or "overcommit" in request.options,
    )


def _nodes_for(tasks: int | None, on_node: int | None) -> int | None:
    return ceil(tasks / on_node) if tasks and on_node else None


def _mpirun(options: _Options, request: Request) -> TaskPlacement:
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
    ranks = options.number("--?np?|-c", slots)
    on_node = whole(pattern[1]) if pattern and pattern[2] == "node" else options.number(per_node)
    bound = re.search(r"(?i):pe=(\d{1,9})", options.text)
    demand = Demand(
        tasks=ranks,
        # Hydra's -ppn starts again at the first node when it runs out of them.
        nodes=None if options.has("--?(?:ppn|perhost)") else _nodes_for(ranks, on_node),
        cores_each=int(bound[1]) if bound else options.number("--?cpus-per-(?:proc|rank)|--depth"),
        # Ranks by the node, or on hosts that are named, are not held to the job's slots.
        takes_slots=not (on_node or options.has(hosts)),
        may_share_cores=bool(re.search(r"(?i)(?<!no)oversubscribe|use-hwthread", options.text)),
        is_enforced=False,
    )
    return TaskPlacement(ranks, None, cores, request.held_gpus, demand)


def _jsrun(options: _Options, request: Request) -> TaskPlacement:
    """It starts tasks in resource sets, and by default makes as many sets as fit."""
    if options.has("-U|--use_resource|--erf_input|-f|--appfile"):
        return TaskPlacement()
    per_host = options.number("-r|--rs_per_host")
    sets = options.number("-n|--nrs", times(request.known_nodes, per_host))
    if options.has("(?:-n|--nrs)[ =]?ALL_HOSTS"):
        sets = request.known_nodes
    copies = options.number("-p|--np", times(sets, options.number("-a|--tasks_per_rs", 1)))
    nodes = _nodes_for(sets, per_host)
    gpus = request.held_gpus if options.has("(?:-g|--gpu_per_rs)[ =]?ALL_GPUS") else None
    demand = Demand(
        tasks=sets,
        nodes=nodes,
        tasks_on_node=per_host,
        cores_each=options.number("-c|--cpu_per_rs"),
        bytes_each=options.size_bytes("-m|--memory_per_rs"),
        gpus_each=options.number("-g|--gpu_per_rs"),
        takes_slots=False,
    )
    return TaskPlacement(copies, nodes, None, gpus or demand.gpus_each, demand)


def _aprun(options: _Options, request: Request) -> TaskPlacement:
    tasks, cores = options.number("-n|--pes", 1), options.number("-d|--cpus-per-pe", 1)
    demand = Demand(
        tasks=tasks,
        nodes=_nodes_for(tasks, options.number("-N|--pes-per-node")),
        cores_each=cores,
        bytes_each=options.size_bytes("-m|--memory-per-pe"),
        takes_slots=False,
    )
    return TaskPlacement(tasks, None, cores, request.held_gpus, demand)


def _ibrun(options: _Options, request: Request) -> TaskPlacement:
    tasks = options.number("-np?", request.known_tasks)
    return TaskPlacement(tasks, None, None, request.held_gpus, Demand(tasks=tasks))


LAUNCHERS: dict[str, Callable[[_Options, Request], TaskPlacement]] = {
    "srun": _srun,
    **dict.fromkeys(("mpirun", "mpiexec", "mpiexec.hydra", "orterun"), _mpirun),
    "jsrun": _jsrun,
    "aprun": _aprun,
    "ibrun": _ibrun,
    "ssh": lambda options, request: TaskPlacement(1),
    # plan does not read the options of these.
    **dict.fromkeys(
        ("blaunch", "lrun", "pbsdsh", "pbs_tmrsh", "qrsh", "pdsh", "clush", "flux", "parallel"),
        lambda options, request: TaskPlacement(),
    ),
}
