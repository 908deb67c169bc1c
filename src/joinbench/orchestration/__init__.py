"""What wires the flows to Prefect and to Dask."""

import os

# Read by Prefect as it is imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
