"""Frames on a GPU: cuDF's, and those of CuPy's arrays."""
