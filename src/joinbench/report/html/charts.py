"""What every chart shares. A chart is a Plotly figure as plain values, which the browser draws."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle
from math import ceil, floor, log10
from os.path import commonprefix
from string import ascii_letters, digits
from typing import Any

from toolz import partition_all

from joinbench.measure.records import RunRecord
from joinbench.workloads import workload_of

# Told apart by colour-blind readers too, and legible on both a light and a dark page.
COLOURS = ("#3b7dd8", "#e8912d", "#1fa187", "#b36bc4", "#56b4e9", "#c9b020", "#d96c8a", "#8a7250")
BAD, GOOD, GREY, FAINT = "#d9453d", "#2e9e5b", "#8b93a1", "rgba(139,147,161,0.35)"
_ENGINES = (
    *("dask-tasks", "radix", "dask", "dask-p2p"),
    *("duckdb", "polars", "dask-broadcast", "cudf-polars"),
)
"""Each has the colour in its place, on every page."""
MOST_ROWS = 128
"""Of a heat map. Past it, neighbouring workers share a row."""
_LONGEST_LABEL = 26

Values = dict[str, Any]
"""A figure, or a part of one."""
Numbers = Iterable[float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Values
    note: str = ""
    wide: bool = False
    """Whether it needs the page's whole width."""
    hint: str = ""
    """For a reader who has a mouse."""


def figure(data: Sequence[Values], x: Values, y: Values, height: int = 300, **more: Any) -> Values:
    layout = {"height": height, "xaxis": x, "yaxis": y, "showlegend": True, **more}
    return {"data": list(data), "layout": layout}


def scatter(
    name: str, x: Iterable[Any], y: Numbers, hover: Sequence[str] = (), **more: Any
) -> Values:
    """Dots, unless a `mode` is given."""
    shown = {"hovertext": hover, "hoverinfo": "text"} if hover else {"hoverinfo": "skip"}
    points = {"x": list(x), "y": list(map(brief, y))}
    return {"type": "scatter", "mode": "markers", "name": name, **points, **shown, **more}


def bars(name: str, lengths: Numbers, at: Iterable[float], **more: Any) -> Values:
    """Horizontal ones, in the rows `at`."""
    points = {"x": list(map(brief, lengths)), "y": list(at)}
    return {"type": "bar", "orientation": "h", "name": name, "width": 0.6, **points, **more}


def heat_map(cells: Sequence[Any], top: float, scale: Values, **more: Any) -> Values:
    """Its colours go from 0 to `top`. `scale` labels them."""
    bar = scale | {"thickness": 10, "outlinewidth": 0}
    return {"type": "heatmap", "z": cells, "zmin": 0, "zmax": brief(top), "colorbar": bar, **more}


def whiskers(along: str, spans: Sequence[Sequence[float] | None]) -> Values:
    """A span is a value on the axis `along`, and the low and the high end of its line."""
    return {
        along: [brief(span[0]) if span else None for span in spans],
        f"error_{along}": {
            "array": [brief(span[2] - span[0]) if span else None for span in spans],
            "arrayminus": [brief(span[0] - span[1]) if span else None for span in spans],
            "thickness": 1.5,
        },
    }


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """An engine of ours has its colour. Other names take those that are left."""
    names, fixed = list(dict.fromkeys(names)), dict(zip(_ENGINES, COLOURS, strict=True))
    free = cycle([shade for engine, shade in fixed.items() if engine not in names] or [GREY])
    return {name: fixed.get(name) or next(free) for name in names}


def engines_of(record: RunRecord) -> dict[str, str]:
    """By the name of a result, its engine. Where there is no choice of them, the name itself."""
    names = dict.fromkeys([*record.engines, *(sample.engine for sample in record.samples)])
    engines = {name: workload_of(record.spec).case_of(name).engine or name for name in names}
    has_choice = len(set(engines.values())) > 1 or workload_of(record.spec).is_suite
    return engines if has_choice else {name: name for name in names}


def result_colours(record: RunRecord) -> dict[str, str]:
    engines = engines_of(record)
    shades = colours_of(engines.values())
    return {name: shades[engine] for name, engine in engines.items()}


def text(value: object) -> str:
    """Plotly reads tags in its labels, links included, and `%{...}` where a label is a template."""
    return escape(str(value), quote=False).replace("%{", "%&#123;")


def label(value: object) -> str:
    """Short enough to leave a phone room for the plot. The end tells most names apart."""
    whole, half = str(value), _LONGEST_LABEL // 2
    return text(whole if len(whole) <= _LONGEST_LABEL else f"{whole[: half - 1]}…{whole[-half:]}")


def labels(values: Sequence[object]) -> list[str]:
    """If cutting them short would make two alike, they lose only the words that all start with."""
    whole, short = list(map(str, values)), list(map(label, values))
    if len(set(short)) == len(set(whole)):
        return short
    shared = len(commonprefix(whole).rstrip(ascii_letters + digits))  # noqa: RUF071 - not paths
    return [text(f"…{each[shared:]}" if shared else each) for each in whole]


def lines(*parts: object) -> str:
    return "<br>".join(text(part) for part in parts if part)


def brief(value: float | None) -> float | None:
    """Four digits are more than a plot shows, and a quarter of the JSON."""
    return None if value is None else float(f"{value:.4g}")


def axis(title: str, **more: Any) -> Values:
    return {"title": {"text": title}, **more}


def log_axis(title: str, values: Sequence[float], suffix: str = "") -> Values:
    """With about five numbers, evenly apart. Plotly's own are none, or run into each other."""
    low, high = log10(min(values)), log10(max(values))
    step = max((high - low) / 4, 0.01)
    low, high = low - step / 2, high + step / 2

    def rounded(power: float) -> float:
        short = (float(f"{10**power:.{places}g}") for places in range(1, 6))
        return next(tick for tick in short if abs(log10(tick) - power) < step / 6)

    at = [rounded(step * number) for number in range(ceil(low / step), floor(high / step) + 1)]
    shown = [f"{tick:,g}{suffix}" for tick in at]
    return axis(title, type="log", range=[low, high], tickvals=at, ticktext=shown, tickangle=0)


def ticks(names: Sequence[object], most: int = 24) -> Values:
    """An axis with a name at 0, 1, 2 and so on. As categories, equal names would be merged."""
    shown = range(0, len(names), max(ceil(len(names) / most), 1))
    return {
        "tickvals": list(shown),
        "ticktext": labels([names[at] for at in shown]),
        "showgrid": False,
        "ticklabeloverflow": "allow",
        "range": [-0.5, len(names) - 0.5],
    }


def rows(names: Sequence[object], most: int = 24, below: Sequence[str | None] = ()) -> Values:
    """Like `ticks`, from the top down. Each name may have a second line `below` it."""
    shown = ticks(names, most)
    for tick, at in enumerate(shown["tickvals"]):
        if below and below[at]:
            shown["ticktext"][tick] += f"<br>{label(below[at])}"
    return shown | {"range": [len(names) - 0.5, -0.5]}


def worker_names(record: RunRecord, addresses: Iterable[str]) -> dict[str, str]:
    """Node by node. A worker that was never inspected goes by its address."""
    wanted, known = set(addresses), record.worker_names()
    others = sorted(wanted - known.keys(), key=lambda address: (len(address), address))
    names = known | {address: address.rpartition("://")[2] for address in others}
    return {address: name for address, name in names.items() if address in wanted}


def shared_rows(names: dict[str, str]) -> tuple[dict[str, int], list[str]]:
    """Each worker's row of a heat map, and the name of each row."""
    together = ceil(len(names) / MOST_ROWS)
    groups = partition_all(together, names.values())
    return (
        {address: at // together for at, address in enumerate(names)},
        [group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}" for group in groups],
    )
