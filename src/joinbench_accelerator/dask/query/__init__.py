"""Whole queries: Dask's optimised expression to our operators, and their stages to tasks."""
