"""The user's own job: a function that returns a Dask collection."""
