"""A workload derived from TPC-H: its 22 queries, with the specification's validation parameters.

They are written three times over, in `queries.sql`, `in_dask` and `in_polars`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

QUERIES = range(1, 23)
DISCOUNTED = (
    ("Brand#12", ["SM CASE", "SM BOX", "SM PACK", "SM PKG"], 1, 5),
    ("Brand#23", ["MED BAG", "MED BOX", "MED PKG", "MED PACK"], 10, 10),
    ("Brand#34", ["LG CASE", "LG BOX", "LG PACK", "LG PKG"], 20, 15),
)
"""For q19: a brand, its containers, the least quantity and the largest size."""
COUNTRY_CODES = ["13", "31", "23", "29", "30", "18", "17"]
"""For q22."""


class Data(NamedTuple):
    """What a query is given."""

    scale: float
    files: Mapping[str, Sequence[str]]
    """Each table's Parquet files."""


class Order(NamedTuple):
    columns: str
    """Between spaces. One that starts with a minus sign descends."""
    most_rows: int | None = None

    @property
    def names(self) -> list[str]:
        return [column.removeprefix("-") for column in self.columns.split()]

    @property
    def ascending(self) -> list[bool]:
        return [not column.startswith("-") for column in self.columns.split()]


ORDERS = {
    "q1": Order("l_returnflag l_linestatus"),
    "q2": Order("-s_acctbal n_name s_name p_partkey", 100),
    "q3": Order("-revenue o_orderdate", 10),
    "q4": Order("o_orderpriority"),
    "q5": Order("-revenue"),
    "q7": Order("supp_nation cust_nation l_year"),
    "q8": Order("o_year"),
    "q9": Order("nation -o_year"),
    "q10": Order("-revenue", 20),
    "q11": Order("-value"),
    "q12": Order("l_shipmode"),
    "q13": Order("-custdist -c_count"),
    "q15": Order("s_suppkey"),
    "q16": Order("-supplier_cnt p_brand p_type p_size"),
    "q18": Order("-o_totalprice o_orderdate", 100),
    "q20": Order("s_name"),
    "q21": Order("-numwait s_name", 100),
    "q22": Order("cntrycode"),
}
"""The other queries give one row."""
