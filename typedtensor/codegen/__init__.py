"""Generated kernels: one loop description, printed as Numba source for the CPU and as CUDA C for a GPU."""
