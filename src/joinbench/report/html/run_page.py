"""One run: the verdict, then the evidence for it."""

from collections.abc import Sequence
from dataclasses import replace

from toolz import groupby, merge_with

from joinbench.analysis.breakdown import median_sample
from joinbench.analysis.changes import lines_of
from joinbench.analysis.differences import flattened
from joinbench.analysis.nodes import TRAITS, usual
from joinbench.analysis.results import stage_name
from joinbench.analysis.summary import Run, summarise
from joinbench.common.words import listed, number, seconds, size
from joinbench.measure.records import RunRecord
from joinbench.report import description
from joinbench.report.acceptance import reading_rows, suspect_rows
from joinbench.report.html import link_charts, sample_charts
from joinbench.report.html.page import Page, PageLink, moment
from joinbench.report.html.profile_charts import profiles
from joinbench.report.html.step_charts import steps_chart, what_if_chart
from joinbench.report.html.stream_charts import stream_charts
from joinbench.report.steps import step_rows_of, what_if_note, what_if_rows
from joinbench.report.tables import grid_rows, limit_rows, result_rows, time_rows, usage_rows
from joinbench.report.verdict import Remark, findings, outcome, rankings

MOST_SET_ASIDE = 50
MOST_NODES = 64
MOST_STEPS = 30
MOST_OPERATIONS = 3
LONGEST_VALUE = 500


def run_page(
    record: RunRecord, history: Sequence[Remark] = (), series: Sequence[PageLink] = ()
) -> Page:
    run = summarise(record)
    plotted = _longest_operations(record, run)
    of_plots = run if plotted is record else summarise(plotted)
    traces = {trace.sample: trace for trace in plotted.traces}
    values = {
        "run": run,
        "name": record.name,
        "workload": description.workload(run),
        "facts": _facts(record) | ({"series": series} if series else {}),
        "verdict": outcome(run, history),
        "findings": findings(run, history),
        "suspects": suspect_rows(run),
        "readings": reading_rows(run),
        "limits": limit_rows(run),
        "hardware": usual(run.nodes),
        "grid": grid_rows(run),
        "results": result_rows(run),
        "rehearsals": [
            f"{sample.engine} took {seconds(sample.seconds)}"
            for sample in record.samples
            if sample.status == "rehearsal"
        ],
        "plotted": plotted is not record
        and listed(result.operation for result in of_plots.results),
        "samples": list(sample_charts.samples_chart(plotted, of_plots)),
        "set_aside": [
            {"set aside": f"{s.engine}, repeat {s.repeat}", "as": s.status, "reason": s.reason}
            for s in run.set_aside[:MOST_SET_ASIDE]
        ],
        "steps": step_rows_of(of_plots, MOST_STEPS if run.is_recording else None, lines_of(record)),
        "step_charts": list(steps_chart(run)),
        "what_if": what_if_rows(run),
        "what_if_charts": list(what_if_chart(run)),
        "what_if_note": what_if_note(run),
        "breakdown": list(sample_charts.breakdown_charts(plotted, of_plots)),
        "times": time_rows(of_plots),
        "streams": [
            chart
            for position in shown_samples(plotted)
            if position in traces
            for chart in stream_charts(plotted, traces[position])
        ],
        "profiles": list(profiles(plotted)),
        "usage": usage_rows(of_plots),
        "memory": list(sample_charts.memory_charts(plotted)),
        "links": list(link_charts.link_charts(record)),
        "slowest_links": link_charts.slowest_links(record),
        "about": _about(record, run),
        "stages": {stage_name(s.name, record.spec): seconds(s.seconds) for s in record.stages},
        "nodes": _node_rows(run),
        "workers": _worker_rows(record, run),
        "versions": merge_with(listed, [worker.versions for worker in record.workers]),
        "settings": {
            key: (", ".join(map(str, v)) if isinstance(v, list) else str(v))[:LONGEST_VALUE]
            for key, v in flattened(record.spec)
            if v not in (None, [])
        },
    }
    return Page("run.html", f"{record.name}, run {record.id[:8]}", values)


def _longest_operations(record: RunRecord, run: Run) -> RunRecord:
    """The part of the run that is plotted. A browser would take long over all of TPC-H."""
    ranked = sorted(rankings(run), key=lambda results: -(results[-1].median_s or 0))
    if not run.geometric_means or len(ranked) <= MOST_OPERATIONS:
        return record
    names = {result.name for results in ranked[:MOST_OPERATIONS] for result in results}
    kept = [at for at, sample in enumerate(record.samples) if sample.engine in names]
    return replace(
        record,
        engines=[name for name in record.engines if name in names],
        samples=[record.samples[at] for at in kept],
        traces=[replace(t, sample=kept.index(t.sample)) for t in record.traces if t.sample in kept],
    )


def shown_samples(record: RunRecord) -> list[int]:
    """Whose task streams are drawn: each engine's median sample, or else its last measured one."""
    last = {sample.engine: sample for sample in record.samples if sample.loads}
    shown = [median_sample(record.counted(name)) or last.get(name) for name in record.engines]
    return [at for chosen in shown for at, sample in enumerate(record.samples) if sample is chosen]


def _facts(record: RunRecord) -> dict[str, object]:
    return {
        "run": record.id[:8],
        "started": moment(record.started_at),
        **({"site": record.site} if record.site else {}),
        "workers": description.worker_count(record),
        "hardware": listed(description.hardware(record)),
        "transport": listed(description.transports(record)),
        **{f"{name}:": value for name, value in record.labels.items()},
        **({"imported from": record.source} if record.source else {}),
        **({"sweep": PageLink("sweeps", record.sweep_id)} if record.sweep_id else {}),
    }


def _about(record: RunRecord, run: Run) -> dict[str, object]:
    partitions = record.left_partitions, record.right_partitions
    optional = {
        "partitions": record.left_partitions and listed(partitions),
        "known checksum": record.expected_checksum,
        "in the queue": record.queue_s is not None and seconds(record.queue_s),
        "used": run.cost and description.used(run.cost),
        "runner": record.runner,
        "protection": record.protection,
    }
    provider = record.spec["cluster"].get("provider")
    always = {"run": record.id, "provider": provider, "input": size(record.input_bytes)}
    return always | {name: value for name, value in optional.items() if value}


def _node_rows(run: Run) -> list[dict[str, str]]:
    """Those that differ come first. What all have alike is left to the list above them."""
    varying = [name for name in usual(run.nodes) if any(name in node.differs for node in run.nodes)]
    any_differs = any(node.differs for node in run.nodes)
    uuids = groupby(
        lambda worker: worker.node, (worker for worker in run.workers if worker.gpu_uuid)
    )
    return [
        {
            "node": node.name,
            "workers": number(node.workers),
            "threads": number(node.threads),
            **{name: TRAITS[name].words(node) or "none" for name in varying},
            **({"differs in": ", ".join(node.differs)} if any_differs else {}),
            **(
                {"UUIDs": listed((w.gpu_uuid for w in uuids.get(node.name, ())), 8)}
                if uuids
                else {}
            ),
        }
        for node in sorted(run.nodes, key=lambda node: not node.differs)[:MOST_NODES]
    ]


def _worker_rows(record: RunRecord, run: Run) -> list[dict[str, str]]:
    """Those that differ come first."""
    odd = groupby(lambda each: each.address, (w for node in run.nodes for w in node.odd_workers))
    known = {worker.address: worker for worker in record.workers}
    names = sorted(record.worker_names().items(), key=lambda each: each[0] not in odd)
    return [
        {
            "worker": name,
            **({"differs in": ", ".join(w.differs for w in odd.get(address, ()))} if odd else {}),
            "threads": number(known[address].threads),
            "memory": size(limit) if (limit := known[address].memory_limit_bytes) else "no limit",
            "address": address,
        }
        for address, name in names[:MOST_NODES]
    ]
