"""What every way of getting a cluster offers: render (pure), start, diagnose and stop.

A provider that starts workers builds on `managed.ManagedProvider`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from joinbench.analysis.capacity import Capacity
from joinbench.common.deadline import Deadline
from joinbench.spec import ClusterSpec
from joinbench.spec.providers import PROVIDERS

if TYPE_CHECKING:
    from distributed import Security


@dataclass(frozen=True)
class Owner:
    """The run that a cluster is for. All that a provider makes is labelled with its id."""

    run_id: str = "0" * 32
    name: str = "join"


@dataclass(frozen=True)
class Leftover:
    """Something that a killed run made, and that is still there."""

    what: str
    remove: Callable[[], None]


class Provider(ABC):
    """Making one starts nothing."""

    starts_workers: ClassVar[bool] = True
    on_this_machine: ClassVar[bool] = False

    def __init__(self, spec: ClusterSpec, owner: Owner | None = None) -> None:
        self.spec, self.owner = spec, owner or Owner()
        self.workers: int | None = spec.workers
        """How many to wait for; None to take those that are there."""
        self.device: str = spec.device
        """`cpu` or `gpu`; `auto` if only the workers can tell."""
        self.section_security: bool | None = None
        """What `security` says in the provider's own section of the spec."""
        self.asked_at: float | None = None
        """When the cluster began to boot, by `time.monotonic`, if that was before `start`."""
        self.queue_s: float | None = None
        """How much of the provisioning was spent waiting for a batch system to start the jobs."""
        self.configure()

    def configure(self) -> None:  # noqa: B027 (optional)
        """Work out `workers`, `device` and whatever else follows from the spec."""

    @cached_property
    def place(self) -> dict[str, str] | None:
        """Where the cluster is, if the spec does not say it all, such as a namespace. It is stored
        as soon as the provider is made, and given back before `leftovers` is called."""
        return None

    @cached_property
    def security(self) -> "Security | None":
        """What a client needs, to connect."""
        return None

    @property
    def protection(self) -> str | None:
        """What keeps others out, such as `loopback`, `tls` or `none`. It is stored."""
        return None

    @abstractmethod
    def faults(self) -> list[str]:
        """Why the spec cannot work. Each fault starts with the key to change."""

    def machine_faults(self) -> list[str]:
        """Why it cannot be started from this machine, such as no `sbatch`. A dry run skips this."""
        return []

    @property
    def asked_security(self) -> bool | None:
        """True if the user asked for TLS, and False if they accepted an open cluster."""
        return self.section_security if self.spec.security is None else self.spec.security

    def exposure(self) -> str | None:
        """The key that leaves the cluster open to its network, and how, if one does."""
        if self.spec.protocol == "ucx":
            return "cluster.protocol: UCX listens on every interface and has no TLS"
        return None

    def capacity(self) -> Capacity | None:
        """The memory and disk for data, if that is known before the workers start."""
        return None

    def notes(self) -> list[str]:
        """Choices that it made for the user."""
        return []

    @abstractmethod
    def render(self) -> str:
        """What `start` would ask for, such as a manifest or a job script, with no secret in it."""

    def start_early(self, logs: Path, imports: list[str]) -> None:  # noqa: B027 (optional)
        """Begin booting while Prefect loads. Only for what is free, and dies with this process."""

    @abstractmethod
    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        """Give the address of the scheduler, which will need `imports`. Workers may come later."""

    def check(self) -> None:  # noqa: B027 (optional)
        """Called often while workers are awaited: raise a `JoinbenchError` if they cannot come."""

    def diagnose(self) -> list[str]:
        """Why workers are missing or were lost, with the remedy, as the back end tells it."""
        return []

    @abstractmethod
    def stop(self, deadline: Deadline) -> None:
        """Remove what `start` made, however far it got. Does nothing the second time."""

    def leftovers(self) -> list[Leftover]:
        """What is still there with the owner's label. Called on a new provider, after a kill."""
        return []


def get_provider(name: str) -> type[Provider]:
    return PROVIDERS[name]
