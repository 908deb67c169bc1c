"""What is used of the private interfaces of libraries other than Dask's planner.

Each has a test that fails when its library changes. None is imported here, since a worker has only
some of the libraries.
"""
