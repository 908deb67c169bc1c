"""What wires the flows to Prefect and to Dask."""
