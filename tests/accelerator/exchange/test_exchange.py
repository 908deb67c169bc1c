"""The exchange moves one table by key, with no join, as a group-by or a sort would have it."""

import numpy as np
import pytest

from joinbench_accelerator.columns import Fixed
from joinbench_accelerator.dask.peers import Alone
from joinbench_accelerator.exchange.filtering import taken
from joinbench_accelerator.exchange.p2p.packing import packed, unpacked
from joinbench_accelerator.exchange.p2p.reading import BucketRows, ids_in_order
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec, Stream
from joinbench_accelerator.exchange.shards import (
    Routing,
    Shard,
    gathered,
    relay,
    split,
    split_by_number,
)
from joinbench_accelerator.kernels.base import RowFormat

FORM = RowFormat("cpu", keys=1)
KEYS = np.random.default_rng(0).integers(0, 50, 600).astype(np.uint64)
PARTITIONS = [
    [Fixed(KEYS[rows]), Fixed(rows)] for rows in np.split(np.arange(600, dtype=np.uint64), 6)
]


def values(blocks, column):
    return [value for block in blocks for value in block[column].values.tolist()]


def assert_are_groups(parts):
    keys = [set(values(blocks, 0)) for blocks in parts]
    assert sum(map(len, keys)) == 50 > max(map(len, keys))
    assert sorted(row for blocks in parts for row in values(blocks, -1)) == list(range(600))


def test_a_keys_rows_meet_after_two_stages_of_tasks():
    routing = Routing(FORM, fanouts=(2, 3))
    first = zip(*(split(routing, 0, [block]) for block in PARTITIONS), strict=True)
    second = [relay(routing, 1, 0, gathered("cpu", shards)) for shards in first]
    assert_are_groups([shard.blocks for shards in second for shard in shards])


def test_numbered_rows_keep_their_order_whichever_shard_comes_first():
    def shards_of(place):
        numbers = (PARTITIONS[place][0].values // 10).astype(np.uint32)
        return split_by_number(
            Routing(FORM, [2], buckets=3), [(place, [PARTITIONS[place]], [numbers])]
        )

    slots = [
        gathered("cpu", shards) for shards in zip(*map(shards_of, (3, 0, 5, 1, 4, 2)), strict=True)
    ]
    for number in range(6):
        rows = values(slots[number % 2].in_order(number // 2), 1)
        assert rows == np.flatnonzero(number == KEYS // 10).tolist()


@pytest.mark.parametrize("spills", [False, True])
def test_a_keys_rows_meet_in_their_order_by_p2p(spills):
    peers = Alone(ExchangeSpec("one table", FORM, (6,), 2, 3, 2**20, False, False))
    for place in (3, 0, 5, 1, 4, 2):
        peers.exchange.send(0, place, Shard("cpu", [PARTITIONS[place]]), 3)
    peers.flush(())
    parts = []
    for slot in (peers.exchange.inbox.sealed(number, spills) for number in range(2)):
        for bucket in range(3):
            blocks = list(BucketRows(slot, slot.segments[Stream(0)], bucket).blocks())
            parts.append(taken(FORM.kernels, blocks, ids_in_order(FORM, blocks)))
    assert_are_groups(parts)
    assert all(values(blocks, -1) == sorted(values(blocks, -1)) for blocks in parts)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64, np.int64])
def test_values_come_back_from_their_packing(dtype):
    random, width = np.random.default_rng(0), np.dtype(dtype).itemsize
    for bits in range(8 * width):
        for least in (0, -5, -(2 ** (8 * width - 1)), 2 ** (8 * width - 1) - 2**bits):
            steps = np.append(random.integers(0, 2**bits, 99, np.uint64), np.uint64(2**bits - 1))
            values = (steps + np.array(least).astype(np.uint64)).astype(dtype)
            packing, narrow = packed(values)
            assert (unpacked([packing], [narrow.view(np.uint8)])[0] == values).all()
            assert (narrow.itemsize < width) == (bits <= 4 * width)
