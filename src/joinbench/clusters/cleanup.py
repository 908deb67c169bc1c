"""Find what killed runs left on their clusters."""

from collections.abc import Iterator
from dataclasses import dataclass

from joinbench.clusters.base import Leftover, Owner, get_provider
from joinbench.common.errors import JoinbenchError
from joinbench.measure.records import RunRecord
from joinbench.spec.validation import validate
from joinbench.store.database import Database
from joinbench.store.recovery import live_runs


@dataclass
class FoundLeftover:
    run_id: str
    what: str | None
    """None if the run's cluster could not be looked at."""
    removed: bool = False
    error: str | None = None


def clean_up(database: Database, remove: bool) -> Iterator[FoundLeftover]:
    """Give what each run left; then, if `remove`, remove it and fill in the findings.

    Only what bears the id of a run that this database knows to have ended is ever touched.
    """
    live = set(live_runs())
    for run in database.not_torn_down():
        if run.id in live:
            continue
        try:
            leftovers = _leftovers(run)
        except (JoinbenchError, OSError, ImportError) as error:
            yield FoundLeftover(run.id, None, error=str(error))
            continue
        findings = [FoundLeftover(run.id, leftover.what) for leftover in leftovers]
        yield from findings
        if remove and all(list(map(_remove, leftovers, findings))):
            database.mark_torn_down(run.id)


def _leftovers(run: RunRecord) -> list[Leftover]:
    # An earlier release may have stored a key that this one refuses.
    spec = validate({"cluster": run.spec["cluster"]})[0].cluster
    provider = get_provider(spec.provider)(spec, Owner(run.id, run.name))
    provider.place = run.place
    return provider.leftovers()


def _remove(leftover: Leftover, finding: FoundLeftover) -> bool:
    try:
        leftover.remove()
    except (JoinbenchError, OSError) as error:
        finding.error = str(error)
    else:
        finding.removed = True
    return finding.removed
