-- Derived from TPC-H. Each query follows a line with its name. $scale is the scale factor.

-- q1
SELECT l_returnflag, l_linestatus, sum(l_quantity) AS sum_qty,
    sum(l_extendedprice) AS sum_base_price,
    sum(l_extendedprice * (1 - l_discount)) AS sum_disc_price,
    sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS sum_charge,
    avg(l_quantity) AS avg_qty, avg(l_extendedprice) AS avg_price, avg(l_discount) AS avg_disc,
    count(*) AS count_order
FROM lineitem
WHERE l_shipdate <= '1998-09-02'
GROUP BY ALL
ORDER BY l_returnflag, l_linestatus

-- q2
WITH offers AS (
    FROM partsupp
    JOIN supplier ON s_suppkey = ps_suppkey
    JOIN nation ON n_nationkey = s_nationkey
    JOIN region ON r_regionkey = n_regionkey
    JOIN part ON p_partkey = ps_partkey
    WHERE r_name = 'EUROPE' AND p_size = 15 AND p_type LIKE '%BRASS'
)
SELECT s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
FROM offers
QUALIFY ps_supplycost = min(ps_supplycost) OVER (PARTITION BY p_partkey)
ORDER BY s_acctbal DESC, n_name, s_name, p_partkey
LIMIT 100

-- q3
SELECT l_orderkey, sum(l_extendedprice * (1 - l_discount)) AS revenue, o_orderdate, o_shippriority
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
WHERE c_mktsegment = 'BUILDING' AND o_orderdate < '1995-03-15' AND l_shipdate > '1995-03-15'
GROUP BY ALL
ORDER BY revenue DESC, o_orderdate
LIMIT 10

-- q4
SELECT o_orderpriority, count(*) AS order_count
FROM orders
WHERE o_orderdate >= '1993-07-01' AND o_orderdate < '1993-10-01'
    AND EXISTS (FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate < l_receiptdate)
GROUP BY ALL
ORDER BY o_orderpriority

-- q5
SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS revenue
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
JOIN supplier ON s_suppkey = l_suppkey AND s_nationkey = c_nationkey
JOIN nation ON n_nationkey = s_nationkey
JOIN region ON r_regionkey = n_regionkey
WHERE r_name = 'ASIA' AND o_orderdate >= '1994-01-01' AND o_orderdate < '1995-01-01'
GROUP BY ALL
ORDER BY revenue DESC

-- q6
SELECT coalesce(sum(l_extendedprice * l_discount), 0) AS revenue
FROM lineitem
WHERE l_shipdate >= '1994-01-01' AND l_shipdate < '1995-01-01'
    AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24

-- q7
SELECT seller.n_name AS supp_nation, buyer.n_name AS cust_nation, year(l_shipdate) AS l_year,
    sum(l_extendedprice * (1 - l_discount)) AS revenue
FROM supplier
JOIN lineitem ON l_suppkey = s_suppkey
JOIN orders ON o_orderkey = l_orderkey
JOIN customer ON c_custkey = o_custkey
JOIN nation seller ON seller.n_nationkey = s_nationkey
JOIN nation buyer ON buyer.n_nationkey = c_nationkey
WHERE l_shipdate BETWEEN '1995-01-01' AND '1996-12-31'
    AND ((seller.n_name = 'FRANCE' AND buyer.n_name = 'GERMANY')
        OR (seller.n_name = 'GERMANY' AND buyer.n_name = 'FRANCE'))
GROUP BY ALL
ORDER BY supp_nation, cust_nation, l_year

-- q8
SELECT year(o_orderdate) AS o_year,
    sum(if(seller.n_name = 'BRAZIL', l_extendedprice * (1 - l_discount), 0))
        / sum(l_extendedprice * (1 - l_discount)) AS mkt_share
FROM part
JOIN lineitem ON l_partkey = p_partkey
JOIN supplier ON s_suppkey = l_suppkey
JOIN orders ON o_orderkey = l_orderkey
JOIN customer ON c_custkey = o_custkey
JOIN nation buyer ON buyer.n_nationkey = c_nationkey
JOIN region ON r_regionkey = buyer.n_regionkey
JOIN nation seller ON seller.n_nationkey = s_nationkey
WHERE r_name = 'AMERICA' AND p_type = 'ECONOMY ANODIZED STEEL'
    AND o_orderdate BETWEEN '1995-01-01' AND '1996-12-31'
GROUP BY ALL
ORDER BY o_year

-- q9
SELECT n_name AS nation, year(o_orderdate) AS o_year,
    sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity) AS sum_profit
FROM part
JOIN lineitem ON l_partkey = p_partkey
JOIN supplier ON s_suppkey = l_suppkey
JOIN partsupp ON ps_suppkey = l_suppkey AND ps_partkey = l_partkey
JOIN orders ON o_orderkey = l_orderkey
JOIN nation ON n_nationkey = s_nationkey
WHERE p_name LIKE '%green%'
GROUP BY n_name, o_year
ORDER BY n_name, o_year DESC

-- q10
SELECT c_custkey, c_name, sum(l_extendedprice * (1 - l_discount)) AS revenue, c_acctbal, n_name,
    c_address, c_phone, c_comment
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
JOIN nation ON n_nationkey = c_nationkey
WHERE o_orderdate >= '1993-10-01' AND o_orderdate < '1994-01-01' AND l_returnflag = 'R'
GROUP BY ALL
ORDER BY revenue DESC
LIMIT 20

-- q11
WITH stock AS (
    SELECT ps_partkey, sum(ps_supplycost * ps_availqty) AS value
    FROM partsupp
    JOIN supplier ON s_suppkey = ps_suppkey
    JOIN nation ON n_nationkey = s_nationkey
    WHERE n_name = 'GERMANY'
    GROUP BY ALL
)
FROM stock
WHERE value > (SELECT sum(value) * 0.0001 / $scale FROM stock)
ORDER BY value DESC

-- q12
SELECT l_shipmode,
    count(*) FILTER (o_orderpriority IN ('1-URGENT', '2-HIGH')) AS high_line_count,
    count(*) FILTER (o_orderpriority NOT IN ('1-URGENT', '2-HIGH')) AS low_line_count
FROM orders
JOIN lineitem ON l_orderkey = o_orderkey
WHERE l_shipmode IN ('MAIL', 'SHIP') AND l_commitdate < l_receiptdate AND l_shipdate < l_commitdate
    AND l_receiptdate >= '1994-01-01' AND l_receiptdate < '1995-01-01'
GROUP BY ALL
ORDER BY l_shipmode

-- q13
SELECT c_count, count(*) AS custdist
FROM (
    SELECT count(o_orderkey) AS c_count
    FROM customer
    LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%special%requests%'
    GROUP BY c_custkey
)
GROUP BY ALL
ORDER BY custdist DESC, c_count DESC

-- q14
SELECT 100 * sum(if(p_type LIKE 'PROMO%', l_extendedprice * (1 - l_discount), 0))
    / sum(l_extendedprice * (1 - l_discount)) AS promo_revenue
FROM lineitem
JOIN part ON p_partkey = l_partkey
WHERE l_shipdate >= '1995-09-01' AND l_shipdate < '1995-10-01'

-- q15
-- Summed twice, the floats could differ in their last bit.
WITH sales AS MATERIALIZED (
    SELECT l_suppkey, sum(l_extendedprice * (1 - l_discount)) AS total_revenue
    FROM lineitem
    WHERE l_shipdate >= '1996-01-01' AND l_shipdate < '1996-04-01'
    GROUP BY ALL
)
SELECT s_suppkey, s_name, s_address, s_phone, total_revenue
FROM supplier
JOIN sales ON l_suppkey = s_suppkey
WHERE total_revenue = (SELECT max(total_revenue) FROM sales)
ORDER BY s_suppkey

-- q16
SELECT p_brand, p_type, p_size, count(DISTINCT ps_suppkey) AS supplier_cnt
FROM partsupp
JOIN part ON p_partkey = ps_partkey
WHERE p_brand <> 'Brand#45' AND p_type NOT LIKE 'MEDIUM POLISHED%'
    AND p_size IN (49, 14, 23, 45, 19, 3, 36, 9)
    AND ps_suppkey NOT IN (
        SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%'
    )
GROUP BY ALL
ORDER BY supplier_cnt DESC, p_brand, p_type, p_size

-- q17
SELECT coalesce(sum(l_extendedprice), 0) / 7 AS avg_yearly
FROM lineitem
JOIN part ON p_partkey = l_partkey
WHERE p_brand = 'Brand#23' AND p_container = 'MED BOX'
    AND l_quantity < (SELECT 0.2 * avg(l_quantity) FROM lineitem WHERE l_partkey = p_partkey)

-- q18
SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum_qty
FROM (
    SELECT l_orderkey, sum(l_quantity) AS sum_qty FROM lineitem GROUP BY ALL HAVING sum_qty > 300
)
JOIN orders ON o_orderkey = l_orderkey
JOIN customer ON c_custkey = o_custkey
ORDER BY o_totalprice DESC, o_orderdate
LIMIT 100

-- q19
SELECT coalesce(sum(l_extendedprice * (1 - l_discount)), 0) AS revenue
FROM lineitem
JOIN part ON p_partkey = l_partkey
WHERE l_shipmode IN ('AIR', 'AIR REG') AND l_shipinstruct = 'DELIVER IN PERSON' AND (
    (p_brand = 'Brand#12' AND p_container IN ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG')
        AND l_quantity BETWEEN 1 AND 11 AND p_size BETWEEN 1 AND 5)
    OR (p_brand = 'Brand#23' AND p_container IN ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK')
        AND l_quantity BETWEEN 10 AND 20 AND p_size BETWEEN 1 AND 10)
    OR (p_brand = 'Brand#34' AND p_container IN ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG')
        AND l_quantity BETWEEN 20 AND 30 AND p_size BETWEEN 1 AND 15)
)

-- q20
SELECT s_name, s_address
FROM supplier
JOIN nation ON n_nationkey = s_nationkey
WHERE n_name = 'CANADA' AND s_suppkey IN (
    SELECT ps_suppkey
    FROM partsupp
    WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'forest%')
        AND ps_availqty > (
            SELECT 0.5 * sum(l_quantity)
            FROM lineitem
            WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey
                AND l_shipdate >= '1994-01-01' AND l_shipdate < '1995-01-01'
        )
)
ORDER BY s_name

-- q21
SELECT s_name, count(*) AS numwait
FROM supplier
JOIN lineitem own ON own.l_suppkey = s_suppkey
JOIN orders ON o_orderkey = own.l_orderkey
JOIN nation ON n_nationkey = s_nationkey
WHERE n_name = 'SAUDI ARABIA' AND o_orderstatus = 'F' AND own.l_receiptdate > own.l_commitdate
    AND EXISTS (FROM lineitem WHERE l_orderkey = own.l_orderkey AND l_suppkey <> own.l_suppkey)
    AND NOT EXISTS (
        FROM lineitem
        WHERE l_orderkey = own.l_orderkey AND l_suppkey <> own.l_suppkey
            AND l_receiptdate > l_commitdate
    )
GROUP BY ALL
ORDER BY numwait DESC, s_name
LIMIT 100

-- q22
WITH abroad AS (
    SELECT c_custkey, c_acctbal, left(c_phone, 2) AS cntrycode
    FROM customer
    WHERE cntrycode IN ('13', '31', '23', '29', '30', '18', '17')
)
SELECT cntrycode, count(*) AS numcust, sum(c_acctbal) AS totacctbal
FROM abroad
WHERE c_acctbal > (SELECT avg(c_acctbal) FROM abroad WHERE c_acctbal > 0)
    AND NOT EXISTS (FROM orders WHERE o_custkey = c_custkey)
GROUP BY ALL
ORDER BY cntrycode
