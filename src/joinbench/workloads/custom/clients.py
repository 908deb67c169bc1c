"""Keep a job on the measured cluster: work that it sent to another would not be seen."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from distributed import Client
from distributed.deploy import Cluster

from joinbench.common.errors import BadInput


@contextmanager
def refusing_clients(place_of: Callable[[], str]) -> Iterator[None]:
    """Raises `BadInput` where this thread makes a client or a cluster, before anything starts."""
    guarded = {threading.get_ident()}

    def guard(real: Any) -> Any:
        @wraps(real)
        def start(made: Any, *arguments: Any, **options: Any) -> None:
            # `get_client` makes one too, of the measured cluster.
            is_lent = inspect.stack(0)[1].filename.endswith("distributed/worker.py")
            # One that is not the default takes none of the job's own work away.
            is_aside = not options.get("set_as_default", True)
            if threading.get_ident() in guarded and not (is_lent or is_aside):
                raise BadInput(
                    f"workload.custom.entrypoint: {place_of()} makes a {type(made).__name__}, but "
                    "the job runs on the cluster that joinbench measures. Take that line out, or "
                    "use distributed.get_client(). To run a script as it is, with its own "
                    "cluster: joinbench record SCRIPT"
                )
            real(made, *arguments, **options)

        return start

    with ExitStack() as stack:
        stack.callback(guarded.clear)
        for kind in (Client, Cluster):
            stack.callback(setattr, kind, "__init__", real := vars(kind)["__init__"])
            kind.__init__ = guard(real)  # type: ignore[method-assign]
        yield
