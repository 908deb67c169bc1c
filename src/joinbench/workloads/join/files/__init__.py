"""The user's own Parquet or CSV. Workers import only `dataset`, `parts` and `values`."""
