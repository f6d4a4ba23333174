"""Our speed beside PyTorch, torch.compile and jax.jit. Run `python -m benchmarks --help`."""
