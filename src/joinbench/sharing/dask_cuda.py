"""One run of dask-cuda's `local_cudf_merge`, from its settings as its JSON files name them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from joinbench.measure.records import Link, RunRecord
from joinbench.sharing.cells import FRACTION, SIZE, TEXT, choice, count
from joinbench.sharing.other_tools import other_tool_run

SOURCE = "dask-cuda"
ROW_BYTES = 16
"""Both of its tables have two int64 columns."""

Settings = dict[str, Any]
"""Each of `SETTINGS`, or None where the file does not give it."""
Pair = tuple[str, str, float]
"""The receiver, the sender, and the median bytes per second between them."""

_METHOD = (
    "dask-cuda timed this. It checks no answer, shuffles an index too and does not synchronise "
    "the GPU, so its figures are near joinbench's, not equal."
)
_LINKS = "Its links are the median rates of the join's own transfers, over all repeats."
_PROTOCOLS = {"tcp": "tcp", "tls": "tcp", "ucx": "ucx", "ucxx": "ucx", "ucx-old": "ucx"}
SETTINGS = {
    **dict.fromkeys(("backend", "ucx_transport_selection"), TEXT),
    **dict.fromkeys(("num_workers", "worker_threads"), count()),
    **dict.fromkeys(("base_chunks", "other_chunks"), count(10**5)),
    **dict.fromkeys(("ib", "nvlink"), choice("true", "false")),
    "rows_per_chunk": count(10**12),
    "merge_type": choice("cpu", "gpu"),
    "broadcast": choice("true", "false", "default"),
    "protocol": choice(*_PROTOCOLS),
    "frac_match": FRACTION,
    # 0 turns spilling off.
    "device_memory_limit": SIZE._replace(is_allowed=lambda _: True),
    "data_processed": SIZE,
}


def read_settings(given: Mapping[str, tuple[object, int]]) -> Settings:
    """From each name's value and line."""
    return {
        name: cell.read(name, *given[name]) if name in given else None
        for name, cell in SETTINGS.items()
    }


def merge_run(
    settings: Settings,
    times_s: Sequence[float],
    pairs: Iterable[Pair],
    addresses: Sequence[str],
    identity: object,
) -> RunRecord:
    notes = [_METHOD]
    links = [
        Link(source=sender, target=receiver, cold_s=None, bytes_per_s=rate, transport=None)
        for receiver, sender, rate in pairs
        if rate
    ]
    notes += [_LINKS] if links else []
    chunks = settings["base_chunks"], settings["other_chunks"]
    left_rows, right_rows = table_rows(settings) or (None, None)
    engine, stated = _engine(settings, notes), _PROTOCOLS.get(settings["protocol"])
    protocol = _protocol(stated, [*addresses, *(link.source for link in links)], notes)
    is_manual = settings["ucx_transport_selection"] in (None, "manual")
    ucx = {"infiniband": settings["ib"], "nvlink": settings["nvlink"]}
    ucx = ucx if is_manual and protocol == stated == "ucx" else {}
    if (match_fraction := settings["frac_match"]) == 0:
        notes.append("dask-cuda takes --frac-match 0 for 1, so every row matched.")
        match_fraction = 1.0
    spec = {
        "name": f"{SOURCE} merge",
        "cluster": {
            "workers": settings["num_workers"] or len(addresses) or None,
            "threads_per_worker": settings["worker_threads"],
            "device": settings["merge_type"],
            "protocol": protocol,
            "gpu": {"device_memory_limit": settings["device_memory_limit"] or None},
            "ucx": {key: word == "true" for key, word in ucx.items() if word},
        },
        "workload": {
            "kind": "join",
            "dataset": "merge",
            "how": "inner",
            "rows": max(left_rows, right_rows) if left_rows and right_rows else None,
            # Before the chunks could be chosen, each worker had one of each table.
            "rows_per_worker": None if any(chunks) else settings["rows_per_chunk"],
            "partitions": chunks[0] if chunks[0] == chunks[1] else None,
            "engines": [engine],
            "match_fraction": match_fraction,
        },
        "repeats": len(times_s),
    }
    return other_tool_run(
        SOURCE,
        identity,
        spec,
        [(engine, seconds) for seconds in times_s],
        device=settings["merge_type"],
        left_rows=left_rows,
        right_rows=right_rows,
        left_partitions=chunks[0],
        right_partitions=chunks[1],
        input_bytes=settings["data_processed"],
        links=links,
        notes=notes,
    )


def table_rows(settings: Settings) -> tuple[int, int] | None:
    rows, left, right = (settings[key] for key in ("rows_per_chunk", "base_chunks", "other_chunks"))
    return (rows * left, rows * right) if rows and left and right else None


def _engine(settings: Settings, notes: list[str]) -> str:
    """Ours that asks Dask for the same join. It sets Dask's shuffle method to `tasks`."""
    backend, broadcast = str(settings["backend"] or "dask"), settings["broadcast"]
    if backend == "dask-noop":
        notes.append("The back end dask-noop times Dask's scheduling, and joins nothing.")
    if backend != "dask":
        return backend
    if broadcast == "default":
        notes.append("Dask was free to broadcast a table, and the file does not say if it did.")
    return "dask-broadcast" if broadcast == "true" else "dask-tasks"


def _protocol(stated: str | None, addresses: Sequence[str], notes: list[str]) -> str | None:
    """It prints its own option, which a cluster that it did not start never saw."""
    schemes = {_PROTOCOLS.get(address.partition("://")[0]) for address in addresses}
    used = schemes.pop() if len(schemes) == 1 else None
    if used and stated and used != stated:
        notes.append(f"The file says {stated}, but its workers' addresses are {used}.")
    return used or stated
