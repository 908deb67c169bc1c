"""The phase that finds which of a slot's rows match, and counts the result without building it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array, Block, Fixed, has_nulls, rows_in
from joinbench_accelerator.exchange.shards import Shard
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.kernels.base import Matches, Relation
from joinbench_accelerator.plan.query import LEFT, RIGHT, SIDES
from joinbench_accelerator.radix.flags import flags_at
from joinbench_accelerator.radix.moving import in_small_buckets


@dataclass
class Unmatched:
    """Rows of one side that are given with no partner, as `Matches`."""

    probing: int
    ids: Array
    is_one_to_one: bool = False

    def __post_init__(self) -> None:
        self.rows, self.nbytes = len(self.ids), int(self.ids.nbytes)

    def pairs(self, start: int, stop: int) -> tuple[Array, Array]:
        ids = self.ids[start:stop].copy()
        return ids, np.zeros_like(ids)

    def has_unmatched(self) -> bool:
        return bool(self.rows)

    def heaviest(self, most: int) -> tuple[Array, list[int]]:
        return self.ids[:0], []


@dataclass(frozen=True)
class MatchRun:
    """Consecutive rows of a slot's result."""

    matches: Matches | Unmatched
    first_in_order: int | None = None
    """If they are consecutive rows of the probing side, the position of the first."""


def find_matches(
    schema: Schema, used: int, sides: Sequence[Shard]
) -> tuple[list[list[Block]], list[MatchRun], list[Array]]:
    """Each side's blocks, the result's rows, and each side's copied rows that match nothing here.

    Those last are `flags`, and empty unless the join keeps such rows.
    """
    is_left_smaller = rows_in(sides[LEFT].hashed) < rows_in(sides[RIGHT].hashed)
    small = LEFT if is_left_smaller and not schema.query.is_semi else RIGHT
    sides = in_small_buckets(schema, used, sides, small)
    copied, spread, hashed = zip(*map(_relations, SIDES, sides, schema.keeps), strict=True)
    runs, unseen = [], []
    for side in SIDES:
        found, lone = _runs(schema, used, copied[side], spread[1 - side])
        runs += found
        unseen.append(flags_at(schema.kernels, sides[side].copied * schema.keeps[side], lone))
    found, lone = _runs(schema, used, hashed[small], hashed[1 - small])
    runs += [*found, MatchRun(Unmatched(small, lone))]
    return (
        [relation.blocks for relation in hashed],
        [run for run in runs if run.matches.rows],
        unseen,
    )


def find_repeats(schema: Schema, used: int, side: int, shard: Shard) -> list[Matches]:
    """Of one side with itself, in which each key that repeats is among the `heaviest`."""
    copied, _, hashed = _relations(side, shard, False)
    found = [
        _match(schema, used, relation, relation)[0]
        for relation in (copied, hashed)
        if relation.meeting
    ]
    return [matches for matches in found if not matches.is_one_to_one]


def _relations(side: int, shard: Shard, keeps: bool) -> tuple[Relation, Relation, Relation]:
    """The copied, the spread and the hashed rows."""
    first, second = len(shard.copied), len(shard.copied) + len(shard.spread)
    copied = Relation(side, shard.blocks, range(first), keeps)
    hashed = replace(copied, chosen=range(second, len(copied.blocks)), bounds=shard.bounds)
    return copied, replace(copied, chosen=range(first, second)), hashed


def _runs(
    schema: Schema, used: int, building: Relation, probing: Relation
) -> tuple[list[MatchRun], Array]:
    """The result's rows, and the building rows that match nothing if the join keeps those."""
    if not building.meeting and not probing.meeting:
        return [], schema.kernels.empty(0, np.int64)
    matches, lone = _match(schema, used, building, probing)
    if schema.query.gives_pairs:
        is_in_order = _buckets(building, probing) == 1 and matches.is_one_to_one
        first = rows_in(probing.blocks[: probing.chosen.start]) if is_in_order else None
        return [MatchRun(matches, first)], lone
    if not probing.keeps or not probing.meeting:
        return [], lone
    (partners, ids), _ = matches.equal_words()
    return [MatchRun(Unmatched(probing.side, ids[(partners != 0) == schema.query.is_semi]))], lone


def _buckets(*relations: Relation) -> int:
    return max(
        (len(bounds) - 1 for relation in relations for bounds in relation.bounds or ()), default=1
    )


def _match(
    schema: Schema, used: int, building: Relation, probing: Relation
) -> tuple[Matches, Array]:
    kernels, buckets = schema.kernels, _buckets(building, probing)
    for seed in count():
        words = [
            kernels.words_of(relation.meeting, schema.keys, seed)
            for relation in (building, probing)
        ]
        matches, lone = kernels.match(building, probing, words, used, buckets)
        if (not seed and _is_exact(schema, building, probing)) or _keys_agree(
            schema, matches, building, probing
        ):
            break
    return matches, lone


def _is_exact(schema: Schema, building: Relation, probing: Relation) -> bool:
    """Whether the keys are their own words."""
    firsts: list[Any] = [block[0] for block in building.meeting + probing.meeting]
    if schema.keys > 1 or isinstance(firsts[0], Fixed):
        return schema.keys == 1 and not has_nulls(firsts)
    below = schema.tuning.exact_text_bytes
    return all(
        len(text.data) < below * len(text) and np.diff(text.offsets).max() < below
        for text in firsts[: len(building.meeting)]
    )


def _keys_agree(schema: Schema, matches: Matches, building: Relation, probing: Relation) -> bool:
    """Whether rows with equal words have equal keys. If not, another seed will part them."""
    if not matches.rows or not building.meeting:
        return True
    kernels = schema.kernels
    (partners, probed), (leaders, members) = matches.equal_words()
    for key in range(schema.keys):
        one, other = (
            kernels.reader([block[key] for block in relation.blocks])
            for relation in (building, probing)
        )
        if not (
            kernels.agree(one, partners, other, probed)
            and kernels.agree(one, leaders, one, members)
        ):
            return False
    return True
