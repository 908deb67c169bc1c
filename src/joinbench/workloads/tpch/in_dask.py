"""The queries in plain `dask.dataframe`, as a careful user would write them.

Dask keeps joins in the order that they are written, so each starts from its most selective table.
"""

import glob
import operator
from collections.abc import Callable
from datetime import datetime
from functools import partial, reduce
from typing import Any, TypeAlias

import dask.dataframe as dd

from joinbench.workloads.tpch import COUNTRY_CODES, DISCOUNTED, ORDERS, Data, Order

Table: TypeAlias = Any
_day = datetime.fromisoformat


def query(name: str, data: Data) -> Table:
    """In one partition."""
    result = globals()[name](DaskTables(data))
    if not (order := ORDERS.get(name)):
        return result
    return _gathered(result, partial(_first_rows, order))


class DaskTables:
    def __init__(self, data: Data) -> None:
        self.scale, self._files = data

    def __call__(self, name: str) -> Table:
        return dd.read_parquet(list(map(glob.escape, self._files[name])))

    def nations(self, *names: str) -> Table:
        nation = self("nation")
        return nation[nation.n_name.isin(names)]

    def nations_in(self, name: str) -> Table:
        region = self("region")
        return _join(self("nation"), region[region.r_name == name], "n_regionkey", "r_regionkey")


def _join(left: Table, right: Table, left_on: Any, right_on: Any, how: str = "inner") -> Table:
    return left.merge(right, left_on=left_on, right_on=right_on, how=how)


def _during(table: Table, column: str, first: str, after: str) -> Table:
    return table[(table[column] >= _day(first)) & (table[column] < _day(after))]


def _revenue(lines: Table) -> Table:
    return lines.l_extendedprice * (1 - lines.l_discount)


def _gathered(table: Table, reduction: Callable[[Any], Any]) -> Table:
    return table.map_partitions(reduction).repartition(npartitions=1).map_partitions(reduction)


def _first_rows(order: Order, rows: Any) -> Any:
    ordered = rows.sort_values(order.names, ascending=order.ascending, ignore_index=True)
    return ordered.iloc[: order.most_rows]


def _total(table: Table, **columns: Table) -> Table:
    """One row, of these columns' sums."""
    return _gathered(table.assign(**columns)[list(columns)], _sums)


def _sums(rows: Any) -> Any:
    return rows.sum().to_frame().T


def _sum_by(table: Table, keys: list[str], *, many: bool = False, **columns: Table) -> Table:
    """`many` groups stay spread over the workers."""
    groups = table.assign(**columns).groupby(keys)[list(columns)]
    return groups.sum(split_out=many or 1).reset_index()


def _count_by(table: Table, keys: list[str], name: str, *, many: bool = False) -> Table:
    return table[keys].groupby(keys).size(split_out=many or 1).rename(name).reset_index()


def q1(read: DaskTables) -> Table:
    lines = read("lineitem")
    lines = lines[lines.l_shipdate <= _day("1998-09-02")]
    sums = _sum_by(
        lines,
        ["l_returnflag", "l_linestatus"],
        sum_qty=lines.l_quantity,
        sum_base_price=lines.l_extendedprice,
        sum_disc_price=_revenue(lines),
        sum_charge=_revenue(lines) * (1 + lines.l_tax),
        discounts=lines.l_discount,
        count_order=1,
    )
    return sums.assign(
        avg_qty=sums.sum_qty / sums.count_order,
        avg_price=sums.sum_base_price / sums.count_order,
        avg_disc=sums.discounts / sums.count_order,
    ).drop(columns="discounts")


def q2(read: DaskTables) -> Table:
    part = read("part")
    part = part[(part.p_size == 15) & part.p_type.str.endswith("BRASS")]
    sellers = _join(read("supplier"), read.nations_in("EUROPE"), "s_nationkey", "n_nationkey")
    offers = _join(read("partsupp"), part, "ps_partkey", "p_partkey")
    offers = _join(offers, sellers, "ps_suppkey", "s_suppkey")
    least = offers.groupby("p_partkey").ps_supplycost.min().reset_index()
    best = offers.merge(least, on=["p_partkey", "ps_supplycost"])
    of_seller = ["s_acctbal", "s_name", "n_name", "s_address", "s_phone", "s_comment"]
    return best[[*of_seller, "p_partkey", "p_mfgr"]]


def q3(read: DaskTables) -> Table:
    buyers, orders, lines = map(read, ("customer", "orders", "lineitem"))
    buyers, day = buyers[buyers.c_mktsegment == "BUILDING"], _day("1995-03-15")
    orders = _join(orders[orders.o_orderdate < day], buyers, "o_custkey", "c_custkey")
    lines = _join(lines[lines.l_shipdate > day], orders, "l_orderkey", "o_orderkey")
    keys = ["l_orderkey", "o_orderdate", "o_shippriority"]
    return _sum_by(lines, keys, revenue=_revenue(lines))


def q4(read: DaskTables) -> Table:
    lines = read("lineitem")
    orders = _during(read("orders"), "o_orderdate", "1993-07-01", "1993-10-01")
    late = lines[lines.l_commitdate < lines.l_receiptdate]
    late = _join(late, orders, "l_orderkey", "o_orderkey")[["o_orderkey", "o_orderpriority"]]
    return _count_by(late.drop_duplicates(split_out=1), ["o_orderpriority"], "order_count")


def q5(read: DaskTables) -> Table:
    buyers = _join(read("customer"), read.nations_in("ASIA"), "c_nationkey", "n_nationkey")
    orders = _during(read("orders"), "o_orderdate", "1994-01-01", "1995-01-01")
    orders = _join(orders, buyers, "o_custkey", "c_custkey")
    lines = _join(read("lineitem"), orders, "l_orderkey", "o_orderkey")
    keys = ["l_suppkey", "c_nationkey"], ["s_suppkey", "s_nationkey"]
    lines = _join(lines, read("supplier"), *keys)
    return _sum_by(lines, ["n_name"], revenue=_revenue(lines))


def q6(read: DaskTables) -> Table:
    lines = _during(read("lineitem"), "l_shipdate", "1994-01-01", "1995-01-01")
    lines = lines[(lines.l_discount >= 0.05) & (lines.l_discount <= 0.07) & (lines.l_quantity < 24)]
    return _total(lines, revenue=lines.l_extendedprice * lines.l_discount)


def q7(read: DaskTables) -> Table:
    def in_either(table: str, key: str, name: str) -> Table:
        nations = read.nations("FRANCE", "GERMANY")[["n_nationkey", "n_name"]]
        nations = nations.rename(columns={"n_nationkey": key, "n_name": name})
        return read(table).merge(nations, on=key)

    sellers = in_either("supplier", "s_nationkey", "supp_nation")
    buyers = in_either("customer", "c_nationkey", "cust_nation")
    lines = _during(read("lineitem"), "l_shipdate", "1995-01-01", "1997-01-01")
    lines = _join(lines, sellers, "l_suppkey", "s_suppkey")
    orders = _join(read("orders"), buyers, "o_custkey", "c_custkey")
    lines = _join(lines, orders, "l_orderkey", "o_orderkey")
    lines = lines[lines.supp_nation != lines.cust_nation]
    lines = lines.assign(l_year=lines.l_shipdate.dt.year)
    return _sum_by(lines, ["supp_nation", "cust_nation", "l_year"], revenue=_revenue(lines))


def q8(read: DaskTables) -> Table:
    part = read("part")
    part = part[part.p_type == "ECONOMY ANODIZED STEEL"]
    buyers = _join(read("customer"), read.nations_in("AMERICA"), "c_nationkey", "n_nationkey")
    orders = _during(read("orders"), "o_orderdate", "1995-01-01", "1997-01-01")
    orders = _join(orders, buyers[["c_custkey"]], "o_custkey", "c_custkey")
    sellers = _join(read("supplier"), read("nation"), "s_nationkey", "n_nationkey")
    lines = _join(read("lineitem"), part, "l_partkey", "p_partkey")
    lines = _join(lines, orders, "l_orderkey", "o_orderkey")
    lines = _join(lines, sellers, "l_suppkey", "s_suppkey")
    lines = lines.assign(o_year=lines.o_orderdate.dt.year, volume=_revenue(lines))
    from_brazil = lines.volume.where(lines.n_name == "BRAZIL", 0)
    sums = _sum_by(lines, ["o_year"], whole=lines.volume, brazil=from_brazil)
    return sums.assign(mkt_share=sums.brazil / sums.whole)[["o_year", "mkt_share"]]


def q9(read: DaskTables) -> Table:
    part = read("part")
    part = part[part.p_name.str.contains("green", regex=False)]
    sellers = _join(read("supplier"), read("nation"), "s_nationkey", "n_nationkey")
    offers = _join(read("partsupp"), part, "ps_partkey", "p_partkey")
    offers = _join(offers, sellers, "ps_suppkey", "s_suppkey")
    keys = ["l_partkey", "l_suppkey"], ["ps_partkey", "ps_suppkey"]
    lines = _join(
        _join(read("lineitem"), offers, *keys), read("orders"), "l_orderkey", "o_orderkey"
    )
    lines = lines.assign(nation=lines.n_name, o_year=lines.o_orderdate.dt.year)
    profit = _revenue(lines) - lines.ps_supplycost * lines.l_quantity
    return _sum_by(lines, ["nation", "o_year"], sum_profit=profit)


def q10(read: DaskTables) -> Table:
    lines = read("lineitem")
    orders = _during(read("orders"), "o_orderdate", "1993-10-01", "1994-01-01")
    lines = _join(lines[lines.l_returnflag == "R"], orders, "l_orderkey", "o_orderkey")
    losses = _sum_by(lines, ["o_custkey"], revenue=_revenue(lines))
    buyers = _join(read("customer"), losses, "c_custkey", "o_custkey")
    buyers = _join(buyers, read("nation"), "c_nationkey", "n_nationkey")
    of_buyer = ["c_custkey", "c_name", "c_acctbal", "n_name", "c_address", "c_phone", "c_comment"]
    return buyers[[*of_buyer, "revenue"]]


def q11(read: DaskTables) -> Table:
    sellers = _join(read("supplier"), read.nations("GERMANY"), "s_nationkey", "n_nationkey")
    offers = _join(read("partsupp"), sellers, "ps_suppkey", "s_suppkey")
    stock = _sum_by(offers, ["ps_partkey"], value=offers.ps_supplycost * offers.ps_availqty)
    return stock[stock.value > stock.value.sum() * 0.0001 / read.scale]


def q12(read: DaskTables) -> Table:
    lines = _during(read("lineitem"), "l_receiptdate", "1994-01-01", "1995-01-01")
    is_late = (lines.l_commitdate < lines.l_receiptdate) & (lines.l_shipdate < lines.l_commitdate)
    lines = lines[is_late & lines.l_shipmode.isin(["MAIL", "SHIP"])]
    lines = _join(lines, read("orders"), "l_orderkey", "o_orderkey")
    high = lines.o_orderpriority.isin(["1-URGENT", "2-HIGH"]).astype("int64")
    return _sum_by(lines, ["l_shipmode"], high_line_count=high, low_line_count=1 - high)


def q13(read: DaskTables) -> Table:
    orders = read("orders")
    orders = orders[~orders.o_comment.str.contains("special.*requests")]
    counts = _count_by(orders, ["o_custkey"], "c_count", many=True)
    buyers = _join(read("customer"), counts, "c_custkey", "o_custkey", "left")
    return _count_by(buyers[["c_count"]].fillna(0).astype("int64"), ["c_count"], "custdist")


def q14(read: DaskTables) -> Table:
    lines = _during(read("lineitem"), "l_shipdate", "1995-09-01", "1995-10-01")
    lines = _join(lines, read("part"), "l_partkey", "p_partkey")
    promoted = _revenue(lines).where(lines.p_type.str.startswith("PROMO"), 0)
    sums = _total(lines, promoted=promoted, whole=_revenue(lines))
    return (100 * sums.promoted / sums.whole).to_frame("promo_revenue")


def q15(read: DaskTables) -> Table:
    lines = _during(read("lineitem"), "l_shipdate", "1996-01-01", "1996-04-01")
    sales = _sum_by(lines, ["l_suppkey"], total_revenue=_revenue(lines))
    best = sales.map_partitions(
        lambda revenues: revenues[revenues.total_revenue == revenues.total_revenue.max()]
    )
    sellers = _join(read("supplier"), best, "s_suppkey", "l_suppkey")
    return sellers[["s_suppkey", "s_name", "s_address", "s_phone", "total_revenue"]]


def q16(read: DaskTables) -> Table:
    part, sellers = read("part"), read("supplier")
    part = part[
        (part.p_brand != "Brand#45")
        & ~part.p_type.str.startswith("MEDIUM POLISHED")
        & part.p_size.isin([49, 14, 23, 45, 19, 3, 36, 9])
    ]
    sellers = sellers[~sellers.s_comment.str.contains("Customer.*Complaints")]
    offers = _join(read("partsupp"), part, "ps_partkey", "p_partkey")
    offers, keys = (
        _join(offers, sellers, "ps_suppkey", "s_suppkey"),
        ["p_brand", "p_type", "p_size"],
    )
    return _count_by(offers[[*keys, "ps_suppkey"]].drop_duplicates(), keys, "supplier_cnt")


def q17(read: DaskTables) -> Table:
    part = read("part")
    part = part[(part.p_brand == "Brand#23") & (part.p_container == "MED BOX")]
    lines = _join(read("lineitem"), part, "l_partkey", "p_partkey")
    usual = lines.groupby("l_partkey").l_quantity.mean().rename("usual").reset_index()
    lines = lines.merge(usual, on="l_partkey")
    lines = lines[lines.l_quantity < 0.2 * lines.usual]
    return _total(lines, avg_yearly=lines.l_extendedprice / 7)


def q18(read: DaskTables) -> Table:
    lines = read("lineitem")
    sizes = _sum_by(lines, ["l_orderkey"], many=True, sum_qty=lines.l_quantity)
    large = sizes[sizes.sum_qty > 300].repartition(npartitions=1)
    orders = _join(read("orders"), large, "o_orderkey", "l_orderkey")
    orders = _join(orders, read("customer"), "o_custkey", "c_custkey")
    return orders[["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "sum_qty"]]


def q19(read: DaskTables) -> Table:
    lines = read("lineitem")
    by_air = lines.l_shipmode.isin(["AIR", "AIR REG"])
    lines = lines[by_air & (lines.l_shipinstruct == "DELIVER IN PERSON")]
    lines = _join(lines, read("part"), "l_partkey", "p_partkey")
    kinds = (
        (lines.p_brand == brand)
        & lines.p_container.isin(containers)
        & lines.l_quantity.between(fewest, fewest + 10)
        & lines.p_size.between(1, largest)
        for brand, containers, fewest, largest in DISCOUNTED
    )
    lines = lines[reduce(operator.or_, kinds)]
    return _total(lines, revenue=_revenue(lines))


def q20(read: DaskTables) -> Table:
    part, keys = read("part"), ["l_partkey", "l_suppkey"]
    part = part[part.p_name.str.startswith("forest")]
    lines = _during(read("lineitem"), "l_shipdate", "1994-01-01", "1995-01-01")
    lines = _join(lines, part, "l_partkey", "p_partkey")
    sold = _sum_by(lines, keys, sold=lines.l_quantity)
    offers = _join(read("partsupp"), sold, ["ps_partkey", "ps_suppkey"], keys)
    spare = offers[offers.ps_availqty > 0.5 * offers.sold][["ps_suppkey"]]
    sellers = _join(read("supplier"), read.nations("CANADA"), "s_nationkey", "n_nationkey")
    sellers = _join(sellers, spare.drop_duplicates(split_out=1), "s_suppkey", "ps_suppkey")
    return sellers[["s_name", "s_address"]]


def q21(read: DaskTables) -> Table:
    lines, orders = read("lineitem"), read("orders")
    sellers = _join(read("supplier"), read.nations("SAUDI ARABIA"), "s_nationkey", "n_nationkey")
    late = _join(lines[lines.l_receiptdate > lines.l_commitdate], sellers, "l_suppkey", "s_suppkey")
    late = _join(late, orders[orders.o_orderstatus == "F"], "l_orderkey", "o_orderkey")
    late = _count_by(late, ["o_orderkey", "s_suppkey"], "waits")
    others = _join(lines, late, "l_orderkey", "o_orderkey")
    others = others[others.l_suppkey != others.s_suppkey]
    is_late = (others.l_receiptdate > others.l_commitdate).astype("int64")
    blamed = _sum_by(others, ["o_orderkey", "s_suppkey", "waits"], also_late=is_late)
    blamed = blamed[blamed.also_late == 0].merge(sellers, on="s_suppkey")
    return _sum_by(blamed, ["s_name"], numwait=blamed.waits)


def q22(read: DaskTables) -> Table:
    buyers = read("customer")
    buyers = buyers.assign(cntrycode=buyers.c_phone.str.slice(0, 2))
    buyers = buyers[buyers.cntrycode.isin(COUNTRY_CODES)]
    buyers = buyers[buyers.c_acctbal > buyers.c_acctbal[buyers.c_acctbal > 0].mean()]
    ordered = read("orders")[["o_custkey"]].drop_duplicates()
    buyers = _join(buyers, ordered, "c_custkey", "o_custkey", "left")
    idle = buyers[buyers.o_custkey.isna()]
    return _sum_by(idle, ["cntrycode"], numcust=1, totacctbal=idle.c_acctbal)
