"""What `plan --like` predicts, as a table."""

from collections.abc import Callable

from joinbench.advisor.prediction import Forecast, Prediction
from joinbench.common.words import UNKNOWN, hours, money, number, seconds, size
from joinbench.measure.records import Range
from joinbench.report.tables import settings_text


def forecast_rows(forecast: Forecast, prediction: Prediction) -> list[dict[str, str]]:
    def row(what: str, span: Range, show: Callable[[float], str]) -> dict[str, str]:
        cells = {"likely": span.value, "from": span.low, "to": span.high}
        return {name: what} | {
            k: UNKNOWN if value is None else show(value) for k, value in cells.items()
        }

    case = "/".join(filter(None, (prediction.operation, prediction.engine)))
    name = f"{case} {settings_text(prediction.settings)}".strip()
    rows = [
        row("workers", prediction.workers, lambda value: number(int(value))),
        row("time", prediction.seconds, seconds),
        row("peak memory of a worker", prediction.peak_host_bytes, size),
        row("  of that, above idle", prediction.above_idle_bytes, size),
        row("  above idle, all workers", prediction.total_above_idle_bytes, size),
        row("worker-hours", prediction.worker_hours, hours),
    ]
    if currency := forecast.currency:
        rows.append(row("cost of one", prediction.money, lambda value: money(value, currency)))
    return rows
