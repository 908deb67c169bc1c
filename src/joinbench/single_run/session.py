"""A run on its cluster: what each stage found, and what follows from that for the next."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.util import decode_source
from itertools import product, starmap

from joinbench.analysis import choices, network
from joinbench.analysis.capacity import capacity_of, check_fit, thread_bytes
from joinbench.clusters.connection import Connection
from joinbench.common import credentials
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.common.source_text import without_literal_secrets
from joinbench.common.words import count
from joinbench.measure.inputs import Job
from joinbench.measure.records import Link, SourceFile, Transfer, Worker
from joinbench.measure.rounds import MOST_OPENED
from joinbench.single_run.journal import Journal
from joinbench.workloads.base import Answer, Case, Inputs


class Session:
    job: Job
    """Known once the workers have been inspected."""
    referee: str | None
    """Likewise. Other engines check it in turn, since all rehearse before any sample counts."""

    def __init__(self, journal: Journal) -> None:
        self.journal, self.run, self.spec = journal, journal.run, journal.spec
        self.cluster = Connection(journal.provider, journal.logs)
        self.answers: dict[str | None, Answer] = {}
        """By operation."""
        self.prepared: set[str] = set()
        """The workers that the links, the inputs and the rehearsals were done on."""
        self.size = 0
        """How many workers a retry waits for."""

    def open_cluster(self, deadline: Deadline, imports: list[str]) -> None:
        cluster, provider = self.cluster, self.cluster.provider
        cluster.open(deadline, imports)
        # On any other cluster, strangers could read them.
        if provider.starts_workers and provider.protection in ("tls", "loopback"):
            locations = self.journal.checked.workload.locations()
            credentials.lend(cluster.client, locations, cluster.prefix)

    def add_provisioning(self) -> None:
        """However it ended."""
        run, provider = self.run, self.cluster.provider
        run.protection, run.queue_s = provider.protection, provider.queue_s
        run.notes += provider.notes()
        self.journal.warn(*self.cluster.mismatches)

    def add_workers(self, workers: list[Worker]) -> None:
        known = {worker.address for worker in self.run.workers}
        ready_s = {} if known else self.cluster.ready_s()
        self.run.workers += [
            replace(w, late=bool(known), ready_s=ready_s.get(w.address))
            for w in workers
            if w.address not in known
        ]
        if known and len(workers) != self.size:
            self.journal.warn(
                f"The cluster went from {self.size} to {count(len(workers), 'worker')} during the "
                "run, so earlier and later samples are not alike. Run again."
            )
        self.prepared, self.size = {worker.address for worker in workers}, len(workers)

    def choose_device(self, gpu_faults: Mapping[str, str]) -> str:
        """Also refuses workers that do not use the network as the spec asks."""
        run, asked = self.run, self.spec.cluster
        choices.check_protocol(asked.protocol, run.workers)
        choices.check_packages(asked.packages, run.workers)
        device = choices.choose_device(self.cluster.provider.device, gpu_faults, len(run.workers))
        run.device = choices.device_on_record(device, run.workers)
        if run.device != device:
            self.journal.warn("CPUs executed the GPU's kernels. No figure of this run is a GPU's.")
        elif asked.device == "auto":
            found = "every worker has" if device == "gpu" else "not every worker has"
            run.notes.append(f"device auto chose {device}: {found} a usable GPU.")
        if faults := network.rdma_faults(run.workers, asked.ucx.infiniband):
            raise BadInput(*faults)
        if any(worker.ucx_transports for worker in run.workers):
            run.notes.append("UCX keeps a core busy in each worker, and one in the scheduler.")
        return device

    def plan_job(self, device: str) -> None:
        run, workload = self.run, self.journal.checked.workload
        engines, notes = choices.choose_engines(workload, device, run.workers)
        if self.spec.accept.enabled and not self.spec.workload.engines:
            engines, notes = ["radix"] if "radix" in engines else engines[:1], []
        run.engines = list(
            map(workload.name_of, starmap(Case, product(workload.operations, engines)))
        )
        run.notes += notes
        self.referee = next((name for name in workload.referees if engines != [name]), None)
        workload = replace(workload.sized(len(run.workers)), prefix=self.cluster.prefix)
        spilling = check_fit(workload.footprint(), capacity_of(run.workers, device))
        self.journal.warn(*workload.warnings(), *spilling)
        run.notes += workload.notes()
        memory = thread_bytes(run.workers, device), self.spec.cluster.shared_memory
        self.job = Job(self.cluster.prefix, device, workload, *memory)

    def add_links(self, links: list[Link], transfers: list[Transfer]) -> None:
        known = {(link.source, link.target) for link in self.run.links}
        self.run.transfers += [
            each for each in transfers if (each.source, each.target) not in known
        ]
        self.run.links += [link for link in links if (link.source, link.target) not in known]
        if transfers and self.size > MOST_OPENED and not known:
            self.run.notes.append(
                f"With over {MOST_OPENED} workers, the link test opened and timed a sample: "
                f"{len(links):,} of {self.size * (self.size - 1):,} links. Rehearsals open others."
            )
        if faults := network.unused_switches(self.run):
            raise JoinbenchError("\n".join(faults))

    def add_inputs(self, inputs: Inputs) -> None:
        for name, value in asdict(inputs).items():
            setattr(self.run, name, value)
        self.run.code = [
            SourceFile(name=name, text=without_literal_secrets(decode_source(text)))
            for name, text in (self.job.workload.code_files() or {}).items()
        ]

    def add_answer(self, operation: str | None, answer: Answer) -> None:
        self.answers[operation] = answer
        if operation is None:
            self.run.expected_rows = answer.rows
            self.run.expected_checksum = f"{answer.checksum:016x}"

    def wait_for_workers(self) -> None:
        deadline = self.journal.step("provision", "waiting for workers")
        self.cluster.wait_for_workers(self.size, deadline)

    def has_new_workers(self) -> bool:
        """Waits for any that are missing or paused."""
        if set(self.cluster.running_workers()) == self.prepared:
            return False
        self.wait_for_workers()
        return set(self.cluster.workers()) != self.prepared
