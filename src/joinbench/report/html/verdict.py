"""What a reader should take from a run, in a headline and a few findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from joinbench.analysis.intervals import ratio_of
from joinbench.analysis.summary import Result, Run
from joinbench.report.html.facts import count
from joinbench.report.tables import network_gains, rate, seconds

Tone = Literal["good", "warn", "bad", "plain"]
LONGEST_TEXT = 4000
SMALLER_CLUSTER = "smaller cluster"


@dataclass(frozen=True)
class Finding:
    tone: Tone
    label: str
    text: str


@dataclass(frozen=True)
class RunVerdict:
    tone: Tone
    word: str
    """For a list of runs."""
    headline: str
    findings: list[Finding]


def judge_run(run: Run, history: Sequence[Finding] = ()) -> RunVerdict:
    """`history` is what its series say of it."""
    tone, word, headline = _outcome(run, {finding.label for finding in history})
    findings = [*_faults(run), *history, *_comparisons(run), *_remarks(run)]
    return RunVerdict(tone, word, headline, findings)


def _outcome(run: Run, said_by_history: set[str]) -> tuple[Tone, str, str]:
    timed = [result for result in run.results if result.median_s]
    if run.fault == "wrong-answer":
        return "bad", "wrong answer", "An answer was wrong"
    if run.status in ("failed", "crashed"):
        return "bad", run.status, f"The run {run.status} in its {run.stage} stage"
    if run.status == "cancelled":
        return "warn", "cancelled", f"The run was cancelled in its {run.stage} stage"
    if run.status == "running":
        return "plain", "running", f"The run is still in its {run.stage} stage"
    if not timed:
        return "warn", "no sample", "Nothing was timed"
    if not all(result.verified for result in timed):
        return "warn", "unverified", _figures(timed)
    if run.missed_limits:
        return (
            "bad",
            "missed a limit",
            f"The cluster missed {count(len(run.missed_limits), 'limit')}",
        )
    if SMALLER_CLUSTER in said_by_history:
        return "bad", "regression", f"On a smaller cluster than usual: {_figures(timed)}"
    if "regression" in said_by_history:
        return "bad", "regression", f"Slower than usual: {_figures(timed)}"
    return "good", "verified", _figures(timed)


def _figures(timed: list[Result]) -> str:
    if timed[0].operation and len(timed) > 1:
        slowest = max(timed, key=_time_s)
        total = seconds(sum(map(_time_s, timed)))
        return f"{len(timed)} operations took {total}, {slowest.name} the longest"
    best = min(timed, key=_time_s)
    speed = f", at {rate(best.throughput_bytes_per_s)}" if best.throughput_bytes_per_s else ""
    return f"{best.name} {'joined in' if best.engine else 'took'} {seconds(best.median_s)}{speed}"


def _time_s(result: Result) -> float:
    return result.median_s or 0


def _faults(run: Run) -> Iterator[Finding]:
    if run.error:
        cut = " […]" if len(run.error) > LONGEST_TEXT else ""
        tone: Tone = "warn" if run.status == "cancelled" else "bad"
        yield Finding(tone, "cause", run.error[:LONGEST_TEXT] + cut)
    yield from (Finding("bad", "missed", limit) for limit in run.missed_limits)
    if any(result.samples_s and not result.verified for result in run.results):
        tool = run.source or "Another tool"
        yield Finding("warn", "unverified", f"{tool} took these times, and checked no answer.")
    elif checked := sum(len(result.samples_s) for result in run.results):
        yield Finding("good", "checked", f"{count(checked, 'sample')} gave the known answer.")


def _comparisons(run: Run) -> Iterator[Finding]:
    engines = [r for r in run.results if r.engine and r.verified and len(r.samples_s) > 1]
    engines.sort(key=_time_s)
    for other in engines[1:]:
        best = engines[0]
        ratio = ratio_of(other.samples_s, best.samples_s)
        interval = f"95% interval {ratio.low:.2f} to {ratio.high:.2f}"
        if ratio.verdict == "faster":
            words = f"{best.name} was {ratio.value:.2f} times as fast as {other.name} ({interval})."
        else:
            words = f"No difference shown between {best.name} and {other.name} ({interval})."
        yield Finding("plain", "compared", words)


def _remarks(run: Run) -> Iterator[Finding]:
    for result in run.results:
        if cause := result.bottleneck:
            tone: Tone = "plain" if cause.kind == "compute" else "warn"
            yield Finding(tone, "bottleneck", f"{result.name}: {cause.kind}. {cause.message}")
    if gains := network_gains(run):
        yield Finding("plain", "network", gains)
    yield from (Finding("warn", "warning", warning[:LONGEST_TEXT]) for warning in run.warnings)
