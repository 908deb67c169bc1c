"""A join before Dask's optimiser has been over it, and the routes that it can then take."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from joinbench_accelerator.dask.expressions import Work, blockwise_join, exchange_join
from joinbench_accelerator.dask.graph import Graph, on_device
from joinbench_accelerator.dask.p2p_graph import P2PGraph
from joinbench_accelerator.dask.site import Site
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.exchange.p2p.spec import Job
from joinbench_accelerator.frames.base import Frame
from joinbench_accelerator.frames.schema import Schema, schema_of
from joinbench_accelerator.plan.layout import Layout, layout_of
from joinbench_accelerator.plan.query import SIDES, Constant, Level
from joinbench_accelerator.plan.route import goes_by_p2p, p2p_partitions
from joinbench_accelerator.plan.strategy import Weight
from joinbench_accelerator.radix.broadcast import join_partition

_MODEST_BYTES = 2**21
"""A low guess at a partition of unknown size."""


@dataclass(frozen=True)
class Route:
    """One of those that serve every join: see `graph` and `p2p`."""

    layout: Layout
    is_p2p: bool

    @classmethod
    def of(cls, schema: Schema, site: Site, tables: Sequence[Table], layout: Layout) -> "Route":
        return cls(layout, goes_by_p2p(schema, site, tables, layout))


def exchanged(
    schema: Schema,
    meta: Frame,
    tables: Sequence[Table],
    route: Route,
    hashed_by: frozenset[Hashable] = frozenset(),
) -> Table:
    """`hashed_by` has the keys by which later steps may take Dask to have placed the rows."""
    graph: Callable[..., Graph | P2PGraph] = partial(Graph, schema, route.layout)
    if route.is_p2p:
        graph = partial(P2PGraph, partial(Job.of, schema, route.layout))
    work = Work(graph, meta, f"{_identity(schema)} {route}", hashed_by)
    return exchange_join(tables, route.layout.partitions, work)


def streamed(
    schema: Schema,
    meta: Frame,
    tables: Sequence[Table],
    small: int,
    leading: int,
    is_sorted: bool = False,
    hashed_by: frozenset[Hashable] = frozenset(),
) -> Table:
    """A task to each partition of the large table, whose divisions it keeps if `is_sorted`."""
    step = partial(on_device, join_partition, schema, leading)
    work = Work(step, meta, f"{_identity(schema)} {leading}", hashed_by)
    return blockwise_join(tables, small, is_sorted, work)


def _identity(schema: Schema) -> str:
    """Tasks of one name must be the same tasks. The types follow from the tables' own names."""
    return f"{schema.frames} {schema.query}"


@dataclass(frozen=True, eq=False)
class Plan:
    """What `joinbench.join` decides at once, from all of both tables' columns.

    So the result's partitions can be counted, and its rows have one order whatever is computed.
    """

    schema: Schema
    site: Site
    partitions: int
    small: int | None
    """The side that the other streams past, if it does. The result then has the other's count."""
    route: Route | None
    """None if it streams, or if no later step cares for the order: then it is chosen last."""

    @classmethod
    def of(cls, schema: Schema, tables: Sequence[Table]) -> "Plan":
        site = Site(schema.device)
        partitions = (layout := layout_of(site, tables)).partitions
        streams = [side for side in SIDES if _may_stream(schema, site, tables, side, partitions)]
        if streams:
            return cls(schema, site, partitions, streams[0], None)
        if is_p2p := goes_by_p2p(schema, site, tables, layout):
            layout = replace(layout, partitions=p2p_partitions(tables, layout))
        weights = tuple(map(Weight.of, schema.tables, layout.sizes_bytes))
        route = Route(replace(layout, weights=weights), is_p2p)
        return cls(schema, site, layout.partitions, None, route)

    @cached_property
    def identity(self) -> str:
        decided = self.site.name, self.site.cluster, self.partitions, self.small, self.route
        return f"{_identity(self.schema)} {decided}"

    def lowered(self, tables: Sequence[Table]) -> Table:
        schema, site = self.schema, self.site
        if self.small is not None:
            return streamed(schema, schema.meta, tables, self.small, 1 - self.small)
        route = self.route or Route.of(
            schema, site, tables, layout_of(site, tables, self.partitions)
        )
        return exchanged(schema, schema.meta, tables, route)

    def freed(self) -> "Plan":
        return replace(self, route=None)

    def joins_on_index(self, side: int) -> bool:
        return any(isinstance(key[side], Level) for key in self.schema.query.keys)

    def narrowed(self, columns: Collection[Hashable]) -> "Plan | None":
        """The plan for only these columns of the result, unless that spares none."""
        if (query := self.schema.query.narrowed(columns)) == self.schema.query:
            return None
        return replace(self, schema=schema_of(self.schema.frames, self.schema.dtypes, query))

    def testable(self, side: int) -> dict[Hashable, Hashable]:
        """The result's columns that a filter can test on this side instead, by their names there.

        On a side that the join may leave empty, that spares rows and does not do the filter's job.
        """
        schema, query, found = self.schema, self.schema.query, {}
        if any(query.unique):
            return {}
        for selected, output in zip(query.selected, schema.outputs, strict=True):
            if len(output.sides) != 1 or query.keeps[1 - (own := output.sides[0])]:
                continue
            name, dtype = selected.sources[0][1], output.codec.dtype
            if own != side:
                # Equal floats and objects can be told apart, as 0.0 is from -0.0.
                is_plain = dtype.kind in "biumM" or dtype.name in ("str", "string")
                partners = (key[side] for key in query.keys if key[own] == name and is_plain)
                name = next(partners, Constant())
            is_column = not isinstance(name, Level | Constant)
            if is_column and repr(schema.dtypes[side][name]) == repr(dtype):
                found[selected.name] = name
        return found


def _may_stream(
    schema: Schema, site: Site, tables: Sequence[Table], small: int, partitions: int
) -> bool:
    """Whether the result would be the same, and in as many partitions."""
    small_bytes, large = site.size_bytes(tables[small]), tables[1 - small]
    if small_bytes is None or site.placement(large) or large.npartitions < partitions:
        return False
    # Its table is built again for each partition.
    large_bytes = site.size_bytes(large)
    each_bytes = _MODEST_BYTES if large_bytes is None else large_bytes / large.npartitions
    is_small = small_bytes <= min(site.cluster.broadcast_bytes, 4 * each_bytes)
    return is_small and not schema.needs_tally(small) and not any(schema.query.unique)
