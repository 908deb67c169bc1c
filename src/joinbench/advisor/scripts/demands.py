"""Findings about a launcher that asks for more than its job has."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from joinbench.advisor.model import Finding, error, note, size, warning
from joinbench.advisor.quantities import whole
from joinbench.advisor.resources.nodes import Node, Site
from joinbench.advisor.resources.request import Request
from joinbench.advisor.scripts.commands import Command
from joinbench.advisor.scripts.launchers import Demand, times
from joinbench.common.words import count, listed

_REMEDY = "Make the two agree."


def check_demand(command: Command, request: Request) -> Iterator[Finding]:
    demand, launcher = command.placement.demand, str(command.launcher)
    request = _on_largest_nodes(request)

    def needs(asked: str, held: object) -> str:
        return f"Line {command.line} needs {asked}, and the job has {held}."

    most_nodes = request.known_nodes or (request.tasks and request.known_tasks)
    if most_nodes and (demand.nodes or 0) > most_nodes:
        held = most_nodes if request.known_nodes else f"at most {most_nodes}"
        yield error(launcher, f"{needs(f'{demand.nodes} nodes', held)} {_REMEDY}")
        return
    nodes = demand.nodes or request.known_nodes
    on_node = demand.tasks_on_node or (ceil((demand.tasks or 1) / nodes) if nodes else 1)
    if excess := _cores(demand, request, on_node):
        if demand.may_share_cores:
            yield note(launcher, f"{needs(*excess)} Its tasks will compete for them.")
        elif demand.is_enforced:
            yield error(launcher, f"{needs(*excess)} {launcher} refuses that. {_REMEDY}")
        else:
            outcome = "Open MPI refuses that, and with others the ranks compete."
            yield warning(launcher, f"{needs(*excess)} {outcome} {_REMEDY}")
    elif excess := _slots(demand, request):
        # Where the cores are enough, only Open MPI minds.
        severity = note if request.tasks and not demand.is_enforced else warning
        yield severity(launcher, f"{needs(*excess)} {launcher} may refuse that. {_REMEDY}")
    for excess in (*_memory(demand, request, on_node), *_gpus(demand, request, on_node)):
        yield error(launcher, f"{needs(*excess)} {launcher} refuses that. {_REMEDY}")


def check_side_by_side(commands: list[Command], request: Request) -> Iterator[Finding]:
    """Workers do not end by themselves, so their step keeps its cores from the later ones."""
    steps = [each for each in commands if each.launcher == "srun" and each.kind.endswith("worker")]
    demands = [step.placement.demand for step in steps if step.runs_once]
    cores = sum((each.tasks or 1) * (each.cores_each or 1) for each in demands)
    is_together = demands[1:] and all(step.in_background for step in steps[:-1])
    excess = _cores(Demand(tasks=cores), _on_largest_nodes(request), 1)
    if is_together and excess and not any(each.may_share_cores for each in demands):
        lines = listed(step.line for step in steps)
        message = f"Lines {lines} need {cores} cores at once, and the job has {excess[1]}."
        yield warning("srun", f"{message} The later workers wait until the job ends. {_REMEDY}")


def _on_largest_nodes(request: Request) -> Request:
    """A queue may have several kinds, and only what none of them holds is sure to fail."""
    nodes = request.site.nodes(request.queue)
    cores, memory_bytes, gpus = (
        max((getattr(node, name) for node in nodes), key=lambda known: known or 0, default=None)
        for name in ("cores", "memory_bytes", "gpus")
    )
    return replace(request, site=Site(Node(cores, memory_bytes, gpus)))


def _cores(demand: Demand, request: Request, on_node: int) -> tuple[str, str] | None:
    each = demand.cores_each or 1
    per_task = request.options.get("cpus-per-task")
    in_all = times(request.held_cores, request.known_nodes)
    is_by_task = request.system != "pbs" and "cpus-per-gpu" not in request.options
    if request.tasks and request.cores and is_by_task and not request.is_whole_node:
        in_all = times(request.known_tasks, whole(per_task.value) if per_task else 1)
    for tasks, held, scope in (
        (demand.tasks, in_all, ""),
        (on_node, request.held_cores, " on a node"),
    ):
        if tasks and held and tasks * each > held:
            return f"{count(tasks * each, 'core')} for {count(tasks, 'task')}{scope}", str(held)
    return None


def _slots(demand: Demand, request: Request) -> tuple[str, str] | None:
    """The cores may be enough, but the job has asked for fewer tasks."""
    is_default = bool(request.options) and not {"nodes", "tasks", "cores"} & set(request.given)
    slots = request.known_tasks if request.tasks or is_default else None
    if demand.may_share_cores or not demand.takes_slots or not slots:
        return None
    # A whole node's cores are all open to srun, and PBS sites name their own resources.
    if (request.is_whole_node and demand.is_enforced) or (is_default and request.system == "pbs"):
        return None
    held = f"{slots}, by default" if is_default else str(slots)
    return (f"{demand.tasks} tasks", held) if (demand.tasks or 0) > slots else None


def _memory(demand: Demand, request: Request, on_node: int) -> Iterator[tuple[str, str]]:
    held_bytes = request.memory_bytes or request.node.memory_bytes
    # Where the batch system chooses the nodes, memory by the core is known only for all together.
    is_total = request.is_memory_per_core and not request.known_nodes
    each_bytes = (demand.bytes_each or 0) * ((demand.tasks or 1) if is_total else on_node)
    asked_bytes = max(demand.bytes_on_node or 0, each_bytes)
    if held_bytes and asked_bytes > held_bytes * (request.nodes if is_total else 1):
        yield f"{size(asked_bytes)}{'' if is_total else ' on a node'}", size(held_bytes)


def _gpus(demand: Demand, request: Request, on_node: int) -> Iterator[tuple[str, str]]:
    held = request.gpus
    if request.is_whole_node and held is not None:
        held = (held or None) if request.node.gpus is None else request.node.gpus
    if held is None:
        return
    option = request.given.get("gpus")
    is_total = not held or (option and option.name in ("gpus", "gpus-per-task"))
    in_all = times(held, request.nodes if is_total else request.known_nodes)
    asked = max(demand.gpus_on_node or 0, (demand.gpus_each or 0) * on_node)
    asked_in_all = demand.gpus_in_all or times(demand.gpus_each, demand.tasks) or 0
    if asked > held:
        yield f"{count(asked, 'GPU')} on a node", str(held or "none")
    elif in_all is not None and asked_in_all > in_all:
        yield count(asked_in_all, "GPU"), str(in_all or "none")
