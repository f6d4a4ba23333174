"""Generated kernels on a GPU: CuPy compiles and launches them."""
