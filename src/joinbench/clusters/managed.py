"""The life cycle of a cluster that joinbench starts, whatever runs its workers.

A provider writes `configure`, `render` and `start`. Its `start` makes things, says with `on_stop`
how each is removed, and waits for the scheduler with `wait_for`.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

from distributed import Security

from joinbench.clusters.base import Owner, Provider
from joinbench.clusters.faults import unused_settings
from joinbench.common import signals
from joinbench.common.child import GRACE_S, Child
from joinbench.common.deadline import POLL_S, Deadline
from joinbench.spec import ClusterSpec

T = TypeVar("T")
Removal = Callable[[Deadline], object]


class ManagedProvider(Provider):
    """Starts and removes a cluster. It is given the spec's `cluster`, and making one starts
    nothing.

    A subclass writes these methods:

    - `configure` sets `workers`, the number to wait for, and `device`, from `self.spec`.
    - `render` gives what `start` would ask for, for `--dry-run`, with no secret in it.
    - `start` makes the cluster and gives its scheduler's address. It must use `self.protocol` and
      `self.security`, and say with `on_stop` how each part is removed. Parts are removed in reverse
      order, however the run ends, and before a retry.
    - `faults` and `machine_faults` may say why the spec cannot work at all, or from this machine.
    - `check` may raise once workers cannot come, and `diagnose` may say why some are missing.
    - `leftovers` may list what a killed run left under `self.label`, for `joinbench cleanup`.
    """

    poll_s: ClassVar[float] = POLL_S
    child: Child | None = None
    workers: int

    def __init__(self, spec: ClusterSpec, owner: Owner | None = None) -> None:
        super().__init__(spec, owner)
        self.label = f"joinbench-{self.owner.run_id}"
        """The name of what is made, by which `leftovers` finds it."""
        self._removals: list[Removal] = []

    @property
    def uses_tls(self) -> bool:
        return self.spec.protocol == "tcp" and self.asked_security is not False

    @property
    def protocol(self) -> str:
        return "tls" if self.uses_tls else self.spec.protocol

    @property
    def protection(self) -> str:
        return "tls" if self.uses_tls else "none"

    @cached_property
    def security(self) -> Security | None:
        return Security.temporary() if self.uses_tls else None

    @property
    def credentials(self) -> tuple[str, str] | None:
        """The text of the run's certificate, which is its own authority, and of its key."""
        pems = self.security.get_tls_config_for_role("worker") if self.security else None
        return (pems["cert"], pems["key"]) if pems else None

    def faults(self) -> list[str]:
        return unused_settings(self.spec, self.device)

    def notes(self) -> list[str]:
        note = (
            "Workers talk over TLS, and encrypting is timed too. On a network that you trust, "
            "set cluster.security to false."
        )
        return [note] if self.uses_tls else []

    def start_child(
        self,
        what: str,
        module: str,
        settings: dict[str, object],
        env: Mapping[str, str],
        log: Path,
        python: Path | None = None,
    ) -> Child:
        """A process that cannot outlive the run. Its settings also hold the credentials."""
        settings = settings | {"credentials": self.credentials}
        with signals.held():
            self.child = Child(what, module, settings, env, log, python)
            self.on_stop(self.stop_child)
        return self.child

    def stop_child(self, deadline: Deadline) -> None:
        if self.child:
            self.child.stop(min(deadline.remaining_s, GRACE_S))
        self.child = None

    def wait_for(
        self, find: Callable[[], T | None], deadline: Deadline, state: Callable[[], str]
    ) -> T:
        """Give what `find` finds, unless `check` raises first. `state` is for a timeout."""
        while True:
            self.check()
            if found := find():
                return found
            if not deadline.remaining_s:
                raise deadline.passed(state())
            time.sleep(self.poll_s)

    @contextmanager
    def in_queue(self, since: float) -> Iterator[None]:
        """Time a wait for resources, which began at `since` by `time.monotonic`."""
        try:
            yield
        finally:
            self.queue_s = time.monotonic() - since

    def on_stop(self, remove: Removal) -> None:
        self._removals.append(remove)

    def stop(self, deadline: Deadline) -> None:
        """Last made, first removed. A removal that fails holds up no other, and stays due."""

        def run(remove: Removal) -> None:
            remove(deadline)
            self._removals.remove(remove)

        with signals.held(), ExitStack() as stack:
            for remove in self._removals:
                stack.callback(run, remove)
