"""Sharing the row groups of Parquet files among the tasks that scan them."""

from collections.abc import Hashable, Sequence
from itertools import groupby, pairwise
from math import ceil

from joinbench_accelerator.plan.operators import RowGroups


def cut(group: RowGroups, most_rows: int) -> list[RowGroups]:
    """In even pieces. The engine decodes only the pages that a piece needs."""
    count = max(1, ceil(group.rows / most_rows))
    return [
        group._replace(
            offset=group.offset + start,
            rows=stop - start,
            position=group.position + start,
            label=group.label + start,
        )
        for start, stop in pairwise(group.rows * n // count for n in range(count + 1))
    ]


def shares_of(groups: Sequence[RowGroups], tasks: int, is_aligned: bool) -> list[list[RowGroups]]:
    """What each task reads: a partition's rows, or else about as many as the others."""
    shares: list[list[RowGroups]] = [[] for _ in range(tasks)]
    total, before = max(1, sum(group.rows for group in groups)), 0
    for group in groups:
        by_size = min(tasks - 1, (before + group.rows // 2) * tasks // total)
        shares[group.partition if is_aligned else by_size].append(group)
        before += group.rows
    runs = (groupby(share, _run_of) for share in shares if share)
    return [[_joined_up(list(run)) for _, run in share] for share in runs]


def _run_of(group: RowGroups) -> Hashable:
    """Neighbours can be read as one if their positions and labels run on."""
    return group.path, group.partition, group.position - group.offset, group.label - group.offset


def _joined_up(run: list[RowGroups]) -> RowGroups:
    return run[0]._replace(rows=sum(group.rows for group in run))
