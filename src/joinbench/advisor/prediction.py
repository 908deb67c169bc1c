"""What a stored run or sweep says of the same job at another size: workers, time, memory, money."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, exp, log, log10
from statistics import mean, median, pstdev

import numpy as np
from toolz import groupby

from joinbench.advisor.model import Finding, note, warning
from joinbench.analysis.cost import currency_of, hourly_rate
from joinbench.analysis.input_size import differ_in_size
from joinbench.analysis.memory import FULL_SHARE, memory_of
from joinbench.analysis.merged_warnings import merged_warnings
from joinbench.analysis.results import FEWEST_SAMPLES, Result, is_recording, result_of
from joinbench.analysis.summary import summarise
from joinbench.analysis.what_if import Scaling
from joinbench.common.errors import BadInput
from joinbench.common.words import count
from joinbench.measure.records import Range, RunRecord, Sample

FULL_GPU_SHARE = 0.8
"""Of its memory, at which a GPU starts to spill."""
DOUBT_PER_DECADE, MEASURED_DOUBT_PER_DECADE = 1.4, 1.25
"""A range widens by this factor for each tenfold step in size, from one size and from several."""
ONE_SAMPLE_NOISE = 0.15
FARTHEST = 100
_SCALED = (
    *("cluster.workers", "workload.rows", "workload.rows_per_worker", "workload.engines"),
    *("workload.array.size", "workload.array.chunks_per_worker"),
)


@dataclass(frozen=True, kw_only=True)
class Prediction:
    engine: str | None
    operation: str | None
    settings: dict[str, object]
    """Of a sweep: what it varied beside the size and the workers."""
    workers: Range
    seconds: Range
    peak_host_bytes: Range
    """Of the fullest worker."""
    above_idle_bytes: Range
    total_above_idle_bytes: Range
    worker_hours: Range
    money: Range
    """Both are of one sample."""


@dataclass(frozen=True)
class Forecast:
    like: str
    scale: float
    input_bytes: int | None
    currency: str | None
    predictions: list[Prediction]
    findings: list[Finding]


@dataclass(frozen=True)
class _SeenSample:
    """One counted sample."""

    record: RunRecord
    result: Result
    sample: Sample

    @property
    def workers(self) -> int:
        return len(self.sample.loads) or len(self.record.first_workers)

    @property
    def input_bytes(self) -> int:
        """Only its ratio to other sizes counts, so a recording needs none."""
        return self.record.input_bytes or 1

    @property
    def fixed_s(self) -> float:
        """The part of the clock in which threads neither computed nor waited for data."""
        if not (loads := self.sample.loads):
            return 0
        threads = sum(self.record.threads_of(loads).values())
        busy_s: float = sum(load.compute_s + load.wait_s for load in loads.values()) / threads
        return max((self.sample.seconds or 0) - busy_s, 0)


def forecast(
    like: str, records: Sequence[RunRecord], scale: float, workers: int | None
) -> Forecast:
    """`scale` is of the largest input among the runs."""
    is_recorded = is_recording(records[0].spec)
    if is_recorded and not (records[0].status == "completed" and Scaling.is_possible(records[0])):
        raise BadInput(
            f"--like: the recording {like[:8]} cannot be replayed. It takes a job that completed, "
            "and whose tasks are still stored. Record it again."
        )
    seen = [
        _SeenSample(record, result, sample)
        for record in records
        if (record.input_bytes or is_recorded) and record.first_workers
        for name in record.engines
        if (result := result_of(name, record)).verified or is_recorded
        for sample in record.counted(name)
    ]
    if not seen:
        raise BadInput(
            f"--like: {like[:8]} has too little to go on. It takes a run of joinbench's own, with "
            "a sample whose answer was checked, and an input whose size is known, or a recording."
        )
    input_bytes = scale * max(observed.input_bytes for observed in seen)
    predictions, findings = [], list[Finding]()
    for alike in groupby(
        lambda observed: (observed.result.name, repr(_settings(observed))), seen
    ).values():
        model = (_RecordingModel if is_recorded else _Model)(alike, input_bytes, workers)
        predictions.append(model.prediction())
        findings += model.findings()
    used = {each.record.id: each.record for each in seen}.values()
    warnings = merged_warnings({record.id: summarise(record).warnings for record in used})
    findings += [warning("--like", text) for text in warnings]
    if not 1 / FARTHEST <= scale <= FARTHEST:
        text = f"Over {FARTHEST} times from what was measured, these are guesses. Measure nearer."
        findings.append(warning("--scale", text))
    if not (currency := currency_of(seen[0].record)):
        findings.append(note("cluster.price", "The run had no price, so there is no money."))
    known_bytes = round(input_bytes) if seen[0].record.input_bytes else None
    return Forecast(like, scale, known_bytes, currency, predictions, list(dict.fromkeys(findings)))


def _settings(seen: _SeenSample) -> dict[str, object]:
    return {
        key: value for key, value in (seen.record.sweep_point or {}).items() if key not in _SCALED
    }


class _Model:
    """Of one engine. Each sample is scaled up alone, and a sweep's trend in those is carried on."""

    def __init__(self, seen: list[_SeenSample], input_bytes: float, workers: int | None) -> None:
        self._seen, self._input_bytes = seen, input_bytes
        self._base = base = max(seen, key=lambda observed: (observed.input_bytes, observed.workers))
        self._has_sizes = differ_in_size([observed.input_bytes for observed in seen])
        self._has_counts = len({observed.workers for observed in seen}) > 1
        # What spilled would have taken more memory than it was seen to.
        self._held = [
            (observed, memory)
            for observed in seen
            if not observed.result.spilled
            and (memory := memory_of(observed.sample, observed.record))
        ]
        self._idle_bytes = median(
            [mean(m.idle_bytes for m in memories) for _, memories in self._held] or [0]
        )
        self._total = self._extended(
            [
                (observed, self._growth(observed) * sum(each.above_idle_bytes for each in memory))
                for observed, memory in self._held
            ]
        )
        self._needed = Range(*map(self._workers_for, vars(self._total).values()))
        self._asked, self._workers = workers, workers or int(self._needed.value or base.workers)
        self._fitting = self._fewest(self._total.value) if self._total.value else 0
        self._spills = self._workers < self._fitting

    def prediction(self) -> Prediction:
        base, workers, seconds = self._base, self._workers, self._seconds()
        hourly = hourly_rate(base.record)
        above = self._total.times(self._fullest_share() / workers)
        return Prediction(
            engine=base.result.engine,
            operation=base.result.operation,
            settings=_settings(base),
            workers=Range(workers, workers, workers) if self._asked else self._needed,
            seconds=seconds,
            peak_host_bytes=Range(
                *(amount and amount + self._idle_bytes for amount in vars(above).values())
            ),
            above_idle_bytes=above,
            total_above_idle_bytes=self._total,
            worker_hours=seconds.times(workers / 3600),
            money=Range()
            if hourly is None
            else seconds.times(hourly / base.workers * workers / 3600),
        )

    def findings(self) -> Iterator[Finding]:
        base, name = self._base, self._base.result.name
        if self._spills:
            yield warning(
                "--workers",
                f"{name} would spill on {count(self._workers, 'worker')}, so its time has no upper "
                f"bound. It fits in the memory of {self._fitting:,}.",
            )
        if not self._held:
            why = "spilled" if base.result.spilled else "has no figures of its idle memory"
            yield warning(name, f"The run {why}, so memory and workers cannot be told from it.")
        yield from self._doubts_of_time()

    def _doubts_of_time(self) -> Iterator[Finding]:
        base, name = self._base, self._base.result.name
        if (cause := base.result.bottleneck) and cause.kind in ("starved", "straggler"):
            yield warning(name, f"Its bottleneck was {cause.kind}, and these times keep that.")
        fixed = median(o.fixed_s / (o.sample.seconds or 1) for o in self._seen if self._is_base(o))
        if fixed > 1 / 3 and not self._has_sizes:
            yield warning(
                name,
                f"{fixed:.0%} of its time was scheduling, which leaves too little to go on. Use a "
                "larger run, or a sweep of workload.rows.",
            )
        if len(self._seen) < FEWEST_SAMPLES:
            yield warning(name, f"Under {FEWEST_SAMPLES} samples are too little to show the noise.")
        if self._workers != base.workers and not self._has_counts:
            yield warning(
                "cluster.workers",
                f"Only {count(base.workers, 'worker')} ran, so each is taken to add as much as "
                "these did. A sweep of cluster.workers would measure that.",
            )

    def _is_base(self, seen: _SeenSample) -> bool:
        return (seen.input_bytes, seen.workers) == (self._base.input_bytes, self._base.workers)

    def _growth(self, seen: _SeenSample) -> float:
        return self._input_bytes / seen.input_bytes

    def _seconds(self) -> Range:
        def scaled(observed: _SeenSample) -> float:
            work_s = (observed.sample.seconds or 0) - observed.fixed_s
            return (
                observed.fixed_s
                + work_s * self._growth(observed) * observed.workers / self._workers
            )

        found = self._extended(
            [(observed, scaled(observed)) for observed in self._seen], self._workers
        )
        assert found.value and found.low and found.high
        # Unless it was measured, twice the workers may be only the root of two as fast.
        lag = 1 if self._has_counts else (self._workers / self._base.workers) ** 0.5
        high = None if self._spills else found.high * max(lag, 1)
        return Range(found.value, found.low * min(lag, 1), high)

    def _extended(
        self, guesses: list[tuple[_SeenSample, float]], workers: int | None = None
    ) -> Range:
        """A line through the guesses' logarithms, against how far each had to reach."""
        if not guesses or not all(guess > 0 for _, guess in guesses):
            return Range()
        reaches = np.array(
            [
                (
                    log(self._growth(observed)) * self._has_sizes,
                    log((workers or observed.workers) / observed.workers),
                )
                for observed, _ in guesses
            ]
        )
        logs, middle = np.log([guess for _, guess in guesses]), reaches.mean(axis=0)
        # A direction in which the runs did not vary gets no slope.
        slopes = np.linalg.lstsq((reaches - middle).round(9), logs - logs.mean(), rcond=0.05)[0]
        at_target = logs - reaches @ slopes
        noise = pstdev(at_target.tolist()) if len(guesses) > 1 else ONE_SAMPLE_NOISE
        doubt = MEASURED_DOUBT_PER_DECADE if self._has_sizes else DOUBT_PER_DECADE
        factor = exp(2 * noise) * doubt ** abs(log10(self._growth(self._base)))
        value = exp(np.median(at_target))
        return Range(value, value / factor, value * factor)

    def _fullest_share(self) -> float:
        """Over an even one. Without a hot key the workers differ by chance, which does not grow."""
        cause, above = self._base.result.bottleneck, self._base.result.above_idle_bytes
        total = self._base.result.total_above_idle_bytes
        is_skewed = cause and cause.kind == "skew"
        return self._base.workers * above / total if is_skewed and above and total else 1

    def _fewest(self, total_bytes: float) -> int:
        """Workers like the run's smallest, on which nothing would spill."""
        base, workers = self._base, self._base.record.first_workers
        limit_bytes = min(
            worker.memory_limit_bytes or worker.node_memory_bytes for worker in workers
        )
        room_bytes = max(FULL_SHARE * limit_bytes - self._idle_bytes, limit_bytes / 10)
        on_gpus = self._growth(base) * sum(
            load.peak_device_bytes or 0 for load in base.sample.loads.values()
        )
        gpu_bytes = FULL_GPU_SHARE * min(worker.gpu_memory_bytes or np.inf for worker in workers)
        return ceil(self._fullest_share() * max(total_bytes / room_bytes, on_gpus / gpu_bytes))

    def _workers_for(self, total_bytes: float | None) -> int | None:
        return None if total_bytes is None else max(self._fewest(total_bytes), self._base.workers)


class _RecordingModel(_Model):
    """Its time is that of its tasks, replayed."""

    def _seconds(self) -> Range:
        return Scaling(self._base.record).seconds(self._workers, self._growth(self._base))

    def _doubts_of_time(self) -> Iterator[Finding]:
        yield note("--like", "The time is of one recording, replayed with cores for each worker.")
        if self._growth(self._base) != 1:
            yield note(
                "--scale",
                "More data is taken to come in more partitions. The range allows for larger ones, "
                "and for the script's own time to grow.",
            )
