"""Keep batch jobs from one run to the next, so that runs to be compared get the same nodes.

A held job has the directives of an ordinary one. It waits at a folder of its own, and runs each
job script that is put there.
"""

import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from joinbench.clusters.base import Provider
from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.jobs import Jobs
from joinbench.clusters.batch.provider import PATIENCE_S, Batch
from joinbench.clusters.batch.system import CommandFailed, JobState
from joinbench.spec import ClusterSpec

IDLE_S = 600
_SCRIPT, _STOP = "run.sh", "stop"
_WAITING = """
slot={slot}
idle=0
trap 'kill -s KILL -- -$! 2>/dev/null; exit' TERM
while [ -d "$slot" ] && [ "$idle" -lt {most_idle} ]; do
  # Listing the folders also makes NFS forget what was missing.
  case "$(ls "$slot"/../*/)" in *{script}*) idle=0 ;; *) idle=$((idle + 1)) ;; esac
  if [ -e "$slot/{script}" ]; then
    setsid {shell} "$slot/{script}" &
    while kill -0 $! 2>/dev/null && ls "$slot" >/dev/null && [ ! -e "$slot/{stop}" ]; do
      sleep 0.5
    done
    kill -s KILL -- -$! 2>/dev/null
    rm -f "$slot/{script}"
  fi
  sleep 0.5
done
"""


@contextmanager
def pooling_jobs(
    clusters: Sequence[ClusterSpec], tell: Callable[[str], object]
) -> Iterator[Callable[[Provider], None]]:
    """Gives what to call on each run's provider. It does nothing off a batch system."""
    batches = [Batch(cluster) for cluster in clusters if cluster.provider in SYSTEMS]
    requests = {batch.directives("", Path(), 0) for batch in batches}
    if len(requests) > 1:
        tell("These settings ask for unlike jobs, so each run queues anew, for any nodes.")
    if len(requests) != 1:
        yield lambda provider: None
        return
    pool = JobPool(batches[0])
    try:
        yield pool.assign_to
    finally:
        try:
            pool.release()
        except CommandFailed as error:
            tell(f"The jobs named {pool.label} will end by themselves: {error}")


class JobPool:
    """Jobs that outlast the runs that use them."""

    def __init__(self, batch: Batch) -> None:
        self.label = f"joinbench-{uuid4().hex}"
        self.folder = batch.shared_folder() / self.label
        self.jobs = Jobs(batch.system, self.label)
        self._batch = batch
        self._ids: dict[int, str] = {}

    def assign_to(self, provider: Provider) -> None:
        if isinstance(provider, Batch):
            provider.pooled_jobs = lambda: _PooledJobs(self, provider)
            provider.place = {**(provider.place or {}), "held": str(self.folder)}

    def slot(self, number: int) -> Path:
        return self.folder / str(number)

    def job(self, number: int, on_stdin: bool) -> str:
        """The id of that job. It is submitted if it is new, or has run out of time."""
        if self._ids.get(number) not in self.jobs.in_phase("pending", "running"):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.slot(number).mkdir(exist_ok=True)
            directives = self._batch.directives(self.label, self.folder, number)
            script = self.folder / f"job-{number}.sh"
            script.write_text(
                directives
                + _WAITING.format(
                    slot=shlex.quote(str(self.slot(number))),
                    shell=directives.partition("\n")[0].removeprefix("#!"),
                    most_idle=2 * IDLE_S,
                    script=_SCRIPT,
                    stop=_STOP,
                )
            )
            self.jobs.submit(script, on_stdin)
            self._ids[number] = list(self.jobs.states)[-1]
        return self._ids[number]

    def release(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.jobs.refresh()
        self.jobs.cancel(self.jobs.in_phase("pending", "running"))
        self.jobs.wait_for_end(PATIENCE_S)


class _PooledJobs(Jobs):
    """One run's use of the held jobs. To the run, a job ends when its script does."""

    def __init__(self, pool: JobPool, batch: Batch) -> None:
        super().__init__(batch.system, pool.label)
        self._pool = pool
        self._slots: dict[str, Path] = {}
        pool.jobs.refresh()

    def submit(self, script: Path, on_stdin: bool) -> None:
        number = len(self._slots)
        job = self._pool.job(number, on_stdin)
        self._slots[job] = slot = self._pool.slot(number)
        (slot / _STOP).unlink(missing_ok=True)
        # Renamed into place, so that it is never read half written.
        Path(shutil.copy(script, slot / "next")).replace(slot / _SCRIPT)
        self.states[job] = JobState("pending")

    def query(self) -> dict[str, JobState]:
        held = self._pool.jobs
        held.states = held.query()
        return {
            job: held.states[job] if slot / _SCRIPT in slot.glob("*") else JobState("ended")
            for job, slot in self._slots.items()
        }

    def cancel(self, ids: Iterable[str]) -> None:
        for job in ids:
            (self._slots[job] / _STOP).touch()
            if self.states[job].phase == "pending":
                (self._slots[job] / _SCRIPT).unlink(missing_ok=True)
