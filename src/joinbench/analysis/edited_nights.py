"""Raise an edit that made one step far slower, though the job's own noise would hide that."""

from collections.abc import Collection, Mapping
from itertools import groupby
from statistics import median
from typing import NamedTuple

from joinbench.analysis.changes import changes_between, median_steps
from joinbench.analysis.history import Night, Series
from joinbench.analysis.input_size import SAME_SIZE, ScaledVerdict
from joinbench.analysis.regression import EARLY_NIGHTS, LEAST_CHANGE, NEWS_NIGHTS, Verdict
from joinbench.measure.records import RunRecord, Step

SLOWER_STEP = 1.5
LEAST_OF_JOB = 0.05
_MOST_BEFORE = 7


class EditedNights(NamedTuple):
    """Those on each side of a series' last edit."""

    before: list[Night]
    after: list[Night]


def edited_nights(series: Series, accepted: Collection[str]) -> EditedNights | None:
    """None unless it is recent, and nothing else is said of the series."""
    recent = series.timed[-NEWS_NIGHTS - _MOST_BEFORE :]
    spells = [list(nights) for _, nights in groupby(recent, lambda night: night.code_checksum)]
    if series.status not in ("ok", "too-little-data") or not spells[1:]:
        return None
    *earlier, after = spells
    before = [night for spell in earlier for night in spell][-_MOST_BEFORE:]
    is_news = len(after) <= NEWS_NIGHTS and not any(night.run_id in accepted for night in after)
    return EditedNights(before, after) if is_news and len(before) >= EARLY_NIGHTS else None


def judge_edit(series: Series, nights: EditedNights, runs: Mapping[str, RunRecord]) -> None:
    """The step must be slower than on each night before, and the whole job slower than usual."""
    engine, last, newest = series.engine or "", nights.before[-1], nights.after[-1]
    now, usual_s, slower = runs[newest.run_id], [], []
    for night in nights.before:
        was = runs[night.run_id]
        growth = max((now.input_bytes or 0) / was.input_bytes, 1) if was.input_bytes else 1
        slower.append(_slower_steps(was, now, engine, growth))
        if not set.intersection(*slower):
            return
        in_script_s, in_tasks_s = _totals_s(median_steps([was], engine))
        # The script's own time is taken not to follow the input.
        explained = (in_script_s + growth * in_tasks_s) / (in_script_s + in_tasks_s)
        usual_s.append((night.seconds or 0) * explained)
    baseline_s = median(usual_s)
    if (newest.seconds or 0) < (1 + LEAST_CHANGE) * baseline_s:
        return
    has_grown = baseline_s > SAME_SIZE * median(night.seconds or 0 for night in nights.before)
    began = len(series.timed) - len(nights.after)
    for at, night in enumerate(nights.after, began):
        night.verdict = series.verdict = (ScaledVerdict if has_grown else Verdict)(
            "regression", baseline_s, (night.seconds or 0) / baseline_s - 1, began, at, began - 1
        )
    series.status, series.began, series.before_id = "regression", nights.after[0], last.run_id


def _slower_steps(
    was: RunRecord, now: RunRecord, engine: str, growth: float
) -> set[tuple[str, str | None]]:
    """Not those that only took work over from other steps."""
    steps = median_steps([now], engine)
    before_s, after_s = _totals_s(median_steps([was], engine)), _totals_s(steps)
    gains_s = after_s[0] - before_s[0], after_s[1] - growth * before_s[1]
    has_tasks = {(step.name, step.source): bool(step.tasks) for step in steps}
    return {
        key
        for each in changes_between([was], [now], [engine], growth).steps
        if each.after_s >= SLOWER_STEP * growth * each.before_s > 0
        for key, lost_s in [((each.step, each.source), each.after_s - growth * each.before_s)]
        if LEAST_OF_JOB * sum(before_s) <= lost_s <= 2 * gains_s[has_tasks[key]]
    }


def _totals_s(steps: list[Step]) -> tuple[float, float]:
    """Of the script's own steps, and of those with tasks."""
    in_tasks_s = sum(step.seconds for step in steps if step.tasks)
    return sum(step.seconds for step in steps) - in_tasks_s, in_tasks_s
