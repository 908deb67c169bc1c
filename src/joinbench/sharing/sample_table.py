"""Runs as one table, a row for each sample, for spreadsheets and data frames."""

import codecs
import csv
import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Any

from toolz import partition_all

from joinbench.analysis import flat
from joinbench.analysis.breakdown import TOTALS, breakdown_of
from joinbench.analysis.results import throughput
from joinbench.analysis.summary import summarise
from joinbench.measure.metrics import BUILT_IN
from joinbench.measure.records import RunRecord, Sample

_OF_SAMPLE: dict[str, type] = {
    "status": str,
    "repeat": int,
    "seconds": float,
    "throughput_bytes_per_s": float,
    "rows_out": int,
}
_METRICS = {
    name: metric.type
    for name, metric in TOTALS.items()
    if name in BUILT_IN or name not in flat.COLUMNS | _OF_SAMPLE
}
COLUMNS = flat.OF_RUN | _OF_SAMPLE | _METRICS | flat.OF_RESULT | {"labels": str}
"""Where a sample and its result both have a figure of one name, it is the sample's."""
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
        bool: pa.bool_(),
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
        labels = {"labels": json.dumps(run.labels, ensure_ascii=False)}
        results = [row | labels for row in flat.flat_rows(run, summarise(run))]
        by_name = dict(zip(run.engines, results, strict=False))
        counted = {id(sample) for engine in run.engines for sample in run.counted(engine)}
        for sample in run.samples:
            yield by_name[sample.engine] | _of_sample(sample, run, id(sample) in counted)
        # A run that failed early is a result too.
        yield from [] if run.samples else [results[0] | dict.fromkeys(("engine", "operation"))]


def _of_sample(sample: Sample, run: RunRecord, counts: bool) -> dict[str, Any]:
    seconds = sample.seconds
    breakdown = breakdown_of(sample) if sample.loads else None
    return {
        **{name: breakdown and getattr(breakdown, name) for name in _METRICS},
        **{name: getattr(sample, name) for name in ("plan", "status", "repeat", "rows_out")},
        "seconds": seconds,
        "throughput_bytes_per_s": throughput(run, seconds) if counts and seconds else None,
    }
