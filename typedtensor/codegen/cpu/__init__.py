"""Generated kernels on the CPU: Numba compiles them, and our own threads run them."""
