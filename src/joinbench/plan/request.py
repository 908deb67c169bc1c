"""What a script's directives ask for, in the same words for every batch system."""

import re
from dataclasses import dataclass, field
from math import ceil

from joinbench.plan.arrays import array_size
from joinbench.plan.directives import NAMES, Option, read_header
from joinbench.plan.model import Finding, count, error, note, warning
from joinbench.plan.nodes import Node
from joinbench.plan.quantities import SIZE_FORMS, request_bytes, whole

_ONCE = {
    "slurm": "account partition qos time nodes ntasks ntasks-per-node cpus-per-task mem "
    "mem-per-cpu gres gpus gpus-per-node constraint",
    "pbs": "-q -A select nodes ncpus mem walltime",
    "lsf": "-q -P -n -M -W -gpu",
    "sge": "-P -pe h_rt h_vmem m_mem_free mem_free",
}
"""Options of which a second replaces the first."""
_SGE_MEMORY = "m_mem_free h_vmem mem_free mem_req h_data h_rss mem rmem virtual_free vf tmem mfree"
"""Each site names its own."""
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
    nodes: int = 1
    tasks: int | None = None
    """Over all nodes."""
    cores: int | None = None
    memory_bytes: int | None = None
    """0 is all of the node."""
    gpus: int = 0
    options: dict[str, Option] = field(default_factory=dict)
    """The last of each name."""
    given: dict[str, Option] = field(default_factory=dict)
    """The option behind `nodes`, `cores`, `memory`, `gpus`, `walltime`, `queue` and so on."""
    faults: list[tuple[int, Finding]] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)
    """Those of the meanings in `given` whose figures here cannot be relied on."""
    array_jobs: int = 1
    """How many copies of the whole job run at once."""
    node: Node = field(default_factory=Node)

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
        if "gpus" in self.unknown:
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
            self.doubt(option, f"leaves the number to {NAMES[self.system]}", meaning)
        return number or None

    def memory(self, *names: str, times: int = 1, lsf_unit: str = "k") -> None:
        if self.memory_bytes is None and (option := self.pick("memory", *names)):
            found = request_bytes(self.system, option.value, lsf_unit)
            if found is None:
                self.refuse(option, SIZE_FORMS[self.system])
            else:
                self.memory_bytes = found * times

    def refuse(self, option: Option, why: str) -> None:
        why = "no variable is expanded in a directive" if "$" in option.value else why
        self.faults.append((option.line, error(option.flag, f"{option} is refused: {why}.")))
        self.unknown |= {meaning for meaning, given in self.given.items() if given == option}

    def doubt(self, option: Option, why: str, *meanings: str) -> None:
        message = f"{option} {why}, so the figures that depend on it are left out."
        self.faults.append((option.line, note(option.flag, message)))
        self.unknown |= set(meanings)


def read_request(system: str, script: str, lsf_unit: str = "k") -> Request:
    header = read_header(system, script)
    request = Request(system, faults=header.faults)
    if any(finding.severity == "error" for _, finding in header.faults):
        request.unknown |= set(_UNREAD["hetjob"])
    for option in header.options:
        if option.name in _UNREAD:
            request.doubt(option, "is not followed by plan", *_UNREAD[option.name])
            if option.name == "hetjob":
                break
        earlier = request.options.get(option.name)
        if earlier and earlier.value != option.value and option.name in _ONCE[system].split():
            message = f"{option} conflicts with {earlier}, and {NAMES[system]} can obey only one."
            request.faults.append((option.line, warning(option.flag, f"{message} Keep one.")))
        request.options[option.name] = option
    if system == "lsf":
        _lsf(request, lsf_unit)
    else:
        {"slurm": _slurm, "pbs": _pbs, "sge": _sge}[system](request)
    _array(request)
    return request


def _array(request: Request) -> None:
    if not (option := request.given.get("array")):
        return
    limit = request.options.get("-tc") if request.system == "sge" else None
    if not (found := array_size(option.value + (f"%{limit.value}" if limit else ""))):
        request.refuse(option, "write indexes such as 1-12")
        return
    jobs, request.array_jobs = found
    if request.array_jobs < jobs:
        message = f"{option} makes {jobs:,} jobs. The figures are for the "
        message += f"{count(request.array_jobs, 'job')} that may run at once."
        request.faults.append((option.line, note(option.flag, message)))


def _slurm(request: Request) -> None:
    for meaning, name in (("walltime", "time"), ("queue", "partition"), ("account", "account")):
        request.pick(meaning, name)
    request.pick("array", "array")
    nodes = request.number("nodes", "nodes")
    if (
        not nodes
        and (listed := request.options.get("nodelist"))
        and re.search(r"[,/[]", listed.value)
    ):
        request.doubt(listed, "names nodes that plan does not count", "nodes")
    per_node = request.number("tasks", "ntasks-per-node")
    tasks = request.number("tasks", "ntasks")
    cpus = request.number("cores", "cpus-per-task")
    if nodes and tasks and tasks < nodes:
        option = request.options["nodes"]
        message = f"{option} asks for more nodes than {request.options['ntasks']} can use, so "
        message += f"Slurm gives {tasks}. Ask for at least one task to a node."
        request.faults.append((option.line, warning("--nodes", message)))
        nodes = tasks
    if tasks and per_node and (tasks < per_node or (nodes and ceil(tasks / per_node) != nodes)):
        option = request.options["ntasks-per-node"]
        message = f"{option} does not agree with {request.options['ntasks']}, which Slurm obeys."
        request.faults.append((option.line, warning(option.flag, f"{message} Keep one.")))
    request.nodes = nodes or (ceil(tasks / per_node) if tasks and per_node else 1)
    request.tasks = tasks or (per_node and per_node * request.nodes)
    on_node = ceil((request.tasks or 1) / request.nodes)
    request.gpus = _slurm_gpus(request, on_node)
    if cpus or request.tasks:
        request.cores = on_node * (cpus or 1)
    if not cpus and (per_gpu := request.number("cores", "cpus-per-gpu")):
        request.cores = per_gpu * request.gpus or None
    kinds = [o for o in request.options.values() if re.fullmatch("mem(-per-.pu)?", o.name)]
    if len(kinds) > 1:
        request.refuse(kinds[-1], f"it cannot stand beside {kinds[0]}. Keep one")
    request.memory("mem")
    request.memory("mem-per-cpu", times=request.cores or 1)
    request.memory("mem-per-gpu", times=request.gpus or 1)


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
    for meaning, name in (("walltime", "walltime"), ("queue", "-q"), ("account", "-A")):
        request.pick(meaning, name)
    request.pick("array", "-J", "-t")
    is_select = "select" in request.options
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
    gpus = request.pick("gpus", "ngpus", "gpus")
    request.gpus = (gpus and whole(gpus.value)) or 0
    request.memory("mem", "vmem")
    if request.memory_bytes and not is_select:
        # Torque's mem is for the whole job.
        request.memory_bytes //= request.nodes
    request.memory("pmem", times=request.cores or 1)


def _lsf(request: Request, unit: str) -> None:
    for meaning, name in (("walltime", "-W"), ("queue", "-q"), ("account", "-P")):
        request.pick(meaning, name)
    if (name_ := request.options.get("-J")) and "[" in name_.value:
        request.given["array"] = name_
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
        request.gpus = int(number[1]) if number else 1
        if "/task" in gpu.value:
            request.gpus *= request.cores or 1
    elif gpu := request.pick("gpus", "rusage[ngpus_physical]"):
        request.gpus = whole(gpu.value) or 0
    request.memory("-M", "rusage[mem]", lsf_unit=unit)


def _sge(request: Request) -> None:
    for meaning, name in (("walltime", "h_rt"), ("queue", "-q"), ("account", "-P")):
        request.pick(meaning, name)
    request.pick("array", "-t")
    if environment := request.pick("cores", "-pe"):
        slots = re.search(r"\s-?(\d{1,9})", environment.value)
        request.tasks = request.cores = (int(slots[1]) or None) if slots else None
        if not request.cores:
            request.refuse(environment, "-pe takes a name and a number of slots, such as smp 8")
        elif "-" in environment.value.split()[-1]:
            request.doubt(environment, "leaves the number to SGE", "cores")
        request.unknown |= {"tasks"} if "cores" in request.unknown else set()
    gpus = request.pick("gpus", "gpu", "gpus", "ngpus", "gpu_card")
    request.gpus = (gpus and whole(gpus.value)) or 0
    request.memory(*_SGE_MEMORY.split(), times=request.cores or 1)
