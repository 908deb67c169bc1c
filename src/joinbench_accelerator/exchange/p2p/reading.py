"""Reading a slot's rows back, a bucket at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from toolz import partition_all

from joinbench_accelerator.columns import Array, Block, concat, ids_at, lengths_of, starts_of
from joinbench_accelerator.exchange.p2p.inbox import Slot
from joinbench_accelerator.exchange.p2p.spill import Segment
from joinbench_accelerator.kernels.base import RowFormat

_READ_AHEAD = 256


@dataclass(frozen=True)
class BucketRows:
    """One table's, in one bucket."""

    slot: Slot
    segments: Sequence[Segment]
    bucket: int

    def __len__(self) -> int:
        return sum(map(self._length, self.segments))

    def _length(self, segment: Segment) -> int:
        return int(segment.bounds[self.bucket + 1] - segment.bounds[self.bucket])

    def blocks(self, only_keys: bool = False) -> Iterator[Block]:
        for some in partition_all(_READ_AHEAD, filter(self._length, self.segments)):
            for segment in some:
                self.slot.expect(segment, self.bucket, only_keys)
            yield from (self.slot.read(segment, self.bucket, only_keys) for segment in some)


def ids_in_order(form: RowFormat, blocks: list[Block]) -> Array:
    """That of the partitions that they came from, and then their own. No attempt changes it."""
    kernels, lengths = form.kernels, lengths_of(blocks)
    numbers = concat([block[form.keys] for block in blocks], kernels.empty).values
    # Only where each run of one partition's rows starts goes to the host.
    changes = kernels.to_host(np.flatnonzero(numbers[1:] != numbers[:-1])) + 1
    firsts = np.union1d(changes, starts_of(lengths)[1:-1])
    order = np.argsort(kernels.to_host(numbers[kernels.to_device(firsts)]), kind="stable")
    runs, first_ids = np.diff(firsts, append=len(numbers))[order], ids_at(firsts[order], lengths)
    # Each id is one more than the last, except where a run starts.
    (ids := kernels.empty(len(numbers), np.int64))[:] = 1
    jumps = first_ids - np.append(0, first_ids + runs - 1)[:-1]
    ids[kernels.to_device(np.cumsum(runs) - runs)] = kernels.to_device(jumps)
    return np.cumsum(ids, out=ids)
