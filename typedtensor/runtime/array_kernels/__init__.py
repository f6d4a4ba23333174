"""Kernels written once against what NumPy and CuPy share. They are the reference, and serve small tensors."""
