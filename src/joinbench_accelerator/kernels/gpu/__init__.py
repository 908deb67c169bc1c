"""The radix join on GPUs: CuPy buffers and CUDA kernels, with cuDF frames converted at the edge."""
