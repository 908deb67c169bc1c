"""The queries in Polars' lazy API, which cudf-polars runs too.

That cannot distribute a filter that holds an aggregate, so those are written as joins.
"""

from datetime import datetime

import polars as pl
from polars import LazyFrame, col

from joinbench.workloads.tpch import COUNTRY_CODES, DISCOUNTED, ORDERS, Data

_day = datetime.fromisoformat
_REVENUE = col.l_extendedprice * (1 - col.l_discount)
_IS_LATE = col.l_receiptdate > col.l_commitdate


def query(name: str, data: Data) -> LazyFrame:
    result: LazyFrame = globals()[name](PolarsTables(data))
    if not (order := ORDERS.get(name)):
        return result
    result = result.sort(
        order.names, descending=[not is_ascending for is_ascending in order.ascending]
    )
    return result.head(order.most_rows) if order.most_rows else result


class PolarsTables:
    def __init__(self, data: Data) -> None:
        self.scale, self._files = data

    def __call__(self, name: str, *tests: pl.Expr) -> LazyFrame:
        table = pl.scan_parquet(list(self._files[name]), glob=False)
        return table.filter(*tests) if tests else table

    def nations_in(self, name: str) -> LazyFrame:
        region = self("region", col.r_name == name)
        return _join(self("nation"), region, "n_regionkey", "r_regionkey")

    def sellers(self, *tests: pl.Expr) -> LazyFrame:
        return _join(self("supplier"), self("nation", *tests), "s_nationkey", "n_nationkey")


def _join(
    left: LazyFrame, right: LazyFrame, left_on: str | list[str], right_on: str | list[str]
) -> LazyFrame:
    """The result has the left keys."""
    return left.join(right, left_on=left_on, right_on=right_on)


def _during(column: str, first: str, after: str) -> pl.Expr:
    return (col(column) >= _day(first)) & (col(column) < _day(after))


def q1(read: PolarsTables) -> LazyFrame:
    lines = read("lineitem", col.l_shipdate <= _day("1998-09-02"))
    return lines.group_by("l_returnflag", "l_linestatus").agg(
        sum_qty=col.l_quantity.sum(),
        sum_base_price=col.l_extendedprice.sum(),
        sum_disc_price=_REVENUE.sum(),
        sum_charge=(_REVENUE * (1 + col.l_tax)).sum(),
        avg_qty=col.l_quantity.mean(),
        avg_price=col.l_extendedprice.mean(),
        avg_disc=col.l_discount.mean(),
        count_order=pl.len(),
    )


def q2(read: PolarsTables) -> LazyFrame:
    part = read("part", col.p_size == 15, col.p_type.str.ends_with("BRASS"))
    sellers = _join(read("supplier"), read.nations_in("EUROPE"), "s_nationkey", "n_nationkey")
    offers = _join(part, read("partsupp"), "p_partkey", "ps_partkey")
    offers = _join(offers, sellers, "ps_suppkey", "s_suppkey")
    least = offers.group_by("p_partkey").agg(col.ps_supplycost.min())
    return offers.join(least, on=["p_partkey", "ps_supplycost"]).select(
        "s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", "s_address", "s_phone", "s_comment"
    )


def q3(read: PolarsTables) -> LazyFrame:
    buyers, day = read("customer", col.c_mktsegment == "BUILDING"), _day("1995-03-15")
    orders = _join(read("orders", col.o_orderdate < day), buyers, "o_custkey", "c_custkey")
    lines = _join(read("lineitem", col.l_shipdate > day), orders, "l_orderkey", "o_orderkey")
    return lines.group_by("l_orderkey", "o_orderdate", "o_shippriority").agg(revenue=_REVENUE.sum())


def q4(read: PolarsTables) -> LazyFrame:
    orders = read("orders", _during("o_orderdate", "1993-07-01", "1993-10-01"))
    late = _join(orders, read("lineitem", _IS_LATE), "o_orderkey", "l_orderkey")
    late = late.select("o_orderkey", "o_orderpriority").unique()
    return late.group_by("o_orderpriority").agg(order_count=pl.len())


def q5(read: PolarsTables) -> LazyFrame:
    buyers = _join(read("customer"), read.nations_in("ASIA"), "c_nationkey", "n_nationkey")
    orders = read("orders", _during("o_orderdate", "1994-01-01", "1995-01-01"))
    orders = _join(orders, buyers, "o_custkey", "c_custkey")
    lines = _join(read("lineitem"), orders, "l_orderkey", "o_orderkey")
    keys = ["l_suppkey", "c_nationkey"], ["s_suppkey", "s_nationkey"]
    return _join(lines, read("supplier"), *keys).group_by("n_name").agg(revenue=_REVENUE.sum())


def q6(read: PolarsTables) -> LazyFrame:
    tests = col.l_discount.is_between(0.05, 0.07), col.l_quantity < 24
    lines = read("lineitem", _during("l_shipdate", "1994-01-01", "1995-01-01"), *tests)
    return lines.select(revenue=(col.l_extendedprice * col.l_discount).sum())


def q7(read: PolarsTables) -> LazyFrame:
    is_either = col.n_name.is_in(["FRANCE", "GERMANY"])
    sellers = read.sellers(is_either).select("s_suppkey", supp_nation="n_name")
    buyers = _join(read("customer"), read("nation", is_either), "c_nationkey", "n_nationkey")
    buyers = buyers.select("c_custkey", cust_nation="n_name")
    orders = _join(read("orders"), buyers, "o_custkey", "c_custkey")
    lines = read("lineitem", _during("l_shipdate", "1995-01-01", "1997-01-01"))
    lines = _join(
        _join(lines, sellers, "l_suppkey", "s_suppkey"), orders, "l_orderkey", "o_orderkey"
    )
    return (
        lines.filter(col.supp_nation != col.cust_nation)
        .group_by("supp_nation", "cust_nation", l_year=col.l_shipdate.dt.year())
        .agg(revenue=_REVENUE.sum())
    )


def q8(read: PolarsTables) -> LazyFrame:
    part = read("part", col.p_type == "ECONOMY ANODIZED STEEL")
    buyers = _join(read("customer"), read.nations_in("AMERICA"), "c_nationkey", "n_nationkey")
    orders = read("orders", _during("o_orderdate", "1995-01-01", "1997-01-01"))
    orders = _join(orders, buyers.select("c_custkey"), "o_custkey", "c_custkey")
    lines = _join(read("lineitem"), part, "l_partkey", "p_partkey")
    lines = _join(lines, orders, "l_orderkey", "o_orderkey")
    lines = _join(lines, read.sellers(), "l_suppkey", "s_suppkey")
    from_brazil = pl.when(col.n_name == "BRAZIL").then(_REVENUE).otherwise(0)
    years = lines.group_by(o_year=col.o_orderdate.dt.year())
    return years.agg(mkt_share=from_brazil.sum() / _REVENUE.sum())


def q9(read: PolarsTables) -> LazyFrame:
    part = read("part", col.p_name.str.contains("green", literal=True))
    offers = _join(read("partsupp"), part, "ps_partkey", "p_partkey")
    offers = _join(offers, read.sellers(), "ps_suppkey", "s_suppkey")
    keys = ["l_partkey", "l_suppkey"], ["ps_partkey", "ps_suppkey"]
    lines = _join(
        _join(read("lineitem"), offers, *keys), read("orders"), "l_orderkey", "o_orderkey"
    )
    groups = lines.group_by(nation="n_name", o_year=col.o_orderdate.dt.year())
    return groups.agg(sum_profit=(_REVENUE - col.ps_supplycost * col.l_quantity).sum())


def q10(read: PolarsTables) -> LazyFrame:
    orders = read("orders", _during("o_orderdate", "1993-10-01", "1994-01-01"))
    lines = _join(read("lineitem", col.l_returnflag == "R"), orders, "l_orderkey", "o_orderkey")
    losses = lines.group_by("o_custkey").agg(revenue=_REVENUE.sum())
    buyers = _join(read("customer"), losses, "c_custkey", "o_custkey")
    return _join(buyers, read("nation"), "c_nationkey", "n_nationkey").select(
        "c_custkey", "c_name", "revenue", "c_acctbal", "n_name", "c_address", "c_phone", "c_comment"
    )


def q11(read: PolarsTables) -> LazyFrame:
    sellers = read.sellers(col.n_name == "GERMANY")
    offers = _join(read("partsupp"), sellers, "ps_suppkey", "s_suppkey")
    stock = offers.group_by("ps_partkey").agg(value=(col.ps_supplycost * col.ps_availqty).sum())
    least = stock.select(least=col.value.sum() * 0.0001 / read.scale)
    return stock.join(least, how="cross").filter(col.value > col.least).drop("least")


def q12(read: PolarsTables) -> LazyFrame:
    tests = col.l_shipmode.is_in(["MAIL", "SHIP"]), _IS_LATE, col.l_shipdate < col.l_commitdate
    lines = read("lineitem", _during("l_receiptdate", "1994-01-01", "1995-01-01"), *tests)
    is_high = col.o_orderpriority.is_in(["1-URGENT", "2-HIGH"])
    modes = _join(lines, read("orders"), "l_orderkey", "o_orderkey").group_by("l_shipmode")
    return modes.agg(high_line_count=is_high.sum(), low_line_count=(~is_high).sum())


def q13(read: PolarsTables) -> LazyFrame:
    orders = read("orders", ~col.o_comment.str.contains("special.*requests"))
    counts = orders.group_by("o_custkey").agg(c_count=pl.len())
    buyers = read("customer").join(counts, left_on="c_custkey", right_on="o_custkey", how="left")
    return buyers.group_by(col.c_count.fill_null(0)).agg(custdist=pl.len())


def q14(read: PolarsTables) -> LazyFrame:
    lines = read("lineitem", _during("l_shipdate", "1995-09-01", "1995-10-01"))
    promoted = pl.when(col.p_type.str.starts_with("PROMO")).then(_REVENUE).otherwise(0)
    lines = _join(lines, read("part"), "l_partkey", "p_partkey")
    return lines.select(promo_revenue=100 * promoted.sum() / _REVENUE.sum())


def q15(read: PolarsTables) -> LazyFrame:
    lines = read("lineitem", _during("l_shipdate", "1996-01-01", "1996-04-01"))
    sales = lines.group_by("l_suppkey").agg(total_revenue=_REVENUE.sum())
    # Summed twice, the floats could differ in their last bit.
    sales = sales.with_columns(col.total_revenue.round(4))
    best = sales.join(sales.select(col.total_revenue.max()), on="total_revenue")
    sellers = _join(read("supplier"), best, "s_suppkey", "l_suppkey")
    return sellers.select("s_suppkey", "s_name", "s_address", "s_phone", "total_revenue")


def q16(read: PolarsTables) -> LazyFrame:
    part = read(
        "part",
        col.p_brand != "Brand#45",
        ~col.p_type.str.starts_with("MEDIUM POLISHED"),
        col.p_size.is_in([49, 14, 23, 45, 19, 3, 36, 9]),
    )
    sellers = read("supplier", ~col.s_comment.str.contains("Customer.*Complaints"))
    offers = _join(read("partsupp"), part, "ps_partkey", "p_partkey")
    offers, keys = (
        _join(offers, sellers, "ps_suppkey", "s_suppkey"),
        ["p_brand", "p_type", "p_size"],
    )
    return offers.select(*keys, "ps_suppkey").unique().group_by(keys).agg(supplier_cnt=pl.len())


def q17(read: PolarsTables) -> LazyFrame:
    part = read("part", col.p_brand == "Brand#23", col.p_container == "MED BOX")
    lines = _join(read("lineitem"), part, "l_partkey", "p_partkey")
    usual = lines.group_by("l_partkey").agg(usual=col.l_quantity.mean())
    small = lines.join(usual, on="l_partkey").filter(col.l_quantity < 0.2 * col.usual)
    return small.select(avg_yearly=col.l_extendedprice.sum() / 7)


def q18(read: PolarsTables) -> LazyFrame:
    sizes = read("lineitem").group_by("l_orderkey").agg(sum_qty=col.l_quantity.sum())
    orders = _join(read("orders"), sizes.filter(col.sum_qty > 300), "o_orderkey", "l_orderkey")
    return _join(read("customer"), orders, "c_custkey", "o_custkey").select(
        "c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "sum_qty"
    )


def q19(read: PolarsTables) -> LazyFrame:
    by_air = col.l_shipmode.is_in(["AIR", "AIR REG"])
    lines = read("lineitem", by_air, col.l_shipinstruct == "DELIVER IN PERSON")
    kinds = (
        (col.p_brand == brand)
        & col.p_container.is_in(containers)
        & col.l_quantity.is_between(fewest, fewest + 10)
        & col.p_size.is_between(1, largest)
        for brand, containers, fewest, largest in DISCOUNTED
    )
    lines = _join(lines, read("part"), "l_partkey", "p_partkey")
    return lines.filter(pl.any_horizontal(kinds)).select(revenue=_REVENUE.sum())


def q20(read: PolarsTables) -> LazyFrame:
    part, keys = read("part", col.p_name.str.starts_with("forest")), ["l_partkey", "l_suppkey"]
    lines = read("lineitem", _during("l_shipdate", "1994-01-01", "1995-01-01"))
    sold = _join(lines, part, "l_partkey", "p_partkey").group_by(keys).agg(col.l_quantity.sum())
    offers = _join(read("partsupp"), sold, ["ps_partkey", "ps_suppkey"], keys)
    spare = offers.filter(col.ps_availqty > 0.5 * col.l_quantity).select("ps_suppkey").unique()
    sellers = _join(read.sellers(col.n_name == "CANADA"), spare, "s_suppkey", "ps_suppkey")
    return sellers.select("s_name", "s_address")


def q21(read: PolarsTables) -> LazyFrame:
    sellers = read.sellers(col.n_name == "SAUDI ARABIA")
    late = _join(sellers, read("lineitem", _IS_LATE), "s_suppkey", "l_suppkey")
    late = _join(late, read("orders", col.o_orderstatus == "F"), "l_orderkey", "o_orderkey")
    late = late.group_by("l_orderkey", "s_suppkey").agg(waits=pl.len())
    others = read("lineitem").join(late, on="l_orderkey").filter(col.l_suppkey != col.s_suppkey)
    blamed = others.group_by("l_orderkey", "s_suppkey", "waits").agg(also_late=_IS_LATE.sum())
    blamed = blamed.filter(col.also_late == 0).join(sellers, on="s_suppkey")
    return blamed.group_by("s_name").agg(numwait=col.waits.sum())


def q22(read: PolarsTables) -> LazyFrame:
    buyers = read("customer").with_columns(cntrycode=col.c_phone.str.slice(0, 2))
    buyers = buyers.filter(col.cntrycode.is_in(COUNTRY_CODES))
    usual = buyers.filter(col.c_acctbal > 0).select(usual=col.c_acctbal.mean())
    rich = buyers.join(usual, how="cross").filter(col.c_acctbal > col.usual)
    idle = rich.join(read("orders"), left_on="c_custkey", right_on="o_custkey", how="anti")
    return idle.group_by("cntrycode").agg(numcust=pl.len(), totacctbal=col.c_acctbal.sum())
