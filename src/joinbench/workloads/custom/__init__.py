"""The user's own job: a function that returns Dask collections, or writes them."""
