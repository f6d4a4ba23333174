"""Dims, dtypes, errors and rules. Standard library only, so that mypy can load it."""
