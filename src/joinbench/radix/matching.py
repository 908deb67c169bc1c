"""The phase that finds which of a slot's rows match, and counts the result without building it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from joinbench.radix.backend import Matches, Relation
from joinbench.radix.columns import (
    Array,
    Block,
    Fixed,
    has_nulls,
    lengths_of,
    positions,
    rows_in,
    starts_of,
)
from joinbench.radix.exchange import Shard
from joinbench.radix.schema import LEFT, RIGHT, SIDES, Schema


@dataclass
class Unmatched:
    """Rows of one side that have no partner, as `Matches`."""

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
class Run:
    """Consecutive rows of a slot's result."""

    matches: Matches | Unmatched
    first_in_order: int | None = None
    """If they are consecutive rows of the probing side, the position of the first."""


def find_matches(
    schema: Schema, used: int, sides: Sequence[Shard]
) -> tuple[list[list[Block]], list[Run], list[Array]]:
    """Each side's blocks, the result's rows, and each side's copied rows that match nothing here.

    Those last are packed bits on the host, and empty unless the join keeps such rows.
    """
    blocks = [shard.copied + shard.spread + shard.hashed for shard in sides]
    copied, spread, hashed = [], [], []
    for side, (shard, own, keeps) in enumerate(zip(sides, blocks, schema.keeps, strict=True)):
        first, second = len(shard.copied), len(shard.copied) + len(shard.spread)
        copied.append(Relation(side, own, range(first), keeps))
        spread.append(Relation(side, own, range(first, second), keeps))
        hashed.append(Relation(side, own, range(second, len(own)), keeps, shard.bounds))

    runs, unseen = [], []
    for side in SIDES:
        found, lone = _match(schema, 1, copied[side], spread[1 - side])
        flags = np.zeros(rows_in(sides[side].copied) * schema.keeps[side], bool)
        starts = starts_of(lengths_of(sides[side].copied))
        flags[positions(schema.kernels.to_host(lone), starts)] = True
        runs += found
        unseen.append(np.packbits(flags))
    small = LEFT if rows_in(sides[LEFT].hashed) < rows_in(sides[RIGHT].hashed) else RIGHT
    buckets = max((len(bounds) - 1 for shard in sides for bounds in shard.bounds), default=1)
    found, lone = _match(schema, used, hashed[small], hashed[1 - small], buckets)
    runs += [*found, Run(Unmatched(small, lone))]
    return blocks, [run for run in runs if run.matches.rows], unseen


def _match(
    schema: Schema, used: int, building: Relation, probing: Relation, buckets: int = 1
) -> tuple[list[Run], Array]:
    """The matches, and the building rows without one if the join keeps those."""
    kernels = schema.kernels
    if not building.own and not probing.own:
        return [], kernels.empty(0, np.int64)
    for seed in count():
        words = [
            kernels.words_of(relation.own, schema.keys, seed) for relation in (building, probing)
        ]
        matches, lone = kernels.match(building, probing, words, used, buckets)
        if _keys_agree(schema, matches, building, probing):
            break
    is_in_order = buckets == 1 and matches.is_one_to_one
    first = rows_in(probing.blocks[: probing.chosen.start]) if is_in_order else None
    return [Run(matches, first)], lone


def _keys_agree(schema: Schema, matches: Matches, building: Relation, probing: Relation) -> bool:
    """Whether rows with equal words have equal keys. If not, another seed will part them."""
    firsts = [block[0] for block in building.own + probing.own]
    is_exact = schema.keys == 1 and isinstance(firsts[0], Fixed) and not has_nulls(firsts)
    if is_exact or not matches.rows or not building.own:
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
