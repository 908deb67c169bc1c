"""What every chart shares. A chart is a Plotly figure as plain values, which the browser draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from math import ceil
from typing import Any

from joinbench.measure.records import RunRecord

# Told apart by colour-blind readers too, and legible on both a light and a dark page.
COLOURS = ("#3b7dd8", "#e8912d", "#1fa187", "#b36bc4", "#56b4e9", "#c9b020", "#d96c8a", "#8a7250")
BAD, GOOD, GREY, FAINT = "#d9453d", "#2e9e5b", "#8b93a1", "rgba(139,147,161,0.35)"
MOST_ROWS = 128
"""Of a heat map. Past it, neighbouring workers share a row."""
_LONGEST_LABEL = 24

Figure = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure
    note: str = ""
    wide: bool = False
    """Whether it needs the page's whole width."""


def figure(data: Sequence[dict[str, Any]], height: int = 300, **layout: Any) -> Figure:
    return {"data": list(data), "layout": {"height": height, **layout}}


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def text(value: object) -> str:
    """Plotly reads tags in its labels, links included, and `%{...}` where a label is a template."""
    return escape(str(value), quote=False).replace("%{", "%&#123;")


def label(value: object) -> str:
    """Short enough to leave a phone room for the plot. The end tells most names apart."""
    whole, half = str(value), _LONGEST_LABEL // 2
    return text(whole if len(whole) <= _LONGEST_LABEL else f"{whole[: half - 1]}…{whole[-half:]}")


def lines(*parts: object) -> str:
    return "<br>".join(text(part) for part in parts if part)


def brief(value: float | None) -> float | None:
    """Four digits are more than a plot shows, and a quarter of the JSON."""
    return None if value is None else float(f"{value:.4g}")


def axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **more}


def ticks(names: Sequence[object], most: int = 24) -> dict[str, Any]:
    """An axis with a name at 0, 1, 2 and so on. As categories, equal names would be merged."""
    shown = range(0, len(names), max(ceil(len(names) / most), 1))
    return {
        "tickvals": list(shown),
        "ticktext": [label(names[at]) for at in shown],
        "showgrid": False,
        "range": [-0.5, len(names) - 0.5],
    }


def rows(names: Sequence[object], most: int = 24) -> dict[str, Any]:
    """Like `ticks`, from the top down."""
    return ticks(names, most) | {"range": [len(names) - 0.5, -0.5]}


def worker_names(record: RunRecord, addresses: Sequence[str]) -> dict[str, str]:
    """The node's name for each address, numbered where it has several workers. Node by node."""
    nodes = {worker.address: worker.node for worker in record.workers}
    nodes |= {address: address.rpartition("://")[2] for address in set(addresses) - nodes.keys()}
    by_node: dict[str, list[str]] = {}
    for address in sorted(
        nodes, key=lambda address: (len(nodes[address]), nodes[address], address)
    ):
        by_node.setdefault(nodes[address], []).append(address)
    wanted = set(addresses)
    return {
        address: node if len(own) == 1 else f"{node} #{number}"
        for node, own in by_node.items()
        for number, address in enumerate(own, 1)
        if address in wanted
    }


def shared_rows(names: dict[str, str]) -> tuple[dict[str, int], list[str]]:
    """Each worker's row of a heat map, and the name of each row."""
    together, ordered = ceil(len(names) / MOST_ROWS), list(names.values())
    groups = [ordered[first : first + together] for first in range(0, len(ordered), together)]
    return (
        {address: at // together for at, address in enumerate(names)},
        [group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}" for group in groups],
    )
