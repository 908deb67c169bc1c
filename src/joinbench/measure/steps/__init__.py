"""Time by step: what each line of a job has the cluster do, through Dask's optimiser and fusion.

`origins` and `script` work in the job's process, `probe` on the workers and `feed` on the
scheduler. A `tap` fetches what they have seen, and the `ledger` adds it up.
"""
