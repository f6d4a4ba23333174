"""Generated kernels: one loop description, printed as LLVM IR for the CPU and as CUDA C for a GPU."""
