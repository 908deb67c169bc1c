"""One run: the verdict, then the evidence for it."""

from collections.abc import Sequence

from joinbench.analysis.summary import Run, summarise
from joinbench.measure.records import RunRecord
from joinbench.report.html import facts, link_charts, sample_charts
from joinbench.report.html.page import Page
from joinbench.report.html.profile_charts import profiles
from joinbench.report.html.stream_charts import stream_charts
from joinbench.report.html.verdict import Finding, judge_run
from joinbench.report.tables import result_rows, seconds, time_rows

MOST_SET_ASIDE = 50


def run_page(record: RunRecord, history: Sequence[Finding] = ()) -> Page:
    run = summarise(record)
    traces = {trace.sample: trace for trace in record.traces}
    samples = sample_charts.samples_chart(record, run)
    values = {
        "record": record,
        "run": run,
        "verdict": judge_run(run, history),
        "workload": facts.workload(record),
        "workers": facts.workers(record),
        "hardware": facts.listed(facts.hardware(record)),
        "transport": facts.listed(facts.transports(record)),
        "results": result_rows(run),
        "samples": [samples] if samples else [],
        "set_aside": [
            {
                "set aside": f"{s.engine}, repeat {s.repeat}",
                "as": s.status,
                "reason": s.reason or "",
            }
            for s in run.set_aside[:MOST_SET_ASIDE]
        ],
        "breakdown": list(sample_charts.breakdown_charts(record, run)),
        "times": time_rows(run),
        "streams": [
            chart
            for position in shown_samples(record, run)
            if position in traces
            for chart in stream_charts(record, traces[position])
        ],
        "profiles": list(profiles(record)),
        "memory": list(sample_charts.memory_charts(record)),
        "links": list(link_charts.link_charts(record)),
        "slowest_links": link_charts.slowest_links(record),
        "about": facts.about(record, run),
        "stages": {stage.name: seconds(stage.seconds) for stage in record.stages},
        "nodes": facts.node_rows(record),
        "node_count": len({worker.node for worker in record.workers}),
        "versions": facts.versions(record),
        "settings": facts.settings(record),
    }
    return Page("run.html", f"{record.name}, run {record.id[:8]}", values)


def shown_samples(record: RunRecord, run: Run) -> list[int]:
    """Whose task streams are drawn: each engine's median sample, or else its last measured one."""
    last = {sample.engine: at for at, sample in enumerate(record.samples) if sample.loads}
    positions = []
    for result in run.results:
        at = sample_charts.median_position(record, result)
        positions.append(last.get(result.name) if at is None else at)
    return [at for at in positions if at is not None]
