"""One spec on a cluster that changes under it. Each cluster has a series, so no time shows it."""

from collections.abc import Collection, Mapping, Sequence

from joinbench.analysis.history import LostCapacity, Night, Series
from joinbench.common.words import count
from joinbench.measure.records import RunRecord

SETTLING_NIGHTS = 3
"""A cluster that lacks nothing is the usual one after this many nights in a row."""

SeriesNight = tuple[Series, Night]


def follow_cluster(
    nights: Sequence[SeriesNight],
    runs: Mapping[str, RunRecord],
    accepted: Mapping[str, Collection[str]],
) -> None:
    """Amends the judged series that one spec and engine have had, from their nights in order.

    By series, `runs` has one of its runs, and `accepted` those at which a person accepted it.
    """
    latest, last_night = nights[-1]
    if latest.status == "retired":
        return
    if (loss := _open_loss(nights, runs, accepted)) and latest.timed[-1] is last_night:
        latest.loss = loss
        if latest.verdict.status != "regression":
            latest.began, latest.before_id = loss.began, loss.before_id
        if latest.status not in ("failing", "overdue"):
            latest.status = "regression"
    for series in {each.id: each for each, _ in nights if each is not latest}.values():
        ours, other = runs[series.id], runs[latest.id]
        ended = series.timed[-1].started_at
        # Two clusters that are attached to in turns are both still expected.
        is_same_cluster = ours.spec["cluster"]["address"] == other.spec["cluster"]["address"]
        is_over = ended < (last_night if is_same_cluster else latest.nights[0]).started_at
        # Other hardware may be slower, which no count shows: a person must still retire the old.
        needs_person = series.status == "overdue" and not _models(other) <= _models(ours)
        if is_over and not needs_person and series.status not in ("regression", "retired"):
            series.status, series.successor_id = "superseded", latest.id


def _open_loss(
    nights: Sequence[SeriesNight],
    runs: Mapping[str, RunRecord],
    accepted: Mapping[str, Collection[str]],
) -> LostCapacity | None:
    (usual, before), previous, streak, loss = nights[0], None, 0, None
    for series, night in nights:
        streak = streak + 1 if series is previous else 1
        is_chosen = usual.status == "retired" or night.run_id in accepted.get(series.id, ())
        lacking = [] if is_chosen else _lacking(runs[usual.id], runs[series.id])
        if not lacking:
            loss = None
            if series is usual or is_chosen or streak >= SETTLING_NIGHTS:
                usual, before = series, night
        elif streak == 1:
            loss = LostCapacity(lacking, night, before.run_id, usual.id)
        previous = series
    return loss


def _lacking(before: RunRecord, after: RunRecord) -> list[str]:
    had, has = _counts(before), _counts(after)
    fewer = [thing for thing in had if has[thing] < had[thing]]
    # Whatever else went, went with the workers.
    named = ["worker"] if "worker" in fewer else fewer
    return [f"{count(has[thing], thing)}, and had {had[thing]:,}" for thing in named]


def _counts(run: RunRecord) -> dict[str, int]:
    workers = run.first_workers
    return {
        "worker": len(workers),
        "thread": sum(worker.threads for worker in workers),
        "GPU": run.gpus_used,
        "UCX worker": sum(worker.protocol.startswith("ucx") for worker in workers),
    }


def _models(run: RunRecord) -> set[tuple[str | None, str | None]]:
    return {(worker.cpu_model, worker.gpu_model) for worker in run.first_workers}
