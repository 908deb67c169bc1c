"""Runs as one table, a row for each sample, for spreadsheets and data frames."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Any

from toolz import partition_all

from joinbench.analysis.breakdown import TOTALS, breakdown_of
from joinbench.measure.records import RunRecord, Sample
from joinbench.workloads import workload_of

COLUMNS: dict[str, type] = {
    "run_id": str,
    "started_at": datetime,
    **dict.fromkeys(("name", "site", "source", "sweep_id", "run_status"), str),
    **dict.fromkeys(("kind", "dataset", "how", "provider", "device", "protocol"), str),
    **dict.fromkeys(("cpu_model", "gpu_model", "chunking"), str),
    **dict.fromkeys(("workers", "nodes", "threads_per_worker", "left_rows", "right_rows"), int),
    **dict.fromkeys(("partitions", "chunk_size_bytes", "input_bytes"), int),
    **dict.fromkeys(("engine", "operation", "plan", "status"), str),
    "repeat": int,
    "seconds": float,
    "throughput_bytes_per_s": float,
    "rows_out": int,
}
COLUMNS |= {name: metric.type for name, metric in TOTALS.items() if name not in COLUMNS}
# A spreadsheet that splits at semicolons or tabs starts a cell there too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")  # noqa: RUF001


def write_csv(runs: Iterable[RunRecord], file: IO[bytes]) -> None:
    def cell(value: object) -> object:
        if isinstance(value, datetime):
            return value.isoformat(timespec="microseconds")
        return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value

    writer = csv.writer(codecs.getwriter("utf-8")(file))
    writer.writerow(COLUMNS)
    writer.writerows([cell(row.get(name)) for name in COLUMNS] for row in _rows(runs))


def write_parquet(runs: Iterable[RunRecord], file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {
        str: pa.string(),
        int: pa.int64(),
        float: pa.float64(),
        datetime: pa.timestamp("us", "UTC"),
    }
    schema = pa.schema({name: types[kind] for name, kind in COLUMNS.items()})
    with pq.ParquetWriter(file, schema) as writer:
        for batch in partition_all(50_000, _rows(runs)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _rows(runs: Iterable[RunRecord]) -> Iterator[dict[str, Any]]:
    for run in runs:
        common = _of_run(run)
        counted = {id(sample) for engine in run.engines for sample in run.counted(engine)}
        for sample in run.samples:
            yield common | _of_sample(sample, run, id(sample) in counted)
        # A run that failed early is a result too.
        yield from [] if run.samples else [common]


def _of_run(run: RunRecord) -> dict[str, Any]:
    """As the workers reported it or, where none did, as the spec has it."""
    cluster, workload = run.spec["cluster"], workload_of(run.spec)
    workers = [worker for worker in run.workers if not worker.late]
    threads = {worker.threads for worker in workers} or {cluster["threads_per_worker"]}

    def of_workers(name: str) -> str | None:
        return ", ".join(sorted({getattr(worker, name) for worker in workers} - {None})) or None

    same = ("started_at", "name", "site", "source", "sweep_id", "device", "input_bytes")
    return {
        **{name: getattr(run, name) for name in (*same, "left_rows", "right_rows")},
        **{key: workload.comparable_by().get(key) for key in ("dataset", "how")},
        "chunking": workload.options.get("chunking"),
        "chunk_size_bytes": workload.options.get("chunk_size"),
        "run_id": run.id,
        "run_status": run.status,
        "kind": workload.kind,
        "provider": cluster["provider"],
        "protocol": of_workers("protocol") or cluster["protocol"],
        "cpu_model": of_workers("cpu_model"),
        "gpu_model": of_workers("gpu_model"),
        "workers": len(workers) or cluster["workers"],
        "nodes": len({worker.node for worker in workers}) or None,
        "threads_per_worker": threads.pop() if len(threads) == 1 else None,
        "partitions": run.left_partitions,
    }


def _of_sample(sample: Sample, run: RunRecord, counts: bool) -> dict[str, Any]:
    size_bytes, seconds = run.input_bytes, sample.seconds
    throughput = size_bytes / seconds if counts and size_bytes and seconds else None
    return {
        **(vars(breakdown_of(sample)) if sample.loads else {}),
        **workload_of(run.spec).case_of(sample.engine)._asdict(),
        **{name: getattr(sample, name) for name in ("plan", "status", "repeat", "rows_out")},
        "seconds": seconds,
        "throughput_bytes_per_s": throughput,
    }
