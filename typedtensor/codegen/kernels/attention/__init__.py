"""Attention's generated kernels. Each takes the keys a block at a time, and so never holds the scores."""
