"""All that joinbench uses of other libraries' private interfaces, in a module for each library.

Each has a test in tests/internals that fails when the library changes. None is imported here,
since a worker has only some of the libraries.
"""
