"""Generated kernels on the CPU: LLVM compiles them, and our own threads run them."""
