"""The runs that a sweep is made of, each checked before any starts, and their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from joinbench.analysis.comparability import not_in_effect
from joinbench.analysis.differences import flattened
from joinbench.analysis.sweeps import MOST_ROUNDS, summarise_sweep
from joinbench.common.errors import BadInput
from joinbench.measure.records import RunRecord
from joinbench.single_run.preflight import Checked, check
from joinbench.spec.reading import with_changes

MOST_POINTS = 200
_WHEN_ATTACHED = ("cluster.address", "cluster.device", "cluster.price.")
"""All that a run can choose of a cluster that is already up."""


@dataclass(frozen=True)
class Candidate:
    settings: dict[str, Any]
    checked: Checked


@dataclass(frozen=True)
class Gating:
    """A comparison that adds rounds until it can tell."""

    max_slowdown: float
    budget_s: float

    def wants_more(self, records: Sequence[RunRecord], spent_s: float, round_s: float) -> bool:
        """Given how long it has taken so far, and its last round."""
        swept = summarise_sweep(records, self.max_slowdown)
        can_tell = not swept.failures and all(gate.slowdown for gate in swept.gates)
        return swept.gate == "inconclusive" and can_tell and spent_s + round_s <= self.budget_s


def candidates(given: Mapping[str, Any], vary: Mapping[str, Sequence[Any]]) -> list[Candidate]:
    """Every combination of the values. `given` is a spec as it was written."""
    if (count := prod(map(len, vary.values()))) < 2:
        raise BadInput(
            "vary: give a key and at least two values, such as --vary cluster.workers=1,2,4."
        )
    if count > MOST_POINTS:
        raise BadInput(f"vary: that makes {count:,} combinations, and the limit is {MOST_POINTS}.")
    if fixed := [key for key in vary if key.partition(".")[0] in ("track", "vary")]:
        raise BadInput(f"vary: {fixed[0]} cannot be varied, since the sweep itself sets it.")
    found: list[Candidate] = []
    faults: dict[str, None] = {}
    for values in product(*vary.values()):
        changes = dict(zip(vary, values, strict=True))
        has_same_files = found and not any(key.startswith("workload") for key in vary)
        try:
            checked = one_off(given, changes, found[0].checked if has_same_files else None)
        except BadInput as error:
            faults |= dict.fromkeys(error.args)
            continue
        # As the spec has read them, so that 2e6 is a number and equals 2000000.
        read = dict(flattened(checked.spec.model_dump(mode="json")))
        settings = {key: read.get(key, value) for key, value in changes.items()}
        if any(settings == earlier.settings for earlier in found):
            faults["vary: a value is listed twice."] = None
        found.append(Candidate(settings, checked))
    if faults:
        raise BadInput(*faults)
    refuse_idle_differences(found)
    return found


def refuse_idle_differences(found: Sequence[Candidate]) -> None:
    """Candidates that differ in a setting which cannot take effect would be one run, relabelled."""
    faults: dict[str, None] = {}
    first_at: dict[str | None, dict[str, Any]] = {}
    for spec in (each.checked.spec for each in found):
        if spec.cluster.provider == "attach":
            of_cluster = dict(flattened(spec.cluster.model_dump(mode="json"), "cluster."))
            first = first_at.setdefault(spec.cluster.address, of_cluster)
            faults |= dict.fromkeys(
                f"{key}: this cannot differ between runs on an attached cluster, each of which "
                "uses it whole and as it is. Let joinbench start the workers, or start a cluster "
                "for each value and vary cluster.address."
                for key in of_cluster
                if of_cluster[key] != first.get(key) and not key.startswith(_WHEN_ATTACHED)
            )
    if faults:
        raise BadInput(*faults)


def one_off(
    given: Mapping[str, Any], changes: Mapping[str, Any], same_files: Checked | None = None
) -> Checked:
    """A spec with changes, that belongs to no series."""
    changed = with_changes(given, [*changes.items(), ("track", False), ("vary", {})])
    return check(changed, same_data=same_files)


def turns(count: int, rounds: int) -> list[tuple[int, int]]:
    """Each run's round and candidate. Back and forth, so that drift falls on all alike."""
    if not 1 <= rounds <= MOST_ROUNDS:
        raise BadInput(f"rounds: give a number from 1 to {MOST_ROUNDS}.")
    return [(turn, at) for turn in range(rounds) for at in range(count)[:: -1 if turn % 2 else 1]]


def is_done(candidate: Candidate, turn: int, records: list[RunRecord]) -> bool:
    """Whether it has its run for this round, or could only fail again."""
    of_candidate = [record for record in records if record.sweep_point == candidate.settings]
    is_hopeless = any(
        record.fault in ("bad-input", "wrong-answer") or not_in_effect(record, candidate.settings)
        for record in of_candidate
    )
    return is_hopeless or sum(record.status == "completed" for record in of_candidate) > turn
