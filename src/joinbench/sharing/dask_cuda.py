"""One run of dask-cuda's `local_cudf_merge`, from its settings as its JSON files name them."""

from collections.abc import Iterable, Sequence

from joinbench.measure.records import Link, RunRecord
from joinbench.sharing.foreign import Cells, foreign_run

SOURCE = "dask-cuda"
ROW_BYTES = 16
"""Both of its tables have two int64 columns."""

Pair = tuple[str, str, float]
"""The receiver, the sender, and the median bytes per second between them."""

_METHOD = (
    "dask-cuda timed this. It checks no answer, shuffles an index too and does not synchronise "
    "the GPU, so its figures are near joinbench's, not equal."
)
_LINKS = "Its links are the median rates of the join's own transfers, over all repeats."
_PROTOCOLS = {"tcp": "tcp", "tls": "tcp", "ucx": "ucx", "ucxx": "ucx", "ucx-old": "ucx"}


def merge_run(
    cells: Cells,
    times_s: Sequence[float],
    input_bytes: int | None,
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
    chunk_rows, chunks = cells.count("rows_per_chunk", 10**12), _chunks(cells)
    left_rows, right_rows = table_rows(cells) or (None, None)
    engine, device = _engine(cells, notes), cells.choice("merge_type", "cpu", "gpu")
    protocol = _protocol(cells, [*addresses, *(link.source for link in links)], notes)
    is_ucx = protocol == "ucx" == _PROTOCOLS.get(cells.text("protocol") or "")
    is_manual = is_ucx and cells.text("ucx_transport_selection") in (None, "manual")
    spec = {
        "name": f"{SOURCE} merge",
        "cluster": {
            "workers": cells.count("num_workers") or len(addresses) or None,
            "threads_per_worker": cells.count("worker_threads"),
            "device": device,
            "protocol": protocol,
            "gpu": {"device_memory_limit": _memory_limit(cells)},
            "ucx": {"infiniband": cells.flag("ib"), "nvlink": cells.flag("nvlink")}
            if is_manual
            else {},
        },
        "workload": {
            "kind": "join",
            "dataset": "merge",
            "how": "inner",
            "rows": max(left_rows, right_rows) if left_rows and right_rows else None,
            # Before the chunks could be chosen, each worker had one of each table.
            "rows_per_worker": None if any(chunks) else chunk_rows,
            "partitions": chunks[0] if chunks[0] == chunks[1] else None,
            "engines": [engine],
            "match_fraction": _match_fraction(cells, notes),
        },
        "repeats": len(times_s),
    }
    return foreign_run(
        SOURCE,
        identity,
        spec,
        [(engine, seconds) for seconds in times_s],
        device=device,
        left_rows=left_rows,
        right_rows=right_rows,
        left_partitions=chunks[0],
        right_partitions=chunks[1],
        input_bytes=input_bytes,
        links=links,
        notes=notes,
    )


def table_rows(cells: Cells) -> tuple[int, int] | None:
    rows, (left, right) = cells.count("rows_per_chunk", 10**12), _chunks(cells)
    return (rows * left, rows * right) if rows and left and right else None


def _chunks(cells: Cells) -> tuple[int | None, int | None]:
    return cells.count("base_chunks", 10**5), cells.count("other_chunks", 10**5)


def _engine(cells: Cells, notes: list[str]) -> str:
    """Ours that asks Dask for the same join. It sets Dask's shuffle method to `tasks`."""
    backend = cells.text("backend") or "dask"
    broadcast = cells.choice("broadcast", "true", "false", "default")
    if backend == "dask-noop":
        notes.append("The back end dask-noop times Dask's scheduling, and joins nothing.")
    if backend != "dask":
        return backend
    if broadcast == "default":
        notes.append("Dask was free to broadcast a table, and the file does not say if it did.")
    return "dask-broadcast" if broadcast == "true" else "dask-tasks"


def _protocol(cells: Cells, addresses: Sequence[str], notes: list[str]) -> str | None:
    """It prints its own option, which a cluster that it did not start never saw."""
    stated = _PROTOCOLS.get(cells.choice("protocol", *_PROTOCOLS) or "")
    schemes = {_PROTOCOLS.get(address.partition("://")[0]) for address in addresses}
    used = schemes.pop() if len(schemes) == 1 else None
    if used and stated and used != stated:
        notes.append(f"The file says {stated}, but its workers' addresses are {used}.")
    return used or stated


def _memory_limit(cells: Cells) -> int | None:
    is_off = cells.text("device_memory_limit") == "0"
    return None if is_off else cells.size_bytes("device_memory_limit")


def _match_fraction(cells: Cells, notes: list[str]) -> float | None:
    fraction = cells.number("frac_match")
    if fraction is not None and fraction > 1:
        raise cells.fault("frac_match", "from 0 to 1")
    if fraction == 0:
        notes.append("dask-cuda takes --frac-match 0 for 1, so every row matched.")
        return 1.0
    return fraction
