"""Where Dask makes, submits and runs a job's tasks, for whoever wants to be told.

This is pickled by value, for a cluster that has only Dask. So it keeps no state of its own.
"""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any

_REWRITING = ("simplify_once", "rewrite", "lower_once")
_REWRITING_SELF = ("_lower", "_tune_up", "_substitute", "substitute_parameters")
_SOME_PARTITIONS = ("Partitions", "Head", "Tail", "BlockwiseHead", "BlockwiseTail")


class Hooks:
    """Several may wrap one function, and be removed in any order."""

    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """`around` is given the function, and then its arguments."""
        inner = getattr(found := getattr(owner, name), "__func__", found)

        @wraps(inner)
        def hook(*arguments: Any, **options: Any) -> Any:
            if state["is_removed"]:
                return inner(*arguments, **options)
            return around(inner, *arguments, **options)

        state = vars(hook)
        state["is_removed"] = False
        self._made.append((owner, name, state))
        _put(owner, name, hook)

    def remove(self) -> None:
        while self._made:
            owner, name, state = self._made.pop()
            state["is_removed"] = True
            while getattr(top := getattr(owner, name), "is_removed", False):
                _put(owner, name, top.__wrapped__)


def _put(owner: Any, name: str, function: Any) -> None:
    kind = type(vars(owner).get(name))
    setattr(owner, name, kind(function) if kind in (staticmethod, classmethod) else function)


def name_in(key: Any) -> str:
    """What the keys of one expression or layer share."""
    return str(key[0] if isinstance(key, tuple) and key else key)


def on_building(
    hooks: Hooks, expression: Callable[[str, Any], None], layer: Callable[[Iterator[str]], None]
) -> None:
    """Each is called with a new thing's names. Neither can fail the caller."""
    from dask._expr import Expr
    from dask.blockwise import Blockwise
    from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

    def new(inner: Any, /, *arguments: Any, **options: Any) -> Any:
        made = inner(*arguments, **options)
        with suppress(Exception):
            expression(made._name, made)
        return made

    def init(inner: Any, made: Any, /, *arguments: Any, **options: Any) -> None:
        inner(made, *arguments, **options)
        with suppress(Exception):
            layer(map(name_in, [made.output] if isinstance(made, Blockwise) else made.mapping))

    def add(inner: Any, /, *arguments: Any, **options: Any) -> Any:
        with suppress(Exception):
            # Such as those of rechunk and map_overlap, whose tasks are made later.
            if not isinstance(arguments[2], dict | Blockwise | MaterializedLayer):
                layer(iter([arguments[1]]))
        return inner(*arguments, **options)

    hooks.wrap(HighLevelGraph, "from_collections", add)
    hooks.wrap(Expr, "__new__", new)
    hooks.wrap(Blockwise, "__init__", init)
    hooks.wrap(MaterializedLayer, "__init__", init)


def rewritten_from(made: Any, frames: list[FrameType]) -> tuple[str, bool] | None:
    """The expression that the optimiser is making this one from, and whether it has its rows.

    The `frames` are Dask's, the innermost first.
    """
    earlier, has_its_rows = None, "Parquet" not in type(made).__name__
    for frame in frames:
        if frame.f_code.co_name in _REWRITING_SELF:
            earlier = frame.f_locals["self"] if earlier is None else earlier
        elif frame.f_code.co_name in _REWRITING and "expr" in (seen := frame.f_locals):
            at = seen["expr"]
            near = [at, *at.dependencies()]
            near[:0] = [seen.get("out")] if frame.f_code.co_name == "lower_once" else []
            if earlier is None:
                earlier = next((each for each in near if type(each) is type(made)), at)
            has_its_rows &= type(at).__name__ not in _SOME_PARTITIONS
            break
    return None if earlier is None else (earlier._name, has_its_rows)


def on_submitting(hooks: Hooks, tags_of: Callable[[Any], Mapping[str, Any]]) -> None:
    """What it gives for a client travels with that client's graph, to `submitted_tags`."""
    from distributed import Client

    def submit(inner: Any, client: Any, /, *arguments: Any, **options: Any) -> Any:
        with suppress(Exception):
            options["span_metadata"] = {**options["span_metadata"], **tags_of(client)}
        return inner(client, *arguments, **options)

    hooks.wrap(Client, "_graph_to_futures", submit)


def on_queries(hooks: Hooks, submitted: Callable[[Any], None]) -> None:
    """It is called with each DataFrame query that joins or groups, once the cluster has it."""
    from distributed.client import Client, _current_client

    def submit(inner: Any, client: Any, /, *arguments: Any, **options: Any) -> Any:
        futures = inner(client, *arguments, **options)
        # Not by `as_current`, which also changes the configuration of other threads.
        token = _current_client.set(client)
        with suppress(Exception):
            for query in _queries(sys._getframe()):
                if any(map(_joins_or_groups, query.expr.walk())):
                    submitted(query)
        _current_client.reset(token)
        return futures

    hooks.wrap(Client, "_graph_to_futures", submit)


def _queries(frame: FrameType | None) -> list[Any]:
    """As the user gave them to `compute` or `persist`, which may pass on optimised ones."""
    if not (module := sys.modules.get("dask.dataframe.dask_expr._collection")):
        return []
    given = None
    while frame:
        is_dasks = frame.f_globals.get("__name__", "").startswith(("dask.", "distributed."))
        if is_dasks and frame.f_code.co_name in ("compute", "persist"):
            given = frame.f_locals.get("collections", frame.f_locals.get("self"))
        elif given is not None:
            break
        frame = frame.f_back
    collections = given if isinstance(given, list | tuple) else [given]
    return [each for each in collections if isinstance(each, module.FrameBase)]


def _joins_or_groups(expression: Any) -> bool:
    kind = type(expression)
    return kind.__module__.endswith(("._merge", "._groupby")) or hasattr(kind, "split_by")


def submitted_tags() -> tuple[Mapping[str, Any], Any]:
    """Within a scheduler plugin's `update_graph`. Also the task that submitted it, if one did."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_create_taskstate_from_graph":
        frame = frame.f_back
    seen = frame.f_locals if frame else {}
    return seen.get("span_metadata") or {}, seen.get("submitting_task")


def on_fused(hooks: Hooks, listener: Callable[[], Callable[[Any, Any], None] | None]) -> None:
    """As each task within a fused one ends, what `listener` gave is called with its key.

    It also gets its result, if it was made from no other task's.
    """
    from dask import _task_spec

    class Results(dict[Any, Any]):
        graph: Any
        tell: Any

        def __bool__(self) -> bool:
            return True

        def __setitem__(self, key: Any, result: Any) -> None:
            super().__setitem__(key, result)
            with suppress(Exception):
                node = self.graph[key]
                # Data under another key than its own is an input of the fused task.
                if node.key == key or not isinstance(node, _task_spec.DataNode):
                    self.tell(key, None if node.dependencies or is_fused(node) else result)

    def execute(inner: Any, dsk: Any, cache: Any = None, keys: Any = None) -> Any:
        with suppress(Exception):
            if cache is None and (tell := listener()):
                cache = Results()
                cache.graph, cache.tell = dsk, tell
        return inner(dsk, cache, keys)

    hooks.wrap(_task_spec, "execute_graph", execute)


def is_fused(node: Any) -> bool:
    return hasattr(node, "has_subgraph") and bool(node.has_subgraph())


def task_of_thread(worker: Any) -> Any:
    """The worker's state of the task that this thread runs, if it runs one of that worker's."""
    from distributed.worker import thread_state

    is_its = getattr(thread_state, "execution_state", {}).get("worker") is worker
    return worker.state.tasks.get(thread_state.key) if is_its else None


def on_clients(
    hooks: Hooks,
    started: Callable[[Any], Awaitable[None]],
    ending: Callable[[Any], Awaitable[None]],
) -> None:
    """`ending` is given a client that is about to close, or the address of a cluster that is."""
    from distributed import Client, SpecCluster

    async def start(inner: Any, client: Any, /, *arguments: Any, **options: Any) -> Any:
        result = await inner(client, *arguments, **options)
        await started(client)
        return result

    async def close(inner: Any, closing: Any, /, *arguments: Any, **options: Any) -> Any:
        with suppress(Exception):
            await ending(closing if isinstance(closing, Client) else closing.scheduler_address)
        return await inner(closing, *arguments, **options)

    hooks.wrap(Client, "_start", start)
    hooks.wrap(Client, "_close", close)
    hooks.wrap(Client, "_shutdown", close)
    hooks.wrap(SpecCluster, "_close", close)


def running_clients() -> list[Any]:
    from distributed import Client

    return [client for client in list(Client._instances) if client.status == "running"]
