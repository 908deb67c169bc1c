"""The user's own tables, in Parquet or CSV.

`survey` takes both tables through steps 1 to 3 before any cluster starts.

1. List the files (`listing`), and keep those that the table's own `records` say count.
2. Find how each is written (`parquet`, `int96`, `csv`), and match their `columns`.
3. Read every row (`scanner`), to infer the types (`inference`). What the files leave ambiguous,
   the user settles in `options`. What is only suspicious becomes one of the `notes`.
4. Read partitions on the workers (`dataset`), from each `table_file`, in those types (`casts`).
5. Work out the answer that the engines must give (`oracle`). Only this step needs DuckDB.
"""
