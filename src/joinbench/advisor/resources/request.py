"""What a script's directives ask for, in the same words for every batch system."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil

from joinbench.advisor.model import Finding, error, note, warning
from joinbench.advisor.quantities import whole
from joinbench.advisor.resources.dialects import DIALECTS, DirectiveSyntax, read_size, read_walltime
from joinbench.advisor.resources.directives import Option, read_directives
from joinbench.advisor.resources.nodes import Node, Site
from joinbench.clusters.batch import sge
from joinbench.common.words import count

_INDEXES = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::0*([1-9]\d{0,8}))?)?")
_SGE_ONE_NODE = r"\S*(smp|shm|shared|omp\b|openmp|thread|serial|local)"
"""How sites name the parallel environments that keep all slots on one node."""
_UNREAD = {
    "hetjob": ("nodes", "tasks", "cores", "memory", "gpus"),
    **dict.fromkeys(("ntasks-per-gpu", "ntasks-per-socket"), ("tasks", "cores")),
    "tres-per-task": ("cores", "gpus"),
    "gpus-per-socket": ("gpus",),
    "nodefile": ("nodes",),
}
"""Options that plan does not follow, with what they bear on."""


@dataclass
class Request:
    """None is left to the site's defaults. Cores, memory and GPUs are a node's."""

    system: str
    site: Site
    nodes: int = 1
    tasks: int | None = None
    """Over all nodes."""
    cores: int | None = None
    memory_bytes: int | None = None
    """0 is all of the node."""
    gpus: int | None = 0
    """None if the script does not settle how many."""
    options: dict[str, Option] = field(default_factory=dict)
    """The last of each name."""
    given: dict[str, Option] = field(default_factory=dict)
    """The option behind `nodes`, `cores`, `memory`, `gpus`, `walltime`, `queue` and so on."""
    faults: list[tuple[int, Finding]] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)
    """Those of the meanings in `given` whose figures here cannot be relied on, GPUs aside."""
    array_jobs: int = 1
    """How many copies of the whole job run at once."""

    @property
    def dialect(self) -> DirectiveSyntax:
        return DIALECTS[self.system]

    @property
    def queue(self) -> str | None:
        return self.given["queue"].value if "queue" in self.given else None

    @property
    def node(self) -> Node:
        """The smallest that the job may get."""
        return min(self.site.nodes(self.queue), key=lambda node: node.cores or 0, default=Node())

    @property
    def walltime_s(self) -> int | None:
        option = self.given.get("walltime")
        return (read_walltime(self.system, option.value) or None) if option else None

    @property
    def is_memory_per_core(self) -> bool:
        return any(name in self.options for name in self.dialect.memory.get("core", "").split())

    @property
    def known_nodes(self) -> int | None:
        is_open = self.is_spread and (self.tasks or 1) > 1
        if self.system == "sge" and (self.tasks or 1) > 1:
            is_open = not re.match(_SGE_ONE_NODE, self.given["cores"].value)
        return None if is_open or "nodes" in self.unknown else self.nodes

    @property
    def known_tasks(self) -> int | None:
        by_node = "nodes" in self.unknown and "ntasks" not in self.options
        return None if by_node or "tasks" in self.unknown else self.tasks or self.nodes

    @property
    def is_whole_node(self) -> bool:
        return bool({"exclusive", "-nnodes", "-x"} & set(self.options))

    @property
    def held_cores(self) -> int | None:
        """What the job may use of a node. Nodes that are asked for bare are taken to come whole."""
        if self.is_whole_node or ("nodes" in self.given and not self.cores and not self.unknown):
            return self.node.cores
        return None if "cores" in self.unknown or not self.known_nodes else self.cores

    @property
    def held_gpus(self) -> int | None:
        if self.gpus is None:
            return None
        return self.gpus or (self.node.gpus if self.is_whole_node else None) or None

    @property
    def is_spread(self) -> bool:
        """Whether the batch system may put the tasks on as many nodes as it likes."""
        is_placed = "nodes" in self.given or {"ntasks-per-node", "span[hosts]"} & set(self.options)
        return self.system in ("slurm", "lsf") and not is_placed

    def pick(self, meaning: str, *names: str) -> Option | None:
        option = next((self.options[name] for name in names if name in self.options), None)
        if option:
            self.given[meaning] = option
        return option

    def number(self, meaning: str, *names: str) -> int | None:
        option = self.pick(meaning, *names)
        if not option:
            return None
        # A range of nodes or slots, of which the least is certain.
        is_range = option.name in ("nodes", "-n", "-nnodes")
        least, *more = re.split("[-,]", option.value) if is_range else [option.value]
        if not (number := whole(least)):
            self.refuse(option, "write a whole number above 0")
        elif set(more) - {least}:
            self.doubt(option, f"leaves the number to {self.dialect.title}", meaning)
        return number or None

    def report(self, severity: Callable[[str, str], Finding], option: Option, what: str) -> None:
        self.faults.append((option.line, severity(option.flag, f"{option} {what}")))

    def refuse(self, option: Option, why: str) -> None:
        why = "no variable is expanded in a directive" if "$" in option.value else why
        self.report(error, option, f"is refused: {why}.")
        self.unknown |= {meaning for meaning, given in self.given.items() if given == option}

    def doubt(self, option: Option, why: str, *meanings: str) -> None:
        self.report(note, option, f"{why}, so the figures that depend on it are left out.")
        self.unknown |= set(meanings)


def read_request(system: str, script: str, site: Site, lsf_unit: str) -> Request:
    found = list(read_directives(system, script))
    faults = [(line, each) for line, each in found if isinstance(each, Finding)]
    request = Request(system, site, faults=faults)
    if any(finding.severity == "error" for _, finding in faults):
        request.unknown |= set(_UNREAD["hetjob"])
    dialect = request.dialect
    for option in (each for _, each in found if isinstance(each, Option)):
        if option.name in _UNREAD:
            request.doubt(option, "is not followed by plan", *_UNREAD[option.name])
            if option.name == "hetjob":
                break
        earlier = request.options.get(option.name)
        if earlier and earlier.value != option.value and option.name in dialect.single.split():
            conflict = f"conflicts with {earlier}, and {dialect.title} can obey only one."
            request.report(warning, option, f"{conflict} Keep one.")
        request.options[option.name] = option
    for meaning, names in dialect.options.items():
        request.pick(meaning, *names.split())
    {"slurm": _slurm, "pbs": _pbs, "lsf": _lsf, "sge": _sge}[system](request)
    _settle_gpus(request)
    for scope, names in dialect.memory.items():
        if request.memory_bytes is None and (memory := request.pick("memory", *names.split())):
            _memory(request, memory, scope, lsf_unit)
    if array := request.given.get("array"):
        _array(request, array)
    return request


def _settle_gpus(request: Request) -> None:
    """Any option may have put their count in doubt, and with it what is asked for by the GPU."""
    option = request.given.get("gpus")
    shared_by = {"gpus": "nodes", "gpus-per-task": "tasks"} if request.system == "slurm" else {}
    if request.unknown & {"gpus", option and shared_by.get(option.name)}:
        request.gpus = None
        request.unknown.discard("gpus")
        by_gpu = {"cpus-per-gpu": "cores", "mem-per-gpu": "memory"}
        request.unknown |= {by_gpu[name] for name in by_gpu if name in request.options}


def _memory(request: Request, option: Option, scope: str, lsf_unit: str) -> None:
    dialect, amount = request.dialect, read_size(request.system, option.value, lsf_unit)
    if amount is None:
        request.refuse(option, f"{dialect.title} takes {dialect.size_forms}")
    elif request.system == "pbs" and scope == "node" and "select" not in request.options:
        # Torque's mem is for the whole job.
        request.memory_bytes = amount // request.nodes
    else:
        each = {"node": 1, "core": request.cores, "gpu": request.gpus}[scope]
        request.memory_bytes = amount * (each or 1)


def _array(request: Request, option: Option) -> None:
    """It runs the whole script once for each index, of text such as ``1-9:2,12%4``."""
    cap = request.options.get("-tc") if request.system == "sge" else None
    text = f"{option.value}%{cap.value}" if cap else option.value
    # LSF has the indexes in brackets after the job's name.
    indexes, has_limit, limit = re.sub(r"^.*\[|]", "", text).partition("%")
    parts = [_INDEXES.fullmatch(part.strip()) for part in indexes.split(",")]
    jobs = sum(len(range(int(p[1]), int(p[2] or p[1]) + 1, int(p[3] or 1))) for p in parts if p)
    if not jobs or None in parts or (has_limit and whole(limit) is None):
        request.refuse(option, "write indexes such as 1-12")
        return
    request.array_jobs = min(jobs, whole(limit) or jobs)
    if request.array_jobs < jobs:
        figures = (
            f"The figures are for the {count(request.array_jobs, 'job')} that may run at once."
        )
        request.report(note, option, f"makes {jobs:,} jobs. {figures}")


def _slurm(request: Request) -> None:
    nodes, listed = request.number("nodes", "nodes"), request.options.get("nodelist")
    if not nodes and listed and re.search(r"[,/[]", listed.value):
        request.doubt(listed, "names nodes that plan does not count", "nodes")
    per_node = request.number("tasks", "ntasks-per-node")
    tasks = request.number("tasks", "ntasks")
    cpus = request.number("cores", "cpus-per-task")
    if nodes and tasks and tasks < nodes:
        message = f"asks for more nodes than {request.options['ntasks']} can use, so "
        message += f"Slurm gives {tasks}. Ask for at least one task to a node."
        request.report(warning, request.options["nodes"], message)
        nodes = tasks
    if tasks and per_node and (tasks < per_node or (nodes and ceil(tasks / per_node) != nodes)):
        message = f"does not agree with {request.options['ntasks']}, which Slurm obeys. Keep one."
        request.report(warning, request.options["ntasks-per-node"], message)
    request.nodes = nodes or (ceil(tasks / per_node) if tasks and per_node else 1)
    request.tasks = tasks or (per_node and per_node * request.nodes)
    on_node = ceil((request.tasks or 1) / request.nodes)
    request.gpus = gpus = _slurm_gpus(request, on_node)
    if cpus or request.tasks:
        request.cores = on_node * (cpus or 1)
    if not cpus and (per_gpu := request.number("cores", "cpus-per-gpu")):
        request.cores = per_gpu * gpus or None
    kinds = [o for o in request.options.values() if o.name in request.dialect.memory.values()]
    if len(kinds) > 1:
        request.refuse(kinds[-1], f"it cannot stand beside {kinds[0]}. Keep one")


def _slurm_gpus(request: Request, tasks_on_node: int) -> int:
    gres = request.options.get("gres")
    if gres and (kinds := [kind for kind in gres.value.split(",") if re.match(r"gpu\b", kind)]):
        request.given["gpus"] = gres
        if "$" in gres.value:
            request.refuse(gres, "write a whole number")
        return sum(whole(kind.rpartition(":")[2]) or not kind.endswith(":0") for kind in kinds)
    option = request.pick("gpus", "gpus-per-node", "gpus-per-task", "gpus")
    if not option:
        return 0
    counts = [whole(kind.rpartition(":")[2]) for kind in option.value.split(",")]
    if None in counts:
        request.refuse(option, "write a whole number, after the model and a colon if you name one")
    number = sum(filter(None, counts))
    if option.name == "gpus":
        return ceil(number / request.nodes)
    return number * (tasks_on_node if option.name == "gpus-per-task" else 1)


def _pbs(request: Request) -> None:
    if chunks := request.pick("nodes", "select", "nodes"):
        groups = [group.split(":") for group in chunks.value.split("+")]
        counts = [whole(group[0]) or 1 for group in groups]
        request.nodes = sum(counts)
        if "$" in chunks.value or any(group[0] == "0" for group in groups):
            request.refuse(chunks, "write a whole number above 0")
        elif len({frozenset(item for item in group if "=" in item) for group in groups}) > 1:
            request.doubt(chunks, "asks for unlike nodes", "tasks", "cores", "memory", "gpus")
        for item in groups[counts.index(max(counts))]:
            name, _, value = item.partition("=")
            request.options[name] = Option(name, value, chunks.text, chunks.line)
    request.cores = request.number("cores", "ncpus", "ppn", "procs")
    per_node = request.number("tasks", "mpiprocs", "ppn", "procs")
    request.tasks = per_node and per_node * request.nodes
    request.gpus = _gpus(request, "ngpus", "gpus")


def _lsf(request: Request) -> None:
    if (name := request.options.get("-J")) and "[" in name.value:
        request.given["array"] = name
    request.tasks = request.number("tasks", "-n")
    request.pick("cores", "-n")
    if "tasks" in request.unknown:
        request.unknown |= {"cores", "nodes"}
    tile = request.pick("nodes", "span[ptile]")
    per_node = tile and whole(tile.value)
    if tile and not per_node:
        request.doubt(tile, "leaves the tasks of a node to LSF", "nodes", "cores")
    request.nodes = request.number("nodes", "-nnodes") or (
        ceil(request.tasks / per_node) if request.tasks and per_node else 1
    )
    request.cores = request.tasks and ceil(request.tasks / request.nodes)
    if gpu := request.pick("gpus", "-gpu"):
        number = re.search(r"num=(\d{1,4})", gpu.value)
        tasks = (request.cores or 1) if "/task" in gpu.value else 1
        request.gpus = (int(number[1]) if number else 1) * tasks
    else:
        request.gpus = _gpus(request, "rusage[ngpus_physical]")


def _sge(request: Request) -> None:
    if environment := request.pick("cores", "-pe"):
        slots = re.search(r"\s-?(\d{1,9})", environment.value)
        request.tasks = request.cores = (int(slots[1]) or None) if slots else None
        if not request.cores:
            request.refuse(environment, "-pe takes a name and a number of slots, such as smp 8")
        elif "-" in environment.value.split()[-1]:
            request.doubt(environment, "leaves the number to SGE", "cores")
        request.unknown |= {"tasks"} if "cores" in request.unknown else set()
    option = request.pick("gpus", "gpu", "gpus", "ngpus", "gpu_card")
    request.gpus = 0
    if option and re.fullmatch(r"\d{0,4}\.?\d{1,9}", option.value):
        asked = option.name, float(option.value), request.cores or 1
        request.gpus = sge.gpus_of(*asked)
        if sge.is_in_doubt(*asked):
            request.doubt(option, "counts for each slot at some sites and once at others", "gpus")


def _gpus(request: Request, *names: str) -> int:
    option = request.pick("gpus", *names)
    return (option and whole(option.value)) or 0
