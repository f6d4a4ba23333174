"""`tt.jit`: trace a function into a graph, improve it, and replay it as a program of kernels."""
