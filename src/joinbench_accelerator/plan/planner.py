"""How a query's operators are run: which table of a join is read first, and how rows move."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from joinbench_accelerator.plan import row_groups
from joinbench_accelerator.plan.operators import (
    KEPT_SHARE,
    Aggregate,
    Filter,
    Join,
    Layout,
    Operator,
    Rank,
    Source,
    simplified,
)
from joinbench_accelerator.plan.query import LEFT, RIGHT
from joinbench_accelerator.plan.sizes import Cluster
from joinbench_accelerator.plan.stages import (
    Call,
    Input,
    Partitions,
    Stage,
    check_shards,
    exchanged,
    gathered,
    held,
    reading,
    spilled,
)
from joinbench_accelerator.plan.terms import (
    Term,
    Unsupported,
    columns_of,
    leaves,
    packed,
    width_bytes,
)

FEWEST_TASK_ROWS = 2**18
"""Fewer are not worth a task."""
MOST_TASK_ROWS = 2**23
BROADCAST_ROWS = 2**20
"""Every task builds its own hash table, which for more rows costs more than fetching some."""
_TASK_SHARE = 1 / 12
"""Of a thread's memory, for a task's input. The engine takes several times as much."""
_HELD_SHARE = 1 / 3
"""Of the workers' memory, for the rows between two stages.

Dask lets results fill 60% before it spills any, which would leave the engine too little.
"""
_IDLE_BYTES = 300 * 10**6
"""What a worker holds once it has loaded its libraries."""
_TREE_SHARDS = 8192


class Result(NamedTuple):
    table: Operator
    terms: tuple[Term, ...]
    layout: Layout


class KeyFilter(NamedTuple):
    """Rows that fail it can match nothing in a later join. Applying it is never necessary."""

    key: Term
    stage: Stage


def plan_query(results: Sequence[Result], cluster: Cluster) -> list[Stage]:
    """For each result, a stage with a task for each partition, and its rows in Dask's order."""
    planner, tables = _Planner(cluster), []
    for number, (table, terms, layout) in enumerate(results):
        needed = [*terms, layout.partition, *layout.order]
        tables.append((simplified(table, columns_of(needed)), needed))
        planner.note(*tables[-1], user=number)
    stages = []
    for (table, needed), (_, terms, layout) in zip(tables, results, strict=True):
        stage = planner.stage_for(table, needed, [], layout)
        stages.append(_ordered(planner.laid_out(stage, table, terms, layout), layout))
    return stages


def _ordered(stage: Stage, layout: Layout) -> Stage:
    return stage.then("order", _names(packed(layout.order)))


def _names(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(term.name for term in terms))


def _scalar_table(scalar: Term) -> tuple[Operator, Term]:
    table, term = scalar.source
    return simplified(table, columns_of([term])), term


class _Planner:
    def __init__(self, cluster: Cluster) -> None:
        self._threads, self._can_spill = cluster.all_threads, cluster.has_workers
        idle_bytes = min(_IDLE_BYTES / min(cluster.threads.values()), cluster.thread_bytes / 2)
        self._task_bytes = (cluster.thread_bytes - idle_bytes) * _TASK_SHARE
        self._held_bytes = (cluster.thread_bytes - idle_bytes) * self._threads * _HELD_SHARE
        self._columns: dict[Operator, set[Term]] = defaultdict(set)
        self._users: dict[Operator, set[Hashable]] = defaultdict(set)
        self._shared: dict[Operator, Stage] = {}

    def note(self, table: Operator, terms: Iterable[Term], user: Hashable) -> None:
        """What several steps use is made once, with all their columns. A scan is repeated."""
        for scalar in (leaf for leaf in leaves(terms) if leaf.function == "scalar"):
            origin, term = _scalar_table(scalar)
            self.note(origin, [term], scalar)
        columns = set(columns_of(terms))
        if isinstance(table, Filter):
            self.note(table.table, table.needs(columns)[0], user)
        elif not isinstance(table, Source):
            is_new = not self._users[table] or not columns <= self._columns[table]
            self._users[table].add(user)
            self._columns[table] |= columns
            for side, needed in enumerate(table.needs(self._columns[table]) if is_new else ()):
                self.note(table.inputs[side], needed, (table, side))

    def stage_for(
        self,
        table: Operator,
        terms: Sequence[Term],
        filters: Sequence[KeyFilter],
        layout: Layout | None = None,
    ) -> Stage:
        """It has all that these terms read. `layout` is one that would spare an exchange."""
        if len(self._users[table]) > 1:
            if table not in self._shared:
                columns = sorted(self._columns[table], key=repr)
                stage = self._made(table, columns, [], None).select(columns)
                # What is too large to hold is made again for each user, by the same calls.
                fits = table.most_rows * table.share * width_bytes(columns) <= self._held_bytes
                self._shared[table] = held(stage) if fits else stage
            stage = _sieved(self._shared[table], filters)
        else:
            stage = self._made(table, columns_of(terms), filters, layout)
        for scalar in (leaf for leaf in leaves(terms) if leaf.function == "scalar"):
            origin, term = _scalar_table(scalar)
            value = self.stage_for(origin, [term], []).select([term])
            stage = stage.then("constant", scalar.name, input=Input(value))
        return stage

    def laid_out(
        self, stage: Stage, table: Operator, terms: Iterable[Term], layout: Layout
    ) -> Stage:
        """With a column for each term, and for the order, in the layout's partitions."""
        terms = [*terms, *packed(layout.order)]
        if stage.placed_by == layout.partition or layout.partitions == 1:
            stage = stage.select(terms)
            return stage if layout.partitions > 1 else gathered(stage)
        stage, most_bytes = (
            stage.select([*terms, layout.partition]),
            table.most_rows * width_bytes(terms),
        )
        move = self._mover(most_bytes, table.share, stage.tasks * layout.partitions)
        stage = move(stage, layout.partitions, "split_by_number", layout.partition.name)
        return replace(stage, placed_by=layout.partition)

    def _mover(self, most_bytes: float, share: float, shards: int) -> Callable[..., Stage]:
        """Rows go through the disk if they may not fit, however few are likely to be left."""
        if self._can_spill and (most_bytes > self._held_bytes or shards > _TREE_SHARDS):
            return spilled
        self._check_fits(most_bytes * share)
        return exchanged

    def _check_fits(self, size_bytes: float) -> None:
        if size_bytes > self._held_bytes:
            raise Unsupported(
                f"it may hold {size_bytes / 10**6:,.0f} MB of rows at once, "
                "which is too much of the workers' memory"
            )

    def _made(
        self,
        table: Operator,
        columns: list[Term],
        filters: Sequence[KeyFilter],
        layout: Layout | None,
    ) -> Stage:
        if isinstance(table, Source):
            return _sieved(self._read(table, columns, layout), filters)
        if isinstance(table, Filter):
            return self._filter(table, columns, filters, layout)
        if isinstance(table, Join):
            return self._join(table, columns, filters)
        if isinstance(table, Aggregate):
            return self._aggregate(table, columns, filters)
        assert isinstance(table, Rank)
        return _sieved(self._rank(table, columns), filters)

    def _tasks_for(self, rows: float, terms: Iterable[Term]) -> int:
        """As few as keep every thread busy and fit in memory, since each builds its own tables."""
        fitting = ceil(rows / min(MOST_TASK_ROWS, self._task_bytes / width_bytes(terms)))
        in_rounds = ceil(fitting / self._threads) * self._threads
        return max(1, fitting, min(in_rounds, ceil(rows / FEWEST_TASK_ROWS)))

    def _read(self, table: Source, columns: list[Term], layout: Layout | None) -> Stage:
        wanted = {term.name: (term.source, term.type) for term in columns}
        is_aligned = bool(
            layout
            and layout.partition.function == "partition"
            and layout.partition.arguments[0] in columns
            and layout.partitions == table.partitions
        )
        tasks = table.partitions if is_aligned else self._tasks_for(table.rows, columns)
        if table.row_groups is None:
            # Joining partitions up would move them between workers.
            each = tuple(zip(range(table.partitions)))
            labels = tuple(source[1] for source, _ in wanted.values() if source[0] == "column")
            arguments, partitions = (wanted, table.position_bits), Partitions(table, labels)
            read = Call("from_pandas", arguments, Input(partitions, each), range(table.partitions))
            tasks = table.partitions
        else:
            most_rows = ceil(self._task_bytes / width_bytes(columns))
            pieces = [
                piece for group in table.row_groups for piece in row_groups.cut(group, most_rows)
            ]
            shares = row_groups.shares_of(pieces, tasks, is_aligned)
            read, tasks = Call("scan", (wanted, table.position_bits), each=shares), len(shares)
        return Stage(
            tasks, (read,), layout.partition if layout and is_aligned else None, table.name
        )

    def _filter(
        self,
        table: Filter,
        columns: list[Term],
        filters: Sequence[KeyFilter],
        layout: Layout | None,
    ) -> Stage:
        tests, below = [table.predicate], table.table
        while isinstance(below, Filter):
            tests, below = [below.predicate, *tests], below.table
        # The tests go first, as the scan can skip by them what it would have to decode.
        is_read = isinstance(below, Source)
        stage = self.stage_for(below, [*columns, *tests], [] if is_read else filters, layout)
        return _sieved(stage.then("keep", tests), filters if is_read else [])

    def _join(self, table: Join, columns: list[Term], filters: Sequence[KeyFilter]) -> Stage:
        needed, (passed, late) = table.needs(columns), _passed_on(table, filters)
        shares = [
            side.share * KEPT_SHARE ** len(on)
            for side, on in zip(table.inputs, passed, strict=True)
        ]
        guesses = [side.most_rows * share for side, share in zip(table.inputs, shares, strict=True)]
        keys = [[f"key {side} {n}" for n in range(len(table.keys))] for side in (LEFT, RIGHT)]

        def made(side: int) -> Stage:
            named = {term.name: term.source[1] for term in columns if term.source[0] == side}
            named |= {name: key[side] for name, key in zip(keys[side], table.keys, strict=True)}
            stage = self.stage_for(table.inputs[side], needed[side], passed[side])
            return stage.then("select", named)

        def fits(side: int) -> bool:
            return table.inputs[side].most_rows * width_bytes(needed[side]) <= 3 * self._task_bytes

        # The side that is less work goes first, as its keys may spare the other most of its rows.
        first = min((RIGHT, LEFT), key=lambda side: table.inputs[side].read_rows * shares[side])
        is_reversed = table.how == "inner" and guesses[LEFT] < guesses[RIGHT]
        second, built = 1 - first, LEFT if is_reversed else RIGHT
        stages = {first: made(first)}
        is_small = fits(built) and min(guesses) <= BROADCAST_ROWS
        if first == built and is_small:
            stages[first] = gathered(stages[first])
        may_sieve = second == RIGHT or table.how != "left"
        is_worthwhile = table.inputs[second].most_rows > FEWEST_TASK_ROWS or second != built
        keys_fit = table.inputs[first].most_rows * 8 <= 3 * self._task_bytes
        is_sieved = (
            may_sieve and is_worthwhile and keys_fit and (shares[first] < 1 or first != built)
        )
        if is_sieved:
            for name, key in zip(keys[first], table.keys, strict=True):
                passed[second].append(KeyFilter(key[second], _key_filter(stages[first], name)))
        stages[second] = made(second)
        probe, build = stages[1 - built], stages[built]
        is_broadcast = build.tasks == 1 or (is_small and (first == built or is_sieved))
        held_sides = (
            (built,) if is_broadcast and not (is_sieved and first != built) else (LEFT, RIGHT)
        )
        if is_sieved:
            guesses[second] *= shares[first]
        self._check_fits(sum(guesses[side] * width_bytes(needed[side]) for side in held_sides))
        if is_broadcast:
            probe, rows = held(probe) if is_sieved and first != built else probe, Input(build)
        else:
            probe, rows = held(probe), _fetched(build, probe, keys[built], keys[1 - built])
        joined = probe.then("join", table.how, keys[1 - built], keys[built], input=rows)
        return _sieved(replace(joined, placed_by=None), late)

    def _aggregate(
        self, table: Aggregate, columns: list[Term], filters: Sequence[KeyFilter]
    ) -> Stage:
        on_keys = [each for each in filters if each.key in columns and each.key.source[0] == "key"]
        passed = [KeyFilter(each.key.source[1], each.stage) for each in on_keys]
        (needed,) = table.needs(columns)
        keys = {f"key {n}": key for n, key in enumerate(table.keys)}
        is_ordered = any(term.source[0] == "first" for term in columns)
        order = {f"order {n}": word for n, word in enumerate(table.order * is_ordered)}
        if len(order) == 1 and table.order[0].bits:
            order = {"word": table.order[0]}
        # A column of the result may have the name of one that it is made from.
        names = {term: name for name, term in (order | keys).items()}
        named = {names.get(term, f"of {term}"): term for term in needed} | order | keys
        functions = {
            term.name: (term.source[0], names.get(term.source[1], f"of {term.source[1]}"))
            for term in columns
        }
        grouping = list(keys), functions, list(order)
        stage = self.stage_for(table.table, needed, passed).then("select", named)
        if stage.tasks == 1:
            stage = stage.then("aggregate", *grouping)
        else:
            is_whole = any(function in ("median", "nunique") for function, _ in functions.values())
            rows = table.table.most_rows
            rows = rows if is_whole else min(rows, table.most_rows * stage.tasks)
            kept = table.table.most_rows * table.share * KEPT_SHARE ** len(passed)
            most_bytes, likely_bytes = (
                each * width_bytes(needed) for each in (rows, min(rows, kept))
            )
            count = ceil(max(most_bytes / 2, likely_bytes) / self._task_bytes)
            if rows * table.share * KEPT_SHARE ** len(passed) > FEWEST_TASK_ROWS * 2:
                count = ceil(count / self._threads) * self._threads
            count, share = max(1, count if keys else 1), likely_bytes / max(1, most_bytes)
            move = self._mover(most_bytes, share, stage.tasks * count) if keys else exchanged
            if move is exchanged:
                count = min(count, max(table.partitions, _TREE_SHARDS // stage.tasks))
            else:
                count = max(count, ceil((most_bytes + likely_bytes) / self._task_bytes))
            # Before they are spilled, rows are always grouped, or one key's might fill a worker.
            is_sure = move is spilled or rows * 8 < table.table.most_rows
            stage = stage.then("shrink", *grouping, is_sure)
            stage = move(stage, count, "split_by_hash", list(keys))
            stage = stage.then("combine", *grouping)
        late = [each for each in filters if each not in on_keys]
        return _sieved(replace(stage, placed_by=None), late)

    def _rank(self, table: Rank, columns: list[Term]) -> Stage:
        (needed,), layout, sort = table.needs(columns), table.layout, table.sort
        stage = self.stage_for(table.table, needed, [], layout)
        kept = [*(term for term in columns if term != table.position), *(sort.keys if sort else ())]
        ranking = _names(packed(layout.order)), sort, table.limit, table.position.name
        if sort and table.limit is not None and sort.is_stable and layout.partitions == 1:
            # The order is worked out only for the contenders, and each task sends only its best.
            stage = stage.then("contenders", sort, table.limit)
            stage = stage.select([*kept, *packed(layout.order)])
            stage = gathered(stage.then("rank", *ranking)) if stage.tasks > 1 else stage
        else:
            stage = self.laid_out(stage, table.table, kept, layout)
        return stage.then("rank", *ranking)


def _sieved(stage: Stage, filters: Iterable[KeyFilter]) -> Stage:
    for key, key_filter in filters:
        # A scalar's column may not be there yet.
        if all(leaf.function == "column" for leaf in leaves([key])):
            stage = stage.then("sieve", key, input=Input(key_filter))
    return stage


def _key_filter(stage: Stage, key: str) -> Stage:
    return gathered(held(stage).then("only", [key])).then("key_filter", [key])


def _passed_on(
    join: Join, filters: Sequence[KeyFilter]
) -> tuple[list[list[KeyFilter]], list[KeyFilter]]:
    """Those that each side can be given, and those that must wait for the join."""
    passed: list[list[KeyFilter]] = [[], []]
    late = []
    for key_filter in filters:
        key, stage = key_filter
        if key.function != "column" or (key.source[0] == RIGHT and join.how != "inner"):
            late.append(key_filter)
            continue
        side, term = key.source
        passed[side].append(KeyFilter(term, stage))
        passed[1 - side] += [KeyFilter(on[1 - side], stage) for on in join.keys if on[side] == term]
    return passed, late


def _fetched(build: Stage, probe: Stage, build_keys: list[str], probe_keys: list[str]) -> Input:
    """Each of the probe's tasks is sent the rows that its own keys may match, and no others.

    So its table is no larger than its share of the result, whatever the sizes turn out to be.
    """
    check_shards(total := build.tasks * probe.tasks)
    wanted = held(probe).then("key_filter", probe_keys)
    shards = reading(build, ((n % build.tasks,) for n in range(total)))
    asking = Input(wanted, tuple((n // build.tasks,) for n in range(total)))
    shards = shards.then("sieve_by", build_keys, input=asking)
    starts = range(0, total, build.tasks)
    return Input(shards, tuple(tuple(range(start, start + build.tasks)) for start in starts))
