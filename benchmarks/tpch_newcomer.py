"""TPC-H as a newcomer to Dask would write it from the SQL.

Tables are merged in the order of the FROM clause, filters mostly follow the merges, and there is no
hint such as `split_out`, `broadcast` or `persist`.
"""

import operator
from datetime import datetime
from functools import reduce

from joinbench.workloads.tpch import COUNTRY_CODES, DISCOUNTED
from joinbench.workloads.tpch.in_dask import DaskTables

day = datetime.fromisoformat


def query(name, data):
    return globals()[name](DaskTables(data))


def chain(table, *others):
    for other, left_on, right_on in others:
        table = table.merge(other, left_on=left_on, right_on=right_on)
    return table


def during(dates, first, after):
    return (dates >= day(first)) & (dates < day(after))


def with_revenue(rows):
    return rows.assign(revenue=rows.l_extendedprice * (1 - rows.l_discount))


def first(rows, count, by, ascending):
    return rows.sort_values(by, ascending=ascending).head(count, compute=False)


def nations(read, prefix):
    return read("nation").rename(columns=lambda name: f"{prefix}_{name}")


def q1(read):
    rows = read("lineitem")
    rows = with_revenue(rows[rows.l_shipdate <= day("1998-09-02")])
    rows["charge"] = rows.revenue * (1 + rows.l_tax)
    totals = rows.groupby(["l_returnflag", "l_linestatus"]).agg(
        sum_qty=("l_quantity", "sum"),
        sum_base_price=("l_extendedprice", "sum"),
        sum_disc_price=("revenue", "sum"),
        sum_charge=("charge", "sum"),
        avg_qty=("l_quantity", "mean"),
        avg_price=("l_extendedprice", "mean"),
        avg_disc=("l_discount", "mean"),
        count_order=("l_orderkey", "count"),
    )
    return totals.reset_index().sort_values(["l_returnflag", "l_linestatus"])


def q2(read):
    rows = chain(
        read("part"),
        (read("partsupp"), "p_partkey", "ps_partkey"),
        (read("supplier"), "ps_suppkey", "s_suppkey"),
        (read("nation"), "s_nationkey", "n_nationkey"),
        (read("region"), "n_regionkey", "r_regionkey"),
    )
    rows = rows[(rows.r_name == "EUROPE") & (rows.p_size == 15) & rows.p_type.str.endswith("BRASS")]
    least = rows.groupby("p_partkey").ps_supplycost.min().reset_index()
    rows = rows.merge(least, on=["p_partkey", "ps_supplycost"])
    by = ["s_acctbal", "n_name", "s_name", "p_partkey"]
    rows = rows[[*by, "p_mfgr", "s_address", "s_phone", "s_comment"]]
    return first(rows, 100, by, [False, True, True, True])


def q3(read):
    rows = chain(
        read("customer"),
        (read("orders"), "c_custkey", "o_custkey"),
        (read("lineitem"), "o_orderkey", "l_orderkey"),
    )
    date = day("1995-03-15")
    rows = rows[
        (rows.c_mktsegment == "BUILDING") & (rows.o_orderdate < date) & (rows.l_shipdate > date)
    ]
    totals = (
        with_revenue(rows).groupby(["l_orderkey", "o_orderdate", "o_shippriority"]).revenue.sum()
    )
    return first(totals.reset_index(), 10, ["revenue", "o_orderdate"], [False, True])


def q4(read):
    orders, lines = read("orders"), read("lineitem")
    orders = orders[during(orders.o_orderdate, "1993-07-01", "1993-10-01")]
    late = lines[lines.l_commitdate < lines.l_receiptdate][["l_orderkey"]].drop_duplicates()
    rows = chain(orders, (late, "o_orderkey", "l_orderkey"))
    counts = rows.groupby("o_orderpriority").size().to_frame("order_count")
    return counts.reset_index().sort_values("o_orderpriority")


def q5(read):
    rows = chain(
        read("customer"),
        (read("orders"), "c_custkey", "o_custkey"),
        (read("lineitem"), "o_orderkey", "l_orderkey"),
        (read("supplier"), ["l_suppkey", "c_nationkey"], ["s_suppkey", "s_nationkey"]),
        (read("nation"), "s_nationkey", "n_nationkey"),
        (read("region"), "n_regionkey", "r_regionkey"),
    )
    rows = rows[(rows.r_name == "ASIA") & during(rows.o_orderdate, "1994-01-01", "1995-01-01")]
    totals = with_revenue(rows).groupby("n_name").revenue.sum().reset_index()
    return totals.sort_values("revenue", ascending=False)


def q6(read):
    rows = read("lineitem")
    is_kept = during(rows.l_shipdate, "1994-01-01", "1995-01-01") & (rows.l_quantity < 24)
    rows = rows[is_kept & rows.l_discount.between(0.05, 0.07)]
    return (rows.l_extendedprice * rows.l_discount).sum()


def q7(read):
    rows = chain(
        read("supplier"),
        (read("lineitem"), "s_suppkey", "l_suppkey"),
        (read("orders"), "l_orderkey", "o_orderkey"),
        (read("customer"), "o_custkey", "c_custkey"),
        (nations(read, "supp"), "s_nationkey", "supp_n_nationkey"),
        (nations(read, "cust"), "c_nationkey", "cust_n_nationkey"),
    )
    seller, buyer = rows.supp_n_name, rows.cust_n_name
    is_between = ((seller == "FRANCE") & (buyer == "GERMANY")) | (
        (seller == "GERMANY") & (buyer == "FRANCE")
    )
    rows = rows[is_between & during(rows.l_shipdate, "1995-01-01", "1997-01-01")]
    rows["l_year"] = rows.l_shipdate.dt.year
    by = ["supp_n_name", "cust_n_name", "l_year"]
    return with_revenue(rows).groupby(by).agg({"revenue": "sum"}).reset_index().sort_values(by)


def q8(read):
    rows = chain(
        read("part"),
        (read("lineitem"), "p_partkey", "l_partkey"),
        (read("supplier"), "l_suppkey", "s_suppkey"),
        (read("orders"), "l_orderkey", "o_orderkey"),
        (read("customer"), "o_custkey", "c_custkey"),
        (nations(read, "cust"), "c_nationkey", "cust_n_nationkey"),
        (nations(read, "supp"), "s_nationkey", "supp_n_nationkey"),
        (read("region"), "cust_n_regionkey", "r_regionkey"),
    )
    is_kept = (rows.r_name == "AMERICA") & (rows.p_type == "ECONOMY ANODIZED STEEL")
    rows = with_revenue(rows[is_kept & during(rows.o_orderdate, "1995-01-01", "1997-01-01")])
    rows["o_year"] = rows.o_orderdate.dt.year
    rows["brazil"] = rows.revenue.where(rows.supp_n_name == "BRAZIL", 0)
    totals = rows.groupby("o_year").agg({"revenue": "sum", "brazil": "sum"}).reset_index()
    totals["mkt_share"] = totals.brazil / totals.revenue
    return totals[["o_year", "mkt_share"]].sort_values("o_year")


def q9(read):
    rows = chain(
        read("part"),
        (read("lineitem"), "p_partkey", "l_partkey"),
        (read("supplier"), "l_suppkey", "s_suppkey"),
        (read("partsupp"), ["l_suppkey", "l_partkey"], ["ps_suppkey", "ps_partkey"]),
        (read("orders"), "l_orderkey", "o_orderkey"),
        (read("nation"), "s_nationkey", "n_nationkey"),
    )
    rows = with_revenue(rows[rows.p_name.str.contains("green")])
    rows["o_year"] = rows.o_orderdate.dt.year
    rows["profit"] = rows.revenue - rows.ps_supplycost * rows.l_quantity
    totals = rows.groupby(["n_name", "o_year"]).profit.sum().reset_index()
    return totals.sort_values(["n_name", "o_year"], ascending=[True, False])


def q10(read):
    rows = chain(
        read("customer"),
        (read("orders"), "c_custkey", "o_custkey"),
        (read("lineitem"), "o_orderkey", "l_orderkey"),
        (read("nation"), "c_nationkey", "n_nationkey"),
    )
    rows = rows[during(rows.o_orderdate, "1993-10-01", "1994-01-01") & (rows.l_returnflag == "R")]
    by = ["c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment"]
    return first(with_revenue(rows).groupby(by).revenue.sum().reset_index(), 20, "revenue", False)


def q11(read):
    rows = chain(
        read("partsupp"),
        (read("supplier"), "ps_suppkey", "s_suppkey"),
        (read("nation"), "s_nationkey", "n_nationkey"),
    )
    rows = rows[rows.n_name == "GERMANY"]
    rows["value"] = rows.ps_supplycost * rows.ps_availqty
    totals = rows.groupby("ps_partkey")["value"].sum().reset_index()
    totals = totals[totals["value"] > rows["value"].sum() * 0.0001 / read.scale]
    return totals.sort_values("value", ascending=False)


def q12(read):
    rows = chain(read("orders"), (read("lineitem"), "o_orderkey", "l_orderkey"))
    is_late = (rows.l_commitdate < rows.l_receiptdate) & (rows.l_shipdate < rows.l_commitdate)
    is_kept = rows.l_shipmode.isin(["MAIL", "SHIP"]) & during(
        rows.l_receiptdate, "1994-01-01", "1995-01-01"
    )
    rows = rows[is_late & is_kept]
    is_high = rows.o_orderpriority.isin(["1-URGENT", "2-HIGH"])
    rows = rows.assign(high_line_count=is_high, low_line_count=~is_high)
    totals = rows.groupby("l_shipmode")[["high_line_count", "low_line_count"]].sum()
    return totals.reset_index().sort_values("l_shipmode")


def q13(read):
    orders = read("orders")
    orders = orders[~orders.o_comment.str.contains("special.*requests")]
    rows = read("customer").merge(orders, left_on="c_custkey", right_on="o_custkey", how="left")
    counts = rows.groupby("c_custkey").o_orderkey.count().to_frame("c_count").reset_index()
    totals = counts.groupby("c_count").size().to_frame("custdist").reset_index()
    return totals.sort_values(["custdist", "c_count"], ascending=False)


def q14(read):
    rows = chain(read("lineitem"), (read("part"), "l_partkey", "p_partkey"))
    rows = with_revenue(rows[during(rows.l_shipdate, "1995-09-01", "1995-10-01")])
    promoted = rows.revenue.where(rows.p_type.str.startswith("PROMO"), 0)
    return 100 * promoted.sum() / rows.revenue.sum()


def q15(read):
    rows = read("lineitem")
    rows = with_revenue(rows[during(rows.l_shipdate, "1996-01-01", "1996-04-01")])
    sales = rows.groupby("l_suppkey").revenue.sum().reset_index()
    rows = chain(read("supplier"), (sales, "s_suppkey", "l_suppkey"))
    rows = rows[rows.revenue == sales.revenue.max()]
    return rows[["s_suppkey", "s_name", "s_address", "s_phone", "revenue"]].sort_values("s_suppkey")


def q16(read):
    sellers = read("supplier")
    sellers = sellers[~sellers.s_comment.str.contains("Customer.*Complaints")]
    rows = chain(
        read("partsupp"),
        (read("part"), "ps_partkey", "p_partkey"),
        (sellers, "ps_suppkey", "s_suppkey"),
    )
    is_kept = (rows.p_brand != "Brand#45") & ~rows.p_type.str.startswith("MEDIUM POLISHED")
    rows = rows[is_kept & rows.p_size.isin([49, 14, 23, 45, 19, 3, 36, 9])]
    by = ["p_brand", "p_type", "p_size"]
    counts = rows.groupby(by).ps_suppkey.nunique().to_frame("supplier_cnt").reset_index()
    return counts.sort_values(["supplier_cnt", *by], ascending=[False, True, True, True])


def q17(read):
    lines = read("lineitem")
    usual = lines.groupby("l_partkey").l_quantity.mean().to_frame("usual").reset_index()
    rows = chain(lines, (read("part"), "l_partkey", "p_partkey")).merge(usual, on="l_partkey")
    is_kept = (rows.p_brand == "Brand#23") & (rows.p_container == "MED BOX")
    return rows[is_kept & (rows.l_quantity < 0.2 * rows.usual)].l_extendedprice.sum() / 7


def q18(read):
    lines = read("lineitem")
    sizes = lines.groupby("l_orderkey").l_quantity.sum().reset_index()
    large = sizes[sizes.l_quantity > 300][["l_orderkey"]]
    rows = chain(
        read("customer"),
        (read("orders"), "c_custkey", "o_custkey"),
        (lines, "o_orderkey", "l_orderkey"),
    ).merge(large, on="l_orderkey")
    by = ["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice"]
    totals = rows.groupby(by).l_quantity.sum().reset_index()
    return first(totals, 100, ["o_totalprice", "o_orderdate"], [False, True])


def q19(read):
    rows = chain(read("lineitem"), (read("part"), "l_partkey", "p_partkey"))
    kinds = (
        (rows.p_brand == brand)
        & rows.p_container.isin(containers)
        & rows.l_quantity.between(fewest, fewest + 10)
        & rows.p_size.between(1, largest)
        & rows.l_shipmode.isin(["AIR", "AIR REG"])
        & (rows.l_shipinstruct == "DELIVER IN PERSON")
        for brand, containers, fewest, largest in DISCOUNTED
    )
    return with_revenue(rows[reduce(operator.or_, kinds)]).revenue.sum()


def q20(read):
    lines, part = read("lineitem"), read("part")
    lines = lines[during(lines.l_shipdate, "1994-01-01", "1995-01-01")]
    sold = lines.groupby(["l_partkey", "l_suppkey"]).l_quantity.sum().reset_index()
    offers = chain(
        read("partsupp"),
        (part[part.p_name.str.startswith("forest")], "ps_partkey", "p_partkey"),
        (sold, ["ps_partkey", "ps_suppkey"], ["l_partkey", "l_suppkey"]),
    )
    spare = offers[offers.ps_availqty > 0.5 * offers.l_quantity][["ps_suppkey"]].drop_duplicates()
    rows = chain(
        read("supplier"),
        (read("nation"), "s_nationkey", "n_nationkey"),
        (spare, "s_suppkey", "ps_suppkey"),
    )
    return rows[rows.n_name == "CANADA"][["s_name", "s_address"]].sort_values("s_name")


def q21(read):
    lines = read("lineitem")
    late = lines[lines.l_receiptdate > lines.l_commitdate]

    def sellers(rows, name):
        return rows.groupby("l_orderkey").l_suppkey.nunique().to_frame(name).reset_index()

    rows = chain(
        read("supplier"),
        (late, "s_suppkey", "l_suppkey"),
        (read("orders"), "l_orderkey", "o_orderkey"),
        (read("nation"), "s_nationkey", "n_nationkey"),
        (sellers(lines, "sellers"), "l_orderkey", "l_orderkey"),
        (sellers(late, "late_sellers"), "l_orderkey", "l_orderkey"),
    )
    is_alone = (rows.sellers > 1) & (rows.late_sellers == 1)
    rows = rows[(rows.n_name == "SAUDI ARABIA") & (rows.o_orderstatus == "F") & is_alone]
    waits = rows.groupby("s_name").size().to_frame("numwait").reset_index()
    return first(waits, 100, ["numwait", "s_name"], [False, True])


def q22(read):
    buyers = read("customer")
    buyers["cntrycode"] = buyers.c_phone.str[:2]
    buyers = buyers[buyers.cntrycode.isin(COUNTRY_CODES)]
    buyers = buyers[buyers.c_acctbal > buyers[buyers.c_acctbal > 0].c_acctbal.mean()]
    rows = buyers.merge(read("orders"), left_on="c_custkey", right_on="o_custkey", how="left")
    totals = rows[rows.o_custkey.isna()].groupby("cntrycode").agg({"c_acctbal": ["size", "sum"]})
    totals.columns = ["numcust", "totacctbal"]
    return totals.reset_index().sort_values("cntrycode")
