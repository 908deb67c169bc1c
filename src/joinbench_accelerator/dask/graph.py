"""The join's tasks:

    survey -> decide -> split -> piece (-> relay -> piece ...) -> match -> tally -> partition

A broadcast that is evident from the tables' sizes starts at the match.
The scheduler imports this module, so nothing that it imports may need Numba or CuPy.

- `survey` counts each source's rows, and samples 1,024 keys a side.
- `decide` chooses a broadcast or a shuffle, finds the hot keys and makes the Bloom filter. With few
  sources, each split repeats that itself.
- `split` scatters rows into buckets, and `piece` picks out one slot's, so that only those travel.
  Where rows may be spilled, `packed` has all of a split's pieces taken together.
- `relay` splits again, when there are more than 40 slots.
- `match` builds and probes a cache-sized table for each bucket, and counts the slot's result.
- `tally` adds up the counts, gives every partition the same types, and refuses a result that cannot
  fit. An inner join on up to 4 slots does without it, unless it has `validate` or unknown
  categories.
- `partition` gives one of the even parts of a slot's result.

So a shuffle waits for the scheduler five times, and a broadcast of known sizes twice. A tally adds
one round, or two with more than 4 slots, where the decision takes one too. Tasks are pure, so Dask
can run again what a lost worker held.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from operator import getitem
from typing import Any

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from distributed.utils import key_split_group
from toolz import partition_all

from joinbench_accelerator.dask.budget import input_bytes, room_for
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import SlotLayout, Source
from joinbench_accelerator.plan.strategy import Latitude, Strategy
from joinbench_accelerator.radix import as_dask, broadcast, moving, result
from joinbench_accelerator.radix.survey import decide, survey

_TALLIES_AT_ONCE = 64
_REPEATED_UP_TO = 4
# Dask takes a large group of tasks that has fewer dependencies than this for loaders of data, and
# sends them to any worker, however large their inputs.
_ROOTISH_BELOW = 5
_GROWTH = {"survey": 0.25, "split": 1.25, "relay": 1.25, "match": 2}
"""About what a step takes, besides its inputs and as a multiple of them."""


Step = Callable[..., Any]


def on_device(step: Step, schema: Schema, *arguments: Any) -> Any:
    size_bytes = _GROWTH.get(step.__name__, 0) * input_bytes()
    with room_for(schema.device, size_bytes), schema.kernels.running(step.__name__, arguments):
        return step(schema, *arguments)


class Graph:
    def __init__(
        self,
        schema: Schema,
        layout: SlotLayout,
        small: int | None,
        token: str,
        keys: Sequence[Sequence[Key]],
    ) -> None:
        """Given the side that the plan broadcasts, and the keys of each table's partitions."""
        layout = layout.recounted(list(map(len, keys)))
        self._schema, self._layout, self._token = schema, layout, token
        self.tasks: dict[Key, Any] = {}
        self._keys, self._counts = keys, list(map(len, keys))
        self._sources = layout.sources
        self._small = small
        self._frames = [
            [
                List(*(TaskRef(table[number]) for number in numbers))
                for table, numbers in zip(keys, source.partitions, strict=True)
            ]
            for source in self._sources
        ]

    def completed(self, name: str) -> dict[Key, Any]:
        """Every task. Those that give the result's partitions have this name."""
        schema, layout, small = self._schema, self._layout, self._small
        if layout.is_as_dask:
            self._add_partitions(name, self._add_matches_as_dask(), False, as_dask.partition)
        elif small is None:
            # Where its round costs little, a tally lets a refusal give the whole result's size.
            is_quick = layout.slots <= _REPEATED_UP_TO and layout.cluster.has_workers
            needs_tally = schema.shuffle_needs_tally or not is_quick
            self._add_partitions(name, self._add_shuffled_matches(), needs_tally)
        else:
            self._add_partitions(
                name, self._add_broadcast_matches(small), schema.needs_tally(small)
            )
        return self.tasks

    def _key(self, step: str, *index: int) -> Key:
        return (f"radix-{step}-{self._token}", *index)

    def _add(self, key: Key, step: Step, *arguments: Any) -> TaskRef:
        self.tasks[key] = Task(key, step, *arguments)
        return TaskRef(key)

    def _add_on_device(self, key: Key, step: Step, *arguments: Any) -> TaskRef:
        return self._add(key, on_device, step, self._schema, *arguments)

    def _add_shared(self, key: Key, inputs: int, step: Step, *arguments: Any) -> Task | TaskRef:
        """A small step that many tasks need. With few inputs each repeats it, to save a wait."""
        if inputs <= _REPEATED_UP_TO:
            return Task(None, step, *arguments)
        return self._add(key, step, *arguments)

    def _add_broadcast_matches(self, small: int) -> list[TaskRef]:
        frames: list[Any] = [None, None]
        copied = List(*map(TaskRef, self._keys[small]))
        frames[small] = self._add_shared(
            self._key("broadcast", 0), len(self._keys[small]), list, copied
        )
        large: dict[int, list[Key]] = defaultdict(list)
        for source in self._sources:
            large[source.slot] += [self._keys[1 - small][n] for n in source.partitions[1 - small]]
        shares = []
        for slot in range(self._layout.slots):
            frames[1 - small] = List(*map(TaskRef, large[slot]))
            rest = 1 - small, self._layout.cuts(slot), *frames
            shares.append(self._add_on_device(self._key("match", slot), broadcast.match, *rest))
        return shares

    def _add_shuffled_matches(self) -> list[TaskRef]:
        layout, received = self._layout, self._add_exchange(self._add_decision())
        return [
            self._add_on_device(
                self._key("match", slot),
                result.match,
                layout.slots,
                layout.cuts(slot),
                List(*pieces),
            )
            for slot, pieces in sorted(received.items())
        ]

    def _add_matches_as_dask(self) -> list[TaskRef]:
        layout, senders = self._layout, []
        shape = self._add_decision(), layout.slots, layout.partitions
        for number, (source, frames) in enumerate(zip(self._sources, self._frames, strict=True)):
            key = self._key("split", number)
            task = self._add_on_device(key, as_dask.split, *shape, source, *frames)
            senders.append((source.slot, task))
        return [
            self._add_on_device(
                self._key("match", slot),
                as_dask.match,
                layout.cuts(slot),
                List(*pieces),
            )
            for slot, pieces in sorted(self._add_pieces(0, senders).items())
        ]

    def _shares(self, source: Source) -> list[float]:
        return [
            len(numbers) / count * (side == self._layout.smaller)
            for side, (numbers, count) in enumerate(
                zip(source.partitions, self._counts, strict=True)
            )
        ]

    def _add_decision(self) -> Task | TaskRef:
        hosts = self._layout.cluster.sharing_hosts
        surveys = [
            self._add_on_device(
                self._key("survey", number), survey, hosts, self._shares(source), *frames
            )
            for number, (source, frames) in enumerate(zip(self._sources, self._frames, strict=True))
        ]
        facts = Latitude.of(self._layout), List(*surveys)
        return self._add_shared(self._key("decide", 0), len(surveys), decide, self._schema, *facts)

    def add_description(self) -> Key:
        key = self._key("describe", 0)
        small = self._small
        self.tasks[key] = Task(key, str, self._add_decision() if small is None else Strategy(small))
        return key

    def _add_exchange(self, decision: Task | TaskRef) -> dict[int, list[TaskRef]]:
        """Returns the pieces that each slot ends up with."""
        layout, senders = self._layout, []
        for number, (source, frames) in enumerate(zip(self._sources, self._frames, strict=True)):
            key, home = self._key("split", number), layout.digit(source.slot, 0)
            task = self._add_on_device(key, moving.split, decision, layout.fanouts, home, *frames)
            senders.append((source.slot, task))
        received = self._add_pieces(0, senders)
        for stage in range(1, len(layout.fanouts)):
            senders = []
            for slot in sorted(received):
                rest = decision, layout.fanouts, stage, layout.digit(slot, stage)
                key, pieces = self._key("relay", stage, slot), List(*received[slot])
                senders.append((slot, self._add_on_device(key, moving.relay, *rest, pieces)))
            received = self._add_pieces(stage, senders)
        return received

    def _add_pieces(
        self, stage: int, senders: list[tuple[int, TaskRef]]
    ) -> dict[int, list[TaskRef]]:
        ways = self._layout.fanouts[stage]
        received: dict[int, list[TaskRef]] = defaultdict(list)
        threads = self._layout.cluster.all_threads
        for number, (slot, sender) in enumerate(senders):
            pieces = []
            for way in range(ways):
                # Small groups keep pieces by their senders: see _ROOTISH_BELOW.
                group = (number * ways + way) // threads if len(senders) < _ROOTISH_BELOW else 0
                key = (f"radix-piece-{self._token}-{stage}-{group}", number, way)
                self.tasks[key] = Task(key, getitem, sender, way)
                pieces.append(TaskRef(key))
            # Dask would put off each piece until it is needed, and so read a spilled sender back
            # once for each. Waiting on a task that needs them all has them taken together.
            after = []
            if self._layout.may_spill:
                packed = self._key("packed", stage, number)
                after.append(self._add(packed, moving.no_piece, *pieces))
            for way, piece in enumerate(pieces):
                received[self._layout.with_digit(slot, stage, way)] += [*after, piece]
        return received

    def _add_partitions(
        self,
        name: str,
        shares: list[TaskRef],
        needs_tally: bool,
        step: Step = result.partition,
    ) -> None:
        slots, partitions = len(shares), self._layout.partitions
        ruling = self._add_ruling(shares) if needs_tally else None
        is_rootish = partitions > 2 * self._layout.cluster.all_threads
        lacking = (_ROOTISH_BELOW - slots * (1 + needs_tally)) * is_rootish
        anchors = self._add_anchors(shares[(partitions - 1) % slots], lacking)
        for number in range(partitions):
            cut, slot = divmod(number, slots)
            rest = (True, ruling, *anchors) if number == partitions - 1 else (False, ruling)
            self._add_on_device((name, number), step, shares[slot], cut, *rest)

    def _add_anchors(self, share: TaskRef, lacking: int) -> list[TaskRef]:
        """More dependencies, for any one partition, keep all by their shares: see _ROOTISH_BELOW.

        Dask counts all the tasks of a dependency's group. What the share was made from is already
        where it is needed, and so serves best, unless the memory is wanted.
        """
        anchors = []
        if lacking > 0 and not self._layout.may_spill:
            sizes = Counter(map(key_split_group, chain(self.tasks, *self._keys)))
            for key in sorted(self.tasks[share.key].dependencies, key=str):
                if lacking > 0 and (size := sizes.pop(key_split_group(key), 0)):
                    anchors.append(TaskRef(key))
                    lacking -= size
        return anchors + [
            self._add(self._key("anchor", n), moving.no_piece) for n in range(lacking)
        ]

    def _add_ruling(self, shares: list[TaskRef]) -> Task | TaskRef:
        tallies = [
            self._add(self._key("tally", 0, slot), getattr, share, "tally")
            for slot, share in enumerate(shares)
        ]
        level = 1
        while len(tallies) > _TALLIES_AT_ONCE:
            tallies = [
                self._add(self._key("tally", level, number), result.total, List(*some))
                for number, some in enumerate(partition_all(_TALLIES_AT_ONCE, tallies))
            ]
            level += 1
        rest = self._schema, self._layout.partitions, List(*tallies)
        return self._add_shared(self._key("tally", level, 0), len(shares), result.judge, *rest)
