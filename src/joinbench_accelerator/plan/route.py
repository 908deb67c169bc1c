"""Whether a join's rows travel as tasks' results, or by `p2p`."""

from collections.abc import Sequence
from math import ceil

from joinbench_accelerator.dask.site import Site
from joinbench_accelerator.dask.tables import Table, origins_of
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import PARTITIONS_PER_THREAD, Layout

_USUAL_PARTITION_BYTES = 64 * 2**20
"""Of a partition of unknown size. It is `read_csv`'s."""
_COPIES = 4
"""At their peak, tasks hold about this many times their inputs."""
_PIECES_PER_PARTITION = 2
_BYTES_PER_PIECE = 2**18
"""P2P takes as much longer over a partition, or a thread over these bytes, as the scheduler takes
over so many pieces."""


def sizes_bytes(site: Site, tables: Sequence[Table]) -> tuple[int, int]:
    """What the tables are made from: the part that is known, and a guess at the whole."""
    known_bytes = guess_bytes = 0
    for table in tables:
        for own in [table] if site.size_bytes(table) is not None else origins_of(table) or [table]:
            size_bytes = site.size_bytes(own)
            known_bytes += size_bytes or 0
            guess_bytes += own.npartitions * _USUAL_PARTITION_BYTES * (size_bytes is None)
    return known_bytes, known_bytes + guess_bytes


def goes_by_p2p(schema: Schema, site: Site, tables: Sequence[Table], layout: Layout) -> bool:
    counts = [own.npartitions for own in tables]
    threads, memory_bytes = site.cluster.all_threads, site.cluster.memory_bytes
    # P2P would take all the rows of a cross join to one worker.
    if schema.query.how == "cross":
        return False
    if not site.name:
        return 2 * layout.known_bytes > memory_bytes
    known_bytes, guess_bytes = sizes_bytes(site, tables)
    may_not_fit = _COPIES * guess_bytes > memory_bytes
    if layout.is_as_dask and layout.is_at_widest:
        return True
    if not any(schema.query.unique) and (small := layout.broadcast_side(counts)) is not None:
        return may_not_fit and schema.needs_tally(small)
    spared = _PIECES_PER_PARTITION * (sum(counts) + layout.partitions)
    return may_not_fit or layout.pieces(counts) > spared + known_bytes / threads / _BYTES_PER_PIECE


def p2p_partitions(tables: Sequence[Table], layout: Layout) -> int:
    """Of the result: as many as either table has, or more if they are known to be large."""
    cluster, most = layout.cluster, max(own.npartitions for own in tables)
    busy = min(cluster.all_threads, most)
    return max(most, ceil(layout.known_bytes / cluster.slot_bytes), busy * PARTITIONS_PER_THREAD[0])
