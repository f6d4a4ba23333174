"""Tensors as the state of Python objects: trees, parameters and state dicts."""
