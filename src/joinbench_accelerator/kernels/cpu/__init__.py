"""The radix join on CPUs: pandas frames, NumPy buffers and Numba kernels."""
