"""dask-jobqueue's settings: the `config` is read, and makes a `job`. Both are checked."""
