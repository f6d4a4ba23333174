"""What kernels are described in: loops, views of memory, and targets."""
